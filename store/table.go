package store

import (
	"cmp"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"berth/specs"
)

// group names a list of records that is kept ready, so that finding one
// workload's pods costs the same however many others the node has.
type group struct {
	kind      *specs.Kind
	namespace string
	owner     types.UID
	ownerless bool
}

func groupsOf(obj specs.Object) [3]group {
	kind, namespace := specs.KindOf(obj), obj.GetNamespace()
	byOwner := group{kind: kind, namespace: namespace, ownerless: true}
	if ref := metav1.GetControllerOfNoCopy(obj); ref != nil {
		byOwner = group{owner: ref.UID}
	}
	return [3]group{{kind: kind}, {kind: kind, namespace: namespace}, byOwner}
}

// table is a set of records with their groups.
type table struct {
	records map[specs.Key]specs.Record
	groups  map[group]map[specs.Key]struct{}
	sizes   map[specs.Key]int // specs.Size of each object, which takes a walk through all its fields
	size    int64             // their sum
}

func newTable() *table {
	return &table{
		records: map[specs.Key]specs.Record{},
		groups:  map[group]map[specs.Key]struct{}{},
		sizes:   map[specs.Key]int{},
	}
}

func (t *table) put(record specs.Record) { t.putSized(record, specs.Size(record.Object)) }

// putAll puts the records of another table.
func (t *table) putAll(from *table) {
	for key, record := range from.records {
		t.putSized(record, from.sizes[key])
	}
}

func (t *table) putSized(record specs.Record, size int) {
	key := specs.KeyOf(record.Object)
	t.remove(key)
	t.records[key] = record
	t.sizes[key] = size
	t.size += int64(size)
	for _, g := range groupsOf(record.Object) {
		if t.groups[g] == nil {
			t.groups[g] = map[specs.Key]struct{}{}
		}
		t.groups[g][key] = struct{}{}
	}
}

func (t *table) remove(key specs.Key) {
	record, ok := t.records[key]
	if !ok {
		return
	}
	delete(t.records, key)
	t.size -= int64(t.sizes[key])
	delete(t.sizes, key)
	for _, g := range groupsOf(record.Object) {
		delete(t.groups[g], key)
		if len(t.groups[g]) == 0 {
			delete(t.groups, g)
		}
	}
}

// appendGroup appends a group's records, leaving out those whose key is in except.
func (t *table) appendGroup(records []specs.Record, g group, except map[specs.Key]int) []specs.Record {
	records = slices.Grow(records, len(t.groups[g]))
	for key := range t.groups[g] {
		if _, skip := except[key]; !skip {
			records = append(records, t.records[key])
		}
	}
	return records
}

func oldestFirst(records []specs.Record) []specs.Record {
	slices.SortFunc(records, func(a, b specs.Record) int { return cmp.Compare(a.Sequence, b.Sequence) })
	return records
}
