package store

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"sync"

	"golang.org/x/sys/unix"
)

// newSuffix marks a file that is being written, to take the place of the one without it.
const newSuffix = ".new"

// Snapshot returns the store as of its last commit, as a file in memory. That has nothing left of deleted objects.
func (s *Store) Snapshot() (*os.File, error) {
	fd, err := unix.MemfdCreate("berth.db", unix.MFD_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("memfd_create", err)
	}
	snapshot := os.NewFile(uintptr(fd), "berth.db")
	file, err := os.OpenFile(fmt.Sprint("/proc/self/fd/", fd), os.O_RDWR, 0) // for bbolt to close
	if err != nil {
		return nil, errors.Join(err, snapshot.Close())
	}
	m, all := s.everything()
	d, err := create(file, m, all)
	if err == nil {
		err = d.close()
	}
	if err != nil {
		return nil, errors.Join(err, snapshot.Close())
	}
	return snapshot, nil
}

// Replace gives a file of mode 0600 another content, wholly or not at all, even
// if the power is cut. accept, if given, may check or change the new file before it takes the name.
func Replace(path string, content io.Reader, accept func(path string) error) error {
	next := path + newSuffix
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

// Hold keeps every process from opening a store, even one that does not exist yet, until release is first called.
func Hold(path string) (release func(), err error) {
	file, err := openLocked(path)
	if err != nil {
		return nil, err
	}
	return sync.OnceFunc(func() {
		if info, err := file.Stat(); err == nil && info.Size() == 0 {
			_ = os.Remove(path) // an empty file counts as none
		}
		_ = file.Close()
	}), nil
}

// Restore puts a backup in the place of a store that no process has open.
// It returns the name under which that one is kept, if there was one.
func Restore(path string, backup io.Reader) (aside string, err error) {
	if current, err := os.Open(path); err == nil {
		defer func() { _ = current.Close() }()
		if err := lock(current, path); err != nil {
			return "", err
		}
	}
	err = Replace(path, backup, func(next string) error {
		found, err := readCopyOrBackup(next)
		if err == nil && (errors.Is(found.minorDamage, errMetaLost) || !found.verified) {
			err = found.minorDamage // objects may be missing
		}
		if err != nil {
			return fmt.Errorf("this is not a usable backup: %w", err)
		}
		found.markOrigin(FromBackup)
		d, err := rewrite(next, found.meta, found.objects.records, nil)
		if err != nil {
			return err
		}
		if err := d.close(); err != nil {
			return err
		}
		aside, err = preserve(path, "replaced")
		return err
	})
	return aside, err
}
