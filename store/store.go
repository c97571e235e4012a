// Package store remembers the node's objects. They are read from memory and
// written through to one bbolt file; no other package imports bbolt.
//
// A stored object is shared by all its readers and must not be changed. To
// change one, copy it and put the copy.
package store

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"strconv"
	"sync"
	"syscall"

	"berth/specs"
)

// Store is the node's objects. It is safe for concurrent use.
type Store struct {
	// Mishap tells what Open had to do about a file that was damaged or lost, if anything.
	Mishap string

	// Repaired, if it is set before the first Update, is told when one has found the file damaged,
	// and has written it anew from memory. Nothing is lost by that. It may use the store.
	Repaired func(damage error)

	path    string
	copyDue chan struct{} // wakes MaintainCopy
	clock   clock

	// writing is held for a whole transaction, the wait for the disk included.
	// It is a channel so that tests on a fake clock count a waiter as blocked.
	writing chan struct{}
	file    *database
	closed  bool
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
	file, objects, recovery, err := load(path)
	if err != nil {
		return nil, fmt.Errorf("opening the store %s: %w", path, err)
	}
	return &Store{
		Mishap: recovery, path: path, copyDue: make(chan struct{}, 1), clock: resumeClock(file.meta.Clock, boot),
		writing: make(chan struct{}, 1), file: file, meta: file.meta, unsaved: map[specs.Key]bool{},
		objects: objects, version: file.meta.VersionCeiling, journal: newJournal(file.meta.VersionCeiling),
	}, nil
}

// Close writes what is still only in memory and releases the file.
func (s *Store) Close() error {
	s.writing <- struct{}{}
	defer func() { <-s.writing }()
	if s.closed {
		return nil
	}
	if len(s.unsaved) > 0 {
		_, _ = s.save(s.begin()) // events alone, which are not worth failing over
	}
	s.closed = true
	return s.file.close()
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
	repaired, err := s.update(work)
	if repaired != nil && s.Repaired != nil {
		s.Repaired(fmt.Errorf("the store %s: %w", s.path, repaired))
	}
	return err
}

func (s *Store) update(work func(*Tx) error) (repaired, err error) {
	s.writing <- struct{}{}
	defer func() { <-s.writing }()
	tx := s.begin()
	if err := work(tx); err != nil {
		return nil, err
	}
	if tx.durable || tx.version > s.meta.VersionCeiling {
		repaired, err = s.save(tx)
		for errors.Is(err, syscall.ENOSPC) && tx.useReserve && s.SpendReserve() {
			repaired, err = s.save(tx)
		}
		if err != nil {
			return nil, fmt.Errorf("writing the store %s: %w", s.path, err)
		}
	} else {
		for key := range tx.touched {
			s.unsaved[key] = true
		}
	}
	s.meta.Sequence = tx.sequence
	s.publish(tx)
	if tx.needsCopy && len(s.copyDue) == 0 {
		s.copyDue <- struct{}{}
	}
	return repaired, nil
}

// save writes a transaction, and all that was waiting for one, in a single commit.
func (s *Store) save(tx *Tx) (repaired, err error) {
	if s.closed {
		return nil, os.ErrClosed
	}
	next := meta{
		VersionCeiling: tx.version + versionReserve, Sequence: tx.sequence,
		Clock: s.clock.readingAt(tx.Now), Settings: tx.settings,
	}
	changes := records{}
	for key := range s.unsaved {
		changes[key], _ = tx.Get(key)
	}
	for key := range tx.touched {
		changes[key], _ = tx.Get(key)
	}
	repaired, err = s.file.write(next, changes, func() (meta, records) {
		all := maps.Clone(s.objects.records)
		maps.Copy(all, changes)
		return next, all
	})
	if err == nil {
		s.meta = next
		clear(s.unsaved)
	}
	return repaired, err
}

// DryRun runs a transaction and throws its changes away.
func (s *Store) DryRun(work func(*Tx) error) error {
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
	s.objects.putAll(tx.written)
	s.version = tx.version
	s.journal.append(changes)
}

// Setting returns a value that the agent stored about the node, or "".
func (s *Store) Setting(name string) string {
	s.writing <- struct{}{}
	defer func() { <-s.writing }()
	return s.meta.Settings[name]
}

// FormatVersion writes a version as a resourceVersion.
func FormatVersion(version uint64) string { return strconv.FormatUint(version, 10) }
