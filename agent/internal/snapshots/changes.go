package snapshots

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
	"k8s.io/apimachinery/pkg/util/rand"
)

// Draft is a copy that is not in force yet.
type Draft struct {
	Snapshot
	store *Store
}

// Prepare has fill make a folder at the path that it is given, and returns once that would outlast a power cut.
func (s *Store) Prepare(fill func(target string) error) (Draft, error) {
	draft := Draft{Snapshot{folder: s.ScratchFolder()}, s}
	err := os.MkdirAll(draft.folder, 0o700)
	if err == nil {
		s.crashPoint("copy: before")
		err = fill(draft.Data())
	}
	if err == nil {
		s.crashPoint("copy: not synced")
		err = SyncFileSystem(draft.folder)
	}
	if err != nil {
		return Draft{}, errors.Join(err, draft.Discard())
	}
	return draft, nil
}

// ScratchFolder returns a new path. Whatever is left there is swept up by the next process.
func (s *Store) ScratchFolder() string { return filepath.Join(s.Folder, s.scratch+rand.String(8)) }

// Discard deletes what is left of a draft.
func (d Draft) Discard() error { return os.RemoveAll(d.folder) }

// Keep makes a draft a snapshot, or else discards it.
func (d Draft) Keep(info Info) error {
	d.Info = info
	err := d.Save()
	if err == nil {
		d.store.crashPoint("keep: before")
		err = rename(d.folder, filepath.Join(d.store.Folder, string(info.UID)), 0)
		d.store.crashPoint("keep: after")
	}
	return errors.Join(err, d.Discard())
}

// MoveTo makes a draft's data the folder at a path, where at most an empty folder may be. It ends the draft.
func (d Draft) MoveTo(path string) error {
	err := os.MkdirAll(filepath.Dir(path), 0o700)
	if err == nil {
		err = rename(d.Data(), path, 0)
		d.store.crashPoint("move to the claim: after")
	}
	return errors.Join(err, d.Discard())
}

// MoveIn makes a folder a snapshot, by renaming it.
func (s *Store) MoveIn(folder string, info Info) error {
	s.moving.Lock()
	defer s.moving.Unlock()
	snapshot := Snapshot{info, filepath.Join(s.Folder, string(info.UID))}
	if err := os.MkdirAll(snapshot.folder, 0o700); err != nil {
		return err
	}
	err := errors.Join(snapshot.Save(), SyncFolder(s.Folder), SyncFolder(filepath.Dir(s.Folder)))
	if err == nil {
		s.crashPoint("move in: before")
		err = rename(folder, snapshot.Data(), 0)
		s.crashPoint("move in: after")
	}
	removeIfNoData(snapshot)
	return err
}

// Exchange puts a snapshot's data in the place of a folder. What was there becomes the snapshot that displaced
// describes, in the same step. That takes no room and next to no time.
func (s *Store) Exchange(snapshot Snapshot, folder string, displaced Info) error {
	inode, err := inodeOf(snapshot.Data())
	if err != nil {
		return err
	}
	s.crashPoint("exchange: before the intent")
	if err := snapshot.write(infoFile{Info: snapshot.Info, Before: inode, After: &displaced}); err != nil {
		return err
	}
	s.crashPoint("exchange: before")
	err = rename(snapshot.Data(), folder, unix.RENAME_EXCHANGE)
	s.crashPoint("exchange: after")
	if now, ok := read(snapshot.folder); ok {
		_ = now.Save() // it reads the same without this, until the state folder is copied to other inodes
	}
	return err
}

// CheckExchange fails on a file system that cannot exchange two folders, such as NFS.
func (s *Store) CheckExchange() error {
	scratch := s.ScratchFolder()
	a, b := filepath.Join(scratch, "a"), filepath.Join(scratch, "b")
	err := errors.Join(os.MkdirAll(a, 0o700), os.MkdirAll(b, 0o700))
	if err == nil {
		err = unix.Renameat2(unix.AT_FDCWD, a, unix.AT_FDCWD, b, unix.RENAME_EXCHANGE)
	}
	_ = os.RemoveAll(scratch) // the next agent sweeps it up
	if err != nil {
		return fmt.Errorf("two folders cannot be exchanged in %s, as a rollback needs: %w", s.Folder, err)
	}
	return nil
}

// Remove deletes a snapshot.
func (s *Store) Remove(snapshot Snapshot) error {
	doomed := s.ScratchFolder()
	err := rename(snapshot.folder, doomed, 0)
	if errors.Is(err, unix.ENOSPC) { // even a new name may need room
		doomed, err = snapshot.folder, os.Remove(filepath.Join(snapshot.folder, "info.json"))
	}
	if err != nil {
		return err
	}
	s.crashPoint("remove: renamed")
	return os.RemoveAll(doomed)
}

// Sweep deletes what earlier agents left unfinished.
func (s *Store) Sweep() (err error) {
	entries, _ := os.ReadDir(s.Folder)
	for _, entry := range entries {
		path := filepath.Join(s.Folder, entry.Name())
		switch {
		case strings.HasPrefix(entry.Name(), s.scratch):
		case strings.HasPrefix(entry.Name(), scratchPrefix):
			err = errors.Join(err, os.RemoveAll(path))
		default:
			s.moving.Lock()
			removeIfNoData(Snapshot{folder: path})
			s.moving.Unlock()
		}
	}
	return err
}

func removeIfNoData(snapshot Snapshot) {
	if _, err := os.Lstat(snapshot.Data()); errors.Is(err, fs.ErrNotExist) {
		_ = os.RemoveAll(snapshot.folder) // the next sweep tries again
	}
}

// rename returns once the new names would outlast a power cut.
func rename(from, to string, flags uint) error {
	if err := unix.Renameat2(unix.AT_FDCWD, from, unix.AT_FDCWD, to, flags); err != nil {
		return fmt.Errorf("renaming %s to %s: %w", from, to, err)
	}
	return errors.Join(SyncFolder(filepath.Dir(to)), SyncFolder(filepath.Dir(from)))
}

// SyncFolder returns once the entries of a folder would outlast a power cut.
func SyncFolder(path string) error { return withOpen(path, (*os.File).Sync) }

// SyncFileSystem returns once all that has been written to the file system of a path would outlast a power cut.
func SyncFileSystem(path string) error {
	return withOpen(path, func(f *os.File) error { return unix.Syncfs(int(f.Fd())) })
}

func withOpen(path string, use func(*os.File) error) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(use(file), file.Close())
}
