// Package treecopy copies a folder as "cp -a --reflink=auto" does: with owners, modes, times, hard and symbolic links,
// special files, holes and extended attributes. It also carries such a copy through a tar.
//
// Containers write to these folders. So every entry is reached through its parent's descriptor, and no symlink
// in the folder is followed, not even one that takes a file's place during the copy.
package treecopy

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// maxDepth bounds the folders that are open at once.
const maxDepth = 1000

var errTooDeep = fmt.Errorf("its folders are nested more than %d deep", maxDepth)

// Copy makes target, which must not exist, a copy of the folder source. Nobody else may write to target's parent.
// It syncs nothing, and after an error it leaves what it has copied.
func Copy(ctx context.Context, source, target string) error {
	c := copier{target: target}
	return c.run(ctx, source)
}

// CopyInto is Copy for a target that may have folders already, as the root of a new file system does.
// It replaces no file. Nobody else may write to target.
func CopyInto(ctx context.Context, source, target string) error {
	c := copier{target: target, merges: true}
	return c.run(ctx, source)
}

func (c *copier) run(ctx context.Context, source string) error {
	source, err := filepath.EvalSymlinks(source)
	if err != nil {
		return err
	}
	c.linked = map[fileID]string{}
	return c.copy(ctx, entry{unix.AT_FDCWD, source}, entry{unix.AT_FDCWD, c.target}, ".", 0)
}

// entry is a name in an open folder.
type entry struct {
	parent int
	name   string
}

func (e entry) open(flags int) (*os.File, error) {
	fd, err := unix.Openat(e.parent, e.name, flags|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0o600)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), e.name), nil
}

// path is for the system calls that take no parent.
func (e entry) path() string {
	if e.parent == unix.AT_FDCWD {
		return e.name
	}
	return fmt.Sprintf("/proc/self/fd/%d/%s", e.parent, e.name)
}

type fileID struct{ device, inode uint64 }

func idOf(stat *unix.Stat_t) fileID { return fileID{stat.Dev, stat.Ino} }

type copier struct {
	target   string
	targetID fileID
	merges   bool
	linked   map[fileID]string // the first copy of each file with several names, relative to target
}

// copy copies an entry, whose path within the source is relative.
func (c *copier) copy(ctx context.Context, from, to entry, relative string, depth int) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	var stat unix.Stat_t
	err := unix.Fstatat(from.parent, from.name, &stat, unix.AT_SYMLINK_NOFOLLOW)
	switch first, isLink := c.linked[idOf(&stat)]; {
	case err != nil:
	case isLink:
		return failure(relative, unix.Linkat(unix.AT_FDCWD, path.Join(c.target, first), to.parent, to.name, 0))
	case stat.Mode&unix.S_IFMT == unix.S_IFDIR:
		if err := c.copyFolder(ctx, from, to, &stat, relative, depth); err != nil {
			return err
		}
	case depth == 0:
		err = unix.ENOTDIR
	default:
		err = copyLeaf(ctx, from, to, &stat)
		if stat.Nlink > 1 {
			c.linked[idOf(&stat)] = relative
		}
	}
	if err == nil {
		err = copyMetadata(from, to, &stat)
	}
	return failure(relative, err)
}

func failure(relative string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("copying %.200q: %w", relative, err)
}

func (c *copier) copyFolder(ctx context.Context, from, to entry, stat *unix.Stat_t, relative string, depth int) error {
	switch {
	case depth == maxDepth:
		return errTooDeep
	case idOf(stat) == c.targetID:
		return errors.New("the copy would be inside the folder that is copied")
	}
	source, err := from.open(unix.O_DIRECTORY | unix.O_NOATIME)
	if err != nil {
		return failure(relative, err)
	}
	defer func() { _ = source.Close() }()
	target, err := c.makeFolder(to, depth)
	if err != nil {
		return failure(relative, err)
	}
	defer func() { _ = target.Close() }()
	return eachIn(source, relative, func(from entry) error {
		return c.copy(ctx, from, entry{int(target.Fd()), from.name}, path.Join(relative, from.name), depth+1)
	})
}

func eachIn(folder *os.File, relative string, visit func(entry) error) error {
	for {
		names, err := folder.Readdirnames(256)
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return failure(relative, err)
		}
		for _, name := range names {
			if err := visit(entry{int(folder.Fd()), name}); err != nil {
				return err
			}
		}
	}
}

func (c *copier) makeFolder(to entry, depth int) (*os.File, error) {
	err := unix.Mkdirat(to.parent, to.name, 0o700)
	if err != nil && (!c.merges || !errors.Is(err, unix.EEXIST)) {
		return nil, err
	}
	if depth == 0 {
		var stat unix.Stat_t
		if err := unix.Lstat(to.name, &stat); err != nil {
			return nil, err
		}
		c.targetID = idOf(&stat)
	}
	return to.open(unix.O_DIRECTORY)
}

// copyLeaf copies anything but a folder.
func copyLeaf(ctx context.Context, from, to entry, stat *unix.Stat_t) error {
	switch stat.Mode & unix.S_IFMT {
	case unix.S_IFREG:
		return copyFile(ctx, from, to, stat)
	case unix.S_IFLNK:
		destination, err := os.Readlink(from.path())
		if err != nil {
			return err
		}
		return unix.Symlinkat(destination, to.parent, to.name)
	}
	return unix.Mknodat(to.parent, to.name, stat.Mode, int(stat.Rdev))
}
