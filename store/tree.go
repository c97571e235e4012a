package store

import (
	"fmt"
	"slices"

	"go.etcd.io/bbolt"
)

const (
	bucketFlag       = 0x01
	bucketHeaderSize = 16 // its root page and its sequence
	// maxDepth is beyond any real tree's, since a branch has at least two children.
	maxDepth = 64
)

// walker checks the B+ trees of a bbolt file.
type walker struct {
	file *pageFile
	used pageSet
	// visit is called for each key in order, with a nil value for a bucket. The root bucket's name is "".
	// If visit is nil, values are not read, and of the objects' pages only those around keys, which are sorted.
	visit func(bucket, key string, value []byte)
	keys  []string
}

// keyRange runs from one key to just before another. An empty key leaves that end open.
type keyRange struct{ from, to string }

// position is what the path to a page says about it.
type position struct {
	bucket string
	depth  int
	// holds is the range of its keys, which begin with holds.from. near adds those of the pages on either side.
	holds, near keyRange
}

// element is one entry of a branch or a leaf.
type element struct {
	key            string
	child          uint64 // in a branch
	isBucket       bool
	offset, length uint64 // of the value, in a leaf
}

// walk checks the whole file's trees, and returns the pages that they use.
func (p *pageFile) walk(visit func(bucket, key string, value []byte)) (pageSet, error) {
	w := walker{file: p, used: pageSet{}, visit: visit}
	return w.used, w.descend(p.root, position{})
}

// checkAround checks the pages that bbolt reads to write some objects: those on the way to each key,
// and their neighbours, with which it may merge them.
func (p *pageFile) checkAround(sortedKeys []string) error {
	return walker{file: p, used: pageSet{}, keys: sortedKeys}.descend(p.root, position{})
}

func (w walker) descend(id uint64, at position) error {
	node, err := w.file.page(id)
	if err != nil {
		return err
	}
	if err := w.used.addPage(node); err != nil {
		return err
	}
	return w.node(node, at)
}

func (w walker) node(node page, at position) error {
	if at.depth > maxDepth {
		return fmt.Errorf("page %d lies too deep", node.id)
	}
	elements, err := node.elements(at.holds)
	if err != nil {
		return err
	}
	if node.flags() == branchPage {
		return w.branch(elements, at)
	}
	for _, e := range elements {
		if err := w.entry(node, e, at); err != nil {
			return err
		}
	}
	return nil
}

func (w walker) branch(children []element, at position) error {
	for i, e := range children {
		below := at
		below.depth++
		below.holds.from = e.key
		if i > 1 { // the first child also takes the keys below its own
			below.near.from = children[i-1].key
		}
		if i+1 < len(children) {
			below.holds.to = children[i+1].key
		}
		if i+2 < len(children) {
			below.near.to = children[i+2].key
		}
		if !w.wants(below) {
			continue
		}
		if err := w.descend(e.child, below); err != nil {
			return err
		}
	}
	return nil
}

func (w walker) wants(at position) bool {
	if w.visit != nil || at.bucket != objectsBucket {
		return true
	}
	i, _ := slices.BinarySearch(w.keys, at.near.from)
	return i < len(w.keys) && (at.near.to == "" || w.keys[i] < at.near.to)
}

func (w walker) entry(leaf page, e element, at position) error {
	if !e.isBucket && w.visit == nil {
		return nil
	}
	value, err := leaf.bytes(e.offset, e.length)
	if err != nil {
		return err
	}
	if !e.isBucket {
		w.visit(at.bucket, e.key, value)
		return nil
	}
	if w.visit != nil {
		w.visit(at.bucket, e.key, nil)
	}
	inside := position{bucket: e.key, depth: at.depth + 1}
	switch {
	case len(value) == bucketHeaderSize:
		return w.descend(native.Uint64(value), inside)
	case len(value) >= bucketHeaderSize+headerSize && native.Uint64(value) == 0:
		inline := page{file: w.file, size: e.length - bucketHeaderSize, start: value[bucketHeaderSize:]}
		if inline.flags() == leafPage && native.Uint64(inline.start) == 0 {
			return w.node(inline, inside)
		}
	}
	return fmt.Errorf("page %d holds an invalid bucket", leaf.id)
}

// elements reads a branch or a leaf. bbolt packs them without gaps, so each offset and size is checked by the next.
func (p page) elements(holds keyRange) ([]element, error) {
	isBranch := p.flags() == branchPage
	if !isBranch && p.flags() != leafPage || isBranch && p.count() == 0 {
		return nil, fmt.Errorf("page %d is neither a branch nor a leaf", p.id)
	}
	table, err := p.bytes(headerSize, p.count()*elementSize)
	if err != nil {
		return nil, err
	}
	elements := make([]element, p.count())
	end := headerSize + uint64(len(table))
	for i := range elements {
		e, raw := &elements[i], table[i*elementSize:]
		var flags uint32
		if isBranch {
			e.child = native.Uint64(raw[8:])
		} else {
			flags, e.length = native.Uint32(raw), uint64(native.Uint32(raw[12:]))
			raw = raw[4:]
		}
		start, keySize := headerSize+uint64(i)*elementSize+uint64(native.Uint32(raw)), uint64(native.Uint32(raw[4:]))
		if start != end || keySize == 0 || keySize > bbolt.MaxKeySize || flags > bucketFlag {
			return nil, fmt.Errorf("page %d has an invalid element", p.id)
		}
		key, err := p.bytes(start, keySize)
		if err != nil {
			return nil, err
		}
		e.key, e.isBucket, e.offset = string(key), flags == bucketFlag, start+keySize
		end = e.offset + e.length
	}
	if !p.endsAt(end) {
		return nil, fmt.Errorf("page %d has the wrong size", p.id)
	}
	if !inOrder(elements, holds) {
		return nil, fmt.Errorf("page %d has keys out of order", p.id)
	}
	return elements, nil
}

func (p page) endsAt(end uint64) bool {
	if p.id == 0 {
		return end == p.size
	}
	if p.count() == 0 && native.Uint64(p.start[headerSize:]) != 0 { // it has elements, and has lost their count
		return false
	}
	return end <= p.size && p.size-end < p.file.pageSize
}

func inOrder(elements []element, holds keyRange) bool {
	for i, e := range elements {
		if i == 0 && holds.from != "" && e.key != holds.from || i > 0 && e.key <= elements[i-1].key {
			return false
		}
		if holds.to != "" && e.key >= holds.to {
			return false
		}
	}
	return true
}
