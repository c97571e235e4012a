// Package diskusage measures folders as "du -x" does. Containers write to these folders, so it follows no symlink and
// never builds a path that could grow too long. It writes nothing, not even an access time.
package diskusage

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// maxDepth bounds the folders that are open at once.
const maxDepth = 1000

// Usage is what some files take of their file system.
type Usage struct{ Bytes, Inodes int64 }

// Of measures a file, or a folder with all that is in it. A path that does not exist takes nothing.
// After an error, the result has what could be read.
func Of(ctx context.Context, path string) (Usage, error) {
	w := walker{linked: map[uint64]bool{}}
	w.visit(ctx, unix.AT_FDCWD, path, 0)
	if err := cmp.Or(ctx.Err(), w.err); err != nil {
		return w.Usage, fmt.Errorf("measuring %s: %w", path, err)
	}
	return w.Usage, nil
}

// Pause returns how long to wait after a measurement, so that measuring takes about 1% of the time.
func Pause(took, least, most time.Duration) time.Duration { return min(max(100*took, least), most) }

type walker struct {
	Usage
	top    unix.Stat_t
	linked map[uint64]bool // the inodes with several names that have been counted
	err    error           // the first
}

func (w *walker) visit(ctx context.Context, parent int, name string, depth int) {
	var stat unix.Stat_t
	if err := unix.Fstatat(parent, name, &stat, unix.AT_SYMLINK_NOFOLLOW); err != nil {
		w.fail(err)
		return
	}
	if depth == 0 {
		w.top = stat
	}
	isFolder := stat.Mode&unix.S_IFMT == unix.S_IFDIR
	if isFolder && stat.Dev != w.top.Dev || w.linked[stat.Ino] {
		return
	}
	w.Bytes += stat.Blocks * 512
	w.Inodes++
	if isFolder {
		w.fail(w.visitContent(ctx, parent, name, depth))
	} else if stat.Nlink > 1 {
		w.linked[stat.Ino] = true
	}
}

func (w *walker) visitContent(ctx context.Context, parent int, name string, depth int) error {
	if depth == maxDepth {
		return fmt.Errorf("its folders are nested more than %d deep", maxDepth)
	}
	fd, err := unix.Openat(parent, name, unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_NOATIME|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	folder := os.NewFile(uintptr(fd), "a folder")
	defer func() { _ = folder.Close() }()
	for ctx.Err() == nil {
		names, err := folder.Readdirnames(256)
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			return err
		}
		for _, name := range names {
			w.visit(ctx, fd, name, depth+1)
		}
	}
	return nil
}

// fail ignores what has been deleted or replaced meanwhile.
func (w *walker) fail(err error) {
	changed := errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.ELOOP)
	if w.err == nil && !changed {
		w.err = err
	}
}
