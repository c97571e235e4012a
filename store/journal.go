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

// How much is kept beside the latest commit, which a reader that keeps up must find whole.
const (
	journalLength = 1024
	journalBytes  = 8 << 20
	// idleJournalBytes is what TrimJournal leaves.
	idleJournalBytes = 256 << 10
)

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
	// sizes has the size of each change's Before, and bytes their sum. That is all that the
	// journal keeps alive: an After is either in the store or the Before of a later change.
	sizes []int
	bytes int
	grown chan struct{} // closed and replaced at each append
}

func newJournal(version uint64) journal { return journal{since: version, grown: make(chan struct{})} }

func (j *journal) append(changes []Change) {
	j.trim(journalBytes)
	for _, change := range changes {
		size := specs.Size(change.Before)
		j.sizes = append(j.sizes, size)
		j.bytes += size
	}
	j.changes = append(j.changes, changes...)
	close(j.grown)
	j.grown = make(chan struct{})
}

// trim drops the oldest changes until the rest are within journalLength and some bytes.
func (j *journal) trim(bytes int) {
	for len(j.changes) > journalLength || j.bytes > bytes {
		j.since = j.changes[0].Version
		j.bytes -= j.sizes[0]
		j.changes[0] = Change{}
		j.changes, j.sizes = j.changes[1:], j.sizes[1:]
	}
}

// TrimJournal lets go of most of the objects that were replaced or removed, those of the latest commit too.
// It is for when the store has stood still for a while, so that its readers have caught up.
func (s *Store) TrimJournal() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.journal.trim(idleJournalBytes)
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
