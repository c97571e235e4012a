package store

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc64"
	"hash/fnv"
	"math"
	"os"
)

// bbolt trusts its pages. On a damaged one it may recurse until the stack overflows, allocate gigabytes or hand out
// a page that is in use, and so may its own Tx.Check; no recover helps with those. So this file and tree.go read
// version 2 of its file format with every number checked, and bbolt sees only the pages that have passed.
const (
	boltMagic   = 0xED0CDAED
	boltVersion = 2

	headerSize  = 16 // of a page: id, flags, count and overflow
	elementSize = 16
	metaSize    = 64

	branchPage   = 0x01
	leafPage     = 0x02
	metaPage     = 0x04
	freelistPage = 0x10

	minPageSize = 1 << 10
	maxPageSize = 1 << 16
	noFreelist  = math.MaxUint64
)

var native = binary.NativeEndian

// pageFile is a bbolt file as its latest valid meta page describes it.
type pageFile struct {
	file           *os.File
	pageSize       uint64
	pages          uint64 // how many are in use or free
	root, freelist uint64
	txid           uint64
	// metaLost says that one of the two meta pages is damaged. It may have been the later one.
	metaLost bool
}

func openPages(file *os.File) (*pageFile, error) {
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	first, err := readMeta(file, 0)
	var second *pageFile
	for size := uint64(minPageSize); size <= maxPageSize && second == nil; size *= 2 {
		if first == nil || first.pageSize == size {
			second, err = readMeta(file, size)
		}
	}
	latest, other := first, second
	if first == nil || second != nil && second.txid > first.txid {
		latest, other = second, first
	}
	if latest == nil {
		return nil, fmt.Errorf("it has no valid meta page: %w", err)
	}
	if latest.pages > uint64(info.Size())/latest.pageSize {
		return nil, fmt.Errorf("it is cut short, at %d bytes", info.Size())
	}
	latest.metaLost = latest.metaLost || other == nil || other.metaLost || other.txid+1 != latest.txid
	return latest, nil
}

func readMeta(file *os.File, offset uint64) (*pageFile, error) {
	p := &pageFile{file: file}
	header, err := p.read(offset, headerSize+metaSize)
	if err != nil {
		return nil, err
	}
	data := header[headerSize:]
	sum := fnv.New64a()
	_, _ = sum.Write(data[:56]) // a hash cannot fail
	if native.Uint32(data) != boltMagic || native.Uint32(data[4:]) != boltVersion {
		return nil, errors.New("not a bbolt file")
	}
	p.pageSize = uint64(native.Uint32(data[8:]))
	if sum.Sum64() != native.Uint64(data[56:]) || p.pageSize < minPageSize || p.pageSize > maxPageSize {
		return nil, errors.New("wrong checksum")
	}
	p.root, p.freelist = native.Uint64(data[16:]), native.Uint64(data[32:])
	p.pages, p.txid = native.Uint64(data[40:]), native.Uint64(data[48:])
	p.metaLost = native.Uint64(header) != offset/p.pageSize || native.Uint16(header[8:]) != metaPage
	return p, nil
}

func (p *pageFile) read(offset, size uint64) ([]byte, error) {
	data := make([]byte, size)
	_, err := p.file.ReadAt(data, int64(offset))
	return data, err
}

// page is a page with its overflow pages, or a small bucket that lies within its parent's value.
type page struct {
	file  *pageFile
	id    uint64 // 0 for such a bucket
	size  uint64
	start []byte // as much as has been read
}

func (p *pageFile) page(id uint64) (page, error) {
	if id < 2 || id >= p.pages {
		return page{}, fmt.Errorf("it refers to page %d of %d", id, p.pages)
	}
	start, err := p.read(id*p.pageSize, p.pageSize)
	if err != nil {
		return page{}, err
	}
	span := uint64(native.Uint32(start[12:])) + 1
	if native.Uint64(start) != id || span > p.pages-id {
		return page{}, fmt.Errorf("page %d has an invalid header", id)
	}
	return page{file: p, id: id, size: span * p.pageSize, start: start}, nil
}

func (p page) flags() uint16 { return native.Uint16(p.start[8:]) }

func (p page) count() uint64 { return uint64(native.Uint16(p.start[10:])) }

func (p page) bytes(offset, size uint64) ([]byte, error) {
	switch end := offset + size; {
	case end > p.size:
		return nil, fmt.Errorf("page %d points beyond its end", p.id)
	case end <= uint64(len(p.start)):
		return p.start[offset:end], nil
	}
	return p.file.read(p.id*p.file.pageSize+offset, size)
}

// readFreelist returns the freelist's page, and the ids on it as they are stored.
func (p *pageFile) readFreelist() (list page, ids []byte, err error) {
	list, err = p.page(p.freelist)
	if err != nil {
		return page{}, nil, err
	}
	offset, count := uint64(headerSize), list.count()
	if count == math.MaxUint16 { // too many for the header
		offset, count = offset+8, native.Uint64(list.start[headerSize:])
	}
	if list.flags() != freelistPage || count > p.pages {
		return page{}, nil, fmt.Errorf("page %d is not a freelist", list.id)
	}
	ids, err = list.bytes(offset, 8*count)
	return list, ids, err
}

// checkFreelist checks that each page is either in use or free. It adds the free ones to used.
func (p *pageFile) checkFreelist(used pageSet) error {
	if p.freelist == noFreelist { // bbolt then derives it from the tree
		return nil
	}
	list, ids, err := p.readFreelist()
	if err != nil {
		return err
	}
	if err := used.addPage(list); err != nil {
		return err
	}
	for ; len(ids) > 0; ids = ids[8:] {
		id := native.Uint64(ids)
		if id < 2 || id >= p.pages || used[id] {
			return fmt.Errorf("page %d cannot be free", id)
		}
		used[id] = true
	}
	if lost := p.pages - 2 - uint64(len(used)); lost > 0 {
		return fmt.Errorf("%d pages are neither in use nor free", lost)
	}
	return nil
}

// fingerprint covers the meta pages and the freelist, which each commit relies on and nothing else may change.
func (p *pageFile) fingerprint() (uint64, error) {
	if p.metaLost {
		return 0, errMetaLost
	}
	if p.freelist == noFreelist {
		return p.txid, nil
	}
	list, ids, err := p.readFreelist()
	if err != nil {
		return 0, err
	}
	return crc64.Update(p.txid, crcTable, bytes.Join([][]byte{list.start[:headerSize], ids}, nil)), nil
}

var errMetaLost = errors.New("one of its two meta pages is invalid")

type pageSet map[uint64]bool

// addPage fails for a page that is there already, which is how a cycle ends.
func (s pageSet) addPage(p page) error {
	for id := p.id; id < p.id+p.size/p.file.pageSize; id++ {
		if s[id] {
			return fmt.Errorf("page %d is used twice", id)
		}
		s[id] = true
	}
	return nil
}
