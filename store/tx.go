package store

import (
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/apimachinery/pkg/util/uuid"

	"berth/specs"
)

// Tx is a transaction. It sees its own changes, and no other runs beside it.
type Tx struct {
	// Now is when the transaction began. It is the time of all that happens in it.
	Now specs.Now

	base       *table
	written    *table
	touched    map[specs.Key]int // each key's last entry in changes
	changes    []Change
	growth     map[*specs.Kind]int
	replaced   int64 // the size of the objects in base whose keys are touched
	settings   map[string]string
	version    uint64
	sequence   uint64
	durable    bool
	needsCopy  bool // see changesDesiredState
	useReserve bool // see UseReserve
}

func (s *Store) begin() *Tx {
	// The base is read without mu: only the holder of s.writing ever changes it.
	return &Tx{
		Now: s.Now(), base: s.objects, written: newTable(), touched: map[specs.Key]int{}, growth: map[*specs.Kind]int{},
		settings: s.meta.Settings, version: s.version, sequence: s.meta.Sequence,
	}
}

// DryRun runs work on top of the changes so far, and throws away those that it makes.
func (tx *Tx) DryRun(work func(*Tx)) {
	trial := *tx
	trial.touched, trial.growth = maps.Clone(tx.touched), maps.Clone(tx.growth)
	trial.changes = slices.Clip(tx.changes)
	trial.written = newTable()
	trial.written.putAll(tx.written)
	work(&trial)
}

// Get returns one record.
func (tx *Tx) Get(key specs.Key) (specs.Record, bool) {
	from := tx.base
	if _, ok := tx.touched[key]; ok {
		from = tx.written
	}
	record, ok := from.records[key]
	return record, ok
}

// List returns the records of a kind, oldest first. An empty namespace means all of them.
func (tx *Tx) List(kind *specs.Kind, namespace string) []specs.Record {
	return tx.group(group{kind: kind, namespace: namespace})
}

// Owned returns the records that an object controls, oldest first.
func (tx *Tx) Owned(owner types.UID) []specs.Record { return tx.group(group{owner: owner}) }

// Ownerless returns the records of a kind that nothing controls, oldest first.
func (tx *Tx) Ownerless(kind *specs.Kind, namespace string) []specs.Record {
	return tx.group(group{kind: kind, namespace: namespace, ownerless: true})
}

func (tx *Tx) group(g group) []specs.Record {
	return oldestFirst(tx.written.appendGroup(tx.base.appendGroup(nil, g, tx.touched), g, nil))
}

// Count returns the number of objects of a kind.
func (tx *Tx) Count(kind *specs.Kind) int {
	return len(tx.base.groups[group{kind: kind}]) + tx.growth[kind]
}

// Size returns the sum of specs.Size over all objects.
func (tx *Tx) Size() int64 { return tx.base.size - tx.replaced + tx.written.size }

// Create stores a new object, which it takes over. It gives the object a name,
// UID and creation time where it has none. The caller sees to it that a name of its own is free.
func (tx *Tx) Create(record specs.Record) {
	obj := record.Object
	if obj.GetName() == "" {
		obj.SetName(tx.FreeName(specs.KeyOf(obj), obj.GetGenerateName()))
	}
	if obj.GetUID() == "" {
		obj.SetUID(uuid.NewUUID())
	}
	if created := obj.GetCreationTimestamp(); created.IsZero() {
		obj.SetCreationTimestamp(tx.Now.Timestamp())
	}
	tx.sequence++
	record.Sequence, record.Created = tx.sequence, tx.Now.Elapsed
	tx.Put(record)
}

// FreeName adds five random characters to a prefix, to make a name that is free
// in the kind and namespace of key. The result is short enough for a host name.
func (tx *Tx) FreeName(key specs.Key, prefix string) string {
	const suffix, longest = 5, 63
	for {
		key.Name = prefix[:min(len(prefix), longest-suffix)] + rand.String(suffix)
		if _, taken := tx.Get(key); !taken {
			return key.Name
		}
	}
}

// Put replaces a record. It takes over the object, which must not be the stored one.
func (tx *Tx) Put(record specs.Record) {
	record.Object.SetResourceVersion(FormatVersion(tx.version + 1))
	tx.recordChange(specs.KeyOf(record.Object), record.Object)
	tx.written.put(record)
}

// Remove takes an object out of the store. Removing what is not there does nothing.
func (tx *Tx) Remove(key specs.Key) {
	if _, ok := tx.Get(key); ok {
		tx.recordChange(key, nil)
		tx.written.remove(key)
	}
}

func (tx *Tx) recordChange(key specs.Key, after specs.Object) {
	before, existed := tx.Get(key)
	switch {
	case !existed:
		tx.growth[key.Kind]++
	case after == nil:
		tx.growth[key.Kind]--
	}
	if _, again := tx.touched[key]; !again {
		tx.replaced += int64(tx.base.sizes[key])
	}
	tx.version++
	tx.touched[key] = len(tx.changes)
	tx.changes = append(tx.changes, Change{Key: key, Version: tx.version, Before: before.Object, After: after})
	if !tx.changes[len(tx.changes)-1].IsDiagnostic() {
		tx.durable = true
		tx.needsCopy = tx.needsCopy || changesDesiredState(before.Object, after)
	}
}

// IsDiagnostic reports whether a change concerns only a diagnostic object. See specs.IsDiagnostic.
func (c Change) IsDiagnostic() bool {
	return (c.Before == nil || specs.IsDiagnostic(c.Before)) && (c.After == nil || specs.IsDiagnostic(c.After))
}

// Changes returns every change so far, in order.
func (tx *Tx) Changes() []Change { return tx.changes }

// Version is the store's version with the changes so far.
func (tx *Tx) Version() uint64 { return tx.version }

// netChanges returns what the transaction looks like from outside: one change
// for each object. Where an object gave way to another of its name, that is two.
// So it is for one that was changed and then removed: a watcher must see how a Job with a TTL of 0 has ended.
func (tx *Tx) netChanges() []Change {
	var net []Change
	replaced := map[specs.Key]bool{}
	lastBeforeRemoval := tx.lastBeforeRemoval()
	for i, change := range tx.changes {
		before := tx.base.records[change.Key].Object
		switch {
		case change.After == nil && before != nil && !replaced[change.Key]:
			replaced[change.Key] = true
			net = append(net, change)
		case before != nil && !replaced[change.Key] && lastBeforeRemoval[change.Key] == change.Version:
			change.Before = before
			net = append(net, change)
		case change.After != nil && tx.touched[change.Key] == i:
			change.Before = before
			if replaced[change.Key] {
				change.Before = nil
			}
			net = append(net, change)
		}
	}
	return net
}

// lastBeforeRemoval returns, for each key that is removed, the version of its last change ahead of that, or 0.
func (tx *Tx) lastBeforeRemoval() map[specs.Key]uint64 {
	latest, last := map[specs.Key]uint64{}, map[specs.Key]uint64{}
	for _, change := range tx.changes {
		if _, removed := last[change.Key]; !removed && change.After == nil {
			last[change.Key] = latest[change.Key]
		}
		latest[change.Key] = change.Version
	}
	return last
}

// Setting returns a value that the agent stored about the node, or "".
func (tx *Tx) Setting(name string) string { return tx.settings[name] }

// SetSetting stores a value about the node, for Store.Setting to return.
func (tx *Tx) SetSetting(name, value string) {
	if tx.settings[name] == value {
		return
	}
	settings := map[string]string{}
	maps.Copy(settings, tx.settings)
	settings[name] = value
	tx.settings, tx.durable, tx.needsCopy = settings, true, true
}
