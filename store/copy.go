package store

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"time"

	"go.etcd.io/bbolt"
	"golang.org/x/sys/unix"

	"berth/specs"
)

// OriginSetting says that the store's content is an earlier state of the node,
// and which: FromCopy or FromBackup. It is for the agent to clear.
const (
	OriginSetting = "origin"
	FromCopy      = "copy"
	FromBackup    = "backup"
)

const (
	copySuffix = ".copy"
	// copyDelay lets one copy serve a burst of commits. No answer waits for it.
	copyDelay   = time.Second
	snapshotMap = 64 << 20
	// versionLeap takes an earlier state's versions beyond all that clients may have seen since.
	versionLeap = 1 << 30
)

// isDesire reports whether a change is to what should run, or is a milestone on the way there.
func isDesire(before, after specs.Object) bool {
	return before == nil || after == nil || after.GetGeneration() == 0 || before.GetGeneration() != after.GetGeneration() ||
		!maps.Equal(before.GetLabels(), after.GetLabels()) || !maps.Equal(before.GetAnnotations(), after.GetAnnotations()) ||
		specs.Milestone(before) != specs.Milestone(after)
}

// KeepCopy refreshes the copy at once and after each change of desired state, until ctx ends.
func (s *Store) KeepCopy(ctx context.Context, failed func(error)) {
	for complained := false; ; {
		err := s.refreshCopy()
		if err != nil && !complained {
			failed(err)
		}
		var retry <-chan time.Time
		if complained = err != nil; complained {
			retry = time.After(time.Minute)
		}
		select {
		case <-ctx.Done():
			if len(s.desired) == 0 {
				return
			}
		case <-retry:
		case <-s.desired:
		}
		select {
		case <-ctx.Done():
		case <-time.After(copyDelay):
		}
		select {
		case <-s.desired:
		default:
		}
	}
}

func (s *Store) refreshCopy() error {
	snapshot, err := s.Snapshot()
	if err != nil {
		return err
	}
	defer func() { _ = snapshot.Close() }()
	return Replace(s.db.Path()+copySuffix, snapshot, nil)
}

// Snapshot returns the store as of its last commit, as a file in memory. That has nothing left of deleted objects.
func (s *Store) Snapshot() (*os.File, error) {
	fd, err := unix.MemfdCreate("berth.db", unix.MFD_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("memfd_create", err)
	}
	file := os.NewFile(uintptr(fd), "berth.db")
	// Mapped at its full size from the start, for each growth of the map copies all that is not yet committed.
	compact, err := bbolt.Open(fmt.Sprint("/proc/self/fd/", fd), 0o600, &bbolt.Options{InitialMmapSize: snapshotMap})
	if err == nil {
		compact.AllocSize = 0
		err = errors.Join(guarded(func() error { return bbolt.Compact(compact, s.db, 1<<20) }), compact.Close())
	}
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}

// Replace gives a file of mode 0600 another content, wholly or not at all, even
// if the power is cut. accept, if given, may check or change the new file before it takes the name.
func Replace(path string, content io.Reader, accept func(path string) error) error {
	next := path + ".new"
	file, err := os.OpenFile(next, os.O_CREATE|os.O_TRUNC|os.O_WRONLY, 0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, content)
	if err = errors.Join(err, file.Sync(), file.Close()); err == nil && accept != nil {
		err = accept(next)
	}
	if err != nil {
		return errors.Join(err, os.Remove(next))
	}
	return errors.Join(os.Rename(next, path), syncFolder(filepath.Dir(path)))
}

// markOrigin checks that a file is a whole store, and notes where it comes from.
func markOrigin(path, origin string) error {
	s, err := open(path, Boot{})
	if err != nil {
		return err
	}
	if s.meta.Sequence == 0 {
		return errors.Join(errors.New("it is empty"), s.db.Close())
	}
	s.meta.Settings = maps.Collect(maps.All(s.meta.Settings))
	s.meta.Settings[OriginSetting] = origin
	s.meta.VersionCeiling += versionLeap
	return errors.Join(s.db.Update(func(tx *bbolt.Tx) error { return writeMeta(tx, s.meta) }), s.db.Close())
}

// keepAside gives a file a further name that no other has, and returns that. It returns nothing if there is no file.
func keepAside(path, why string) (string, error) {
	for n := 1; ; n++ {
		aside := fmt.Sprint(path, ".", why, "-", n)
		switch err := os.Link(path, aside); {
		case errors.Is(err, fs.ErrNotExist):
			return "", nil
		case !errors.Is(err, fs.ErrExist):
			return aside, err
		}
	}
}

// fallBack puts the copy in the place of a store that is damaged or lost, or else clears that place. It says what it did.
func fallBack(path string, damage error) (story string, err error) {
	story = path + " is missing or empty"
	aside := func() error { return nil }
	if damage != nil {
		aside = func() error {
			kept, err := keepAside(path, "corrupt")
			story = fmt.Sprintf("%v; the file is kept as %s", damage, kept)
			return err
		}
	}
	unusable := error(nil)
	spare, err := os.Open(path + copySuffix)
	if err != nil {
		unusable = err
	} else {
		defer func() { _ = spare.Close() }()
		err = Replace(path, spare, func(next string) error {
			if unusable = markOrigin(next, FromCopy); unusable != nil {
				return unusable
			}
			return aside()
		})
	}
	switch {
	case unusable == nil:
		return story + ", and its copy has taken over", err
	case errors.Is(unusable, ErrNewerFormat), errors.Is(unusable, unix.ENOSPC):
		return "", unusable
	case damage == nil && errors.Is(unusable, fs.ErrNotExist): // a new node
		return "", nil
	}
	_, spareErr := keepAside(path+copySuffix, "corrupt")
	if err := errors.Join(spareErr, aside()); err != nil {
		return "", err
	}
	return fmt.Sprintf("%s, and there is no copy to take over (%v), so the store starts empty", story, unusable), os.RemoveAll(path)
}

// Restore puts a backup in the place of a store that no process has open. It returns the name under which that one is kept, if there was one.
func Restore(path string, backup io.Reader) (aside string, err error) {
	if current, err := os.Open(path); err == nil {
		defer func() { _ = current.Close() }()
		if unix.Flock(int(current.Fd()), unix.LOCK_EX|unix.LOCK_NB) != nil {
			return "", ErrLocked
		}
	}
	err = Replace(path, backup, func(next string) error {
		if err := markOrigin(next, FromBackup); err != nil {
			return fmt.Errorf("this is not a usable backup: %w", err)
		}
		aside, err = keepAside(path, "replaced")
		return err
	})
	return aside, err
}
