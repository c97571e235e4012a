package store

import (
	"errors"
	"slices"
	"sort"

	"berth/specs"
)

// ErrExpired is returned by Since when the changes asked for are no longer
// kept, or are from before a restart. The caller lists the objects again.
var ErrExpired = errors.New("too old resource version")

// journalLength is how many changes are kept, beside those of the latest commit.
const journalLength = 1024

// Change is what happened to one object. Before is nil if it was created, and After if it was removed.
type Change struct {
	Key           specs.Key
	Version       uint64
	Before, After specs.Object
}

// journal is the latest changes. Readers come and fetch them, so a slow reader holds up nobody.
type journal struct {
	since   uint64 // every change after this version is here
	changes []Change
	grown   chan struct{} // closed and replaced at each append
}

func newJournal(version uint64) journal { return journal{since: version, grown: make(chan struct{})} }

func (j *journal) append(changes []Change) {
	if excess := len(j.changes) - journalLength; excess > 0 {
		j.since = j.changes[excess-1].Version
		clear(j.changes[:excess])
		j.changes = j.changes[excess:]
	}
	j.changes = append(j.changes, changes...)
	close(j.grown)
	j.grown = make(chan struct{})
}

// Since returns the changes after a version, and a channel that is closed when there are more.
func (s *Store) Since(version uint64) ([]Change, <-chan struct{}, error) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	j := &s.journal
	if version < j.since || version > s.version {
		return nil, j.grown, ErrExpired
	}
	first := sort.Search(len(j.changes), func(i int) bool { return j.changes[i].Version > version })
	return slices.Clone(j.changes[first:]), j.grown, nil
}
