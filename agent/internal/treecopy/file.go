package treecopy

import (
	"context"
	"errors"
	"io"
	"os"

	"golang.org/x/sys/unix"
)

// chunkSize is how much is copied between two looks at the context.
const chunkSize = 8 << 20

func copyFile(ctx context.Context, from, to entry, stat *unix.Stat_t) error {
	source, err := from.open(unix.O_RDONLY | unix.O_NOATIME | unix.O_NONBLOCK) // a pipe may have taken its place
	if err != nil {
		return err
	}
	defer func() { _ = source.Close() }()
	var opened unix.Stat_t
	if err := unix.Fstat(int(source.Fd()), &opened); err != nil {
		return err
	}
	if idOf(&opened) != idOf(stat) {
		return errors.New("it was replaced meanwhile")
	}
	target, err := to.open(unix.O_WRONLY | unix.O_CREAT | unix.O_EXCL)
	if err != nil {
		return err
	}
	if reflink(source, target) != nil {
		err = copyExtents(ctx, source, target, stat.Size)
	}
	return errors.Join(err, target.Close())
}

func reflink(source, target *os.File) error {
	return unix.IoctlFileClone(int(target.Fd()), int(source.Fd()))
}

// copyExtents copies all but the holes.
func copyExtents(ctx context.Context, source, target *os.File, size int64) error {
	for offset := int64(0); offset < size; {
		start, err := source.Seek(offset, unix.SEEK_DATA)
		if errors.Is(err, unix.ENXIO) { // the rest is a hole
			break
		}
		if err != nil {
			return err
		}
		offset, err = source.Seek(start, unix.SEEK_HOLE)
		if err != nil {
			return err
		}
		if err := copyRange(ctx, source, target, start, offset); err != nil {
			return err
		}
	}
	return target.Truncate(size)
}

func copyRange(ctx context.Context, source, target *os.File, start, end int64) error {
	for _, file := range []*os.File{source, target} {
		if _, err := file.Seek(start, io.SeekStart); err != nil {
			return err
		}
	}
	for ; start < end; start += chunkSize {
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		if _, err := io.CopyN(target, source, min(chunkSize, end-start)); err != nil {
			return err
		}
	}
	return nil
}

// CanReflink reports whether a copy of source within folder would share its blocks, and so take next to no room.
func CanReflink(source, folder string) bool {
	var from, to unix.Stat_t
	if unix.Stat(source, &from) != nil || unix.Stat(folder, &to) != nil || from.Dev != to.Dev {
		return false
	}
	var files [2]*os.File
	for i := range files {
		file, err := entry{unix.AT_FDCWD, folder}.open(unix.O_TMPFILE | unix.O_RDWR)
		if err != nil {
			return false
		}
		defer func() { _ = file.Close() }()
		files[i] = file
	}
	return reflink(files[0], files[1]) == nil
}
