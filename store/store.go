// Package store remembers the node's objects. They are read from memory and
// written through to one bbolt file; no other package imports bbolt.
//
// A stored object is shared by all its readers and must not be changed. To
// change one, copy it and put the copy.
package store

import (
	"errors"
	"io/fs"
	"maps"
	"os"
	"strconv"
	"sync"
	"syscall"

	"go.etcd.io/bbolt"

	"berth/specs"
)

// Store is the node's objects. It is safe for concurrent use.
type Store struct {
	// Mishap tells what Open had to do about a file that was damaged or lost, if anything.
	Mishap string

	desired chan struct{} // wakes KeepCopy
	db      *bbolt.DB
	clock   clock

	// writing is held for a whole transaction, the wait for the disk included.
	// It is a channel so that tests on a fake clock count a waiter as blocked.
	writing chan struct{}
	meta    meta
	unsaved map[specs.Key]bool // changed in memory, to be written with the next commit

	// mu guards what readers see. It is never held while the disk is waited for.
	mu      sync.RWMutex
	objects *table
	version uint64
	journal journal
}

// Open opens the store in a file, creating it if need be. If the file
// is damaged or lost, its copy takes over where there is one, and Mishap says so.
func Open(path string, boot Boot) (*Store, error) {
	var damage error
	if info, err := os.Stat(path); !errors.Is(err, fs.ErrNotExist) && (err != nil || info.Size() > 0) {
		s, err := open(path, boot)
		if !errors.Is(err, errDamaged) {
			return s, err
		}
		damage = err
	}
	mishap, err := fallBack(path, damage)
	for errors.Is(err, syscall.ENOSPC) && spend(reserveBeside(path)) {
		mishap, err = fallBack(path, damage)
	}
	if err != nil {
		return nil, errors.Join(damage, err)
	}
	s, err := open(path, boot)
	if err == nil {
		s.Mishap = mishap
	}
	return s, err
}

func open(path string, boot Boot) (*Store, error) {
	s := &Store{writing: make(chan struct{}, 1), desired: make(chan struct{}, 1), unsaved: map[specs.Key]bool{}, objects: newTable()}
	if err := s.load(path); err != nil {
		return nil, err
	}
	s.clock = resumeClock(s.meta.Clock, boot)
	s.version = s.meta.VersionCeiling
	s.journal = newJournal(s.version)
	return s, nil
}

// Close writes what is still only in memory and releases the file.
func (s *Store) Close() error {
	s.writing <- struct{}{}
	defer func() { <-s.writing }()
	if len(s.unsaved) > 0 {
		_ = s.save(s.begin()) // events alone, which are not worth failing over
	}
	return s.db.Close()
}

// IsNew reports whether no object has ever been stored.
func (s *Store) IsNew() bool {
	s.writing <- struct{}{}
	defer func() { <-s.writing }()
	return s.meta.Sequence == 0
}

// Now reads the node's clocks.
func (s *Store) Now() specs.Now { return s.clock.now() }

// Get returns one record.
func (s *Store) Get(key specs.Key) (specs.Record, bool) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	record, ok := s.objects.records[key]
	return record, ok
}

// List returns the records of a kind, oldest first, and the version as of which
// that holds. An empty namespace means all of them.
func (s *Store) List(kind *specs.Kind, namespace string) ([]specs.Record, uint64) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return oldestFirst(s.objects.appendGroup(nil, group{kind: kind, namespace: namespace}, nil)), s.version
}

// Update runs a transaction. If it returns nil, its changes are on disk and then
// visible to all, in that order. If it fails, none of them are either.
//
// A transaction that changes nothing writes nothing. Neither does one that
// changes only diagnostic objects: those are written with the next that does.
func (s *Store) Update(work func(*Tx) error) error {
	s.writing <- struct{}{}
	defer func() { <-s.writing }()
	tx := s.begin()
	if err := work(tx); err != nil {
		return err
	}
	if tx.durable || tx.version > s.meta.VersionCeiling {
		err := s.save(tx)
		for errors.Is(err, syscall.ENOSPC) && tx.urgent && s.SpendReserve() {
			err = s.save(tx)
		}
		if err != nil {
			return err
		}
	} else {
		for key := range tx.touched {
			s.unsaved[key] = true
		}
	}
	s.meta.Sequence = tx.sequence
	s.publish(tx)
	if tx.desire && len(s.desired) == 0 {
		s.desired <- struct{}{}
	}
	return nil
}

// Rehearse runs a transaction and throws its changes away.
func (s *Store) Rehearse(work func(*Tx) error) error {
	s.writing <- struct{}{}
	defer func() { <-s.writing }()
	return work(s.begin())
}

func (s *Store) publish(tx *Tx) {
	changes := tx.netChanges()
	if len(changes) == 0 {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for key := range tx.touched {
		s.objects.remove(key)
	}
	for record := range maps.Values(tx.written.records) {
		s.objects.put(record)
	}
	s.version = tx.version
	s.journal.append(changes)
}

// Setting returns something that the agent noted about the node, or "".
func (s *Store) Setting(name string) string {
	s.writing <- struct{}{}
	defer func() { <-s.writing }()
	return s.meta.Settings[name]
}

// FormatVersion writes a version as a resourceVersion.
func FormatVersion(version uint64) string { return strconv.FormatUint(version, 10) }
