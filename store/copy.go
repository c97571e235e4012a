package store

import (
	"context"
	"errors"
	"maps"
	"os"
	"time"

	"berth/internal/sleep"
	"berth/specs"
)

const (
	copySuffix = ".copy"
	// copyDelay lets one commit to the copy serve a burst of commits. No answer waits for it.
	copyDelay = time.Second
	// copyRetryDelay is the wait after a failure, if no change comes sooner.
	copyRetryDelay = time.Minute
	// copyCheckPeriod is how long the copy is written to before all of it is checked again.
	copyCheckPeriod = time.Hour
)

// changesDesiredState reports whether a change is to what should run, or is a specs.Milestone on the way there.
func changesDesiredState(before, after specs.Object) bool {
	return before == nil || after == nil ||
		after.GetGeneration() == 0 || before.GetGeneration() != after.GetGeneration() ||
		!maps.Equal(before.GetLabels(), after.GetLabels()) ||
		!maps.Equal(before.GetAnnotations(), after.GetAnnotations()) ||
		specs.Milestone(before) != specs.Milestone(after)
}

// MaintainCopy refreshes the copy at once and after each change of desired state, until ctx ends.
// It reports the outcome of each attempt: an error, or nil when the copy is up to date.
//
// The copy is written from memory, so damage to the store's file never reaches it.
func (s *Store) MaintainCopy(ctx context.Context, report func(error)) {
	c := copier{store: s}
	c.open()
	defer func() { _ = c.file.close() }() // each commit is on disk already
	for {
		err := c.refresh()
		report(err)
		var retry <-chan time.Time
		if err != nil {
			retry = time.After(copyRetryDelay)
		}
		select {
		case <-ctx.Done():
			if len(s.copyDue) == 0 {
				return
			}
		case <-retry:
		case <-s.copyDue:
		}
		sleep.For(ctx, copyDelay)
		select {
		case <-s.copyDue:
		default:
		}
	}
}

// copier brings the copy up to date by committing what differs.
type copier struct {
	store *Store
	file  *database
	// copied has, for each object, the checksum that it had in the store when it was last copied.
	copied  map[specs.Key]uint64
	checked time.Time
}

// open takes up the copy that is there. If there is none, or it is not sound, the first refresh writes one.
func (c *copier) open() {
	path := c.store.path + copySuffix
	file, err := openCopy(path)
	if err != nil {
		file = &database{path: path, sums: map[specs.Key]uint64{}, damage: err}
	}
	c.file, c.copied, c.checked = file, maps.Clone(file.sums), time.Now()
}

func openCopy(path string) (*database, error) {
	file, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	found, err := checkCopy(file)
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return attach(path, file, found)
}

func checkCopy(file *os.File) (*contents, error) {
	found, err := readContents(file, nil)
	switch {
	case err != nil:
		return nil, err
	case !found.verified:
		return nil, errors.New("it has no checksum")
	}
	return found, found.minorDamage
}

func (c *copier) refresh() error {
	if c.file.damage == nil && time.Since(c.checked) > copyCheckPeriod {
		_, c.file.damage = checkCopy(c.file.file)
		c.checked = time.Now()
	}
	m, changes, sums := c.differences()
	if len(changes) == 0 && m.equal(c.file.meta) && c.file.damage == nil {
		return nil
	}
	if _, err := c.file.write(m, changes, c.store.everything); err != nil {
		return err
	}
	for key := range changes {
		delete(c.copied, key)
	}
	maps.Copy(c.copied, sums)
	return nil
}

// differences returns what the copy lacks of the store's last commit, with the checksums that it has there.
func (c *copier) differences() (m meta, changes records, sums map[specs.Key]uint64) {
	s := c.store
	s.writing <- struct{}{}
	defer func() { <-s.writing }()
	changes, sums = records{}, map[specs.Key]uint64{}
	for key, sum := range s.file.sums {
		if c.copied[key] != sum {
			changes[key], sums[key] = s.objects.records[key], sum
		}
	}
	for _, known := range []map[specs.Key]uint64{c.file.sums, c.copied} {
		for key := range known {
			if _, stored := s.file.sums[key]; !stored {
				changes[key] = specs.Record{}
			}
		}
	}
	return s.meta, changes, sums
}

// everything returns all that the store holds, as of one moment.
func (s *Store) everything() (meta, records) {
	s.writing <- struct{}{}
	defer func() { <-s.writing }()
	return s.meta, maps.Clone(s.objects.records)
}
