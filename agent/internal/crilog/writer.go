package crilog

import (
	"bytes"
	"errors"
	"io"
	"os"
	"slices"

	"golang.org/x/sys/unix"
)

const (
	fileMode = 0o640
	// files is how many files share a log's limit. A rotation drops the oldest.
	files = 4
)

// Writer appends to a log, and rotates it.
type Writer struct {
	Path string
	file *os.File
}

// FileLimit is the most that one file holds of a log with a limit, unless that is a single record.
func FileLimit(limit int64) int64 { return limit / files }

// Reserve makes room within a limit for records of some length. It returns the offset at which they will be written.
func (w *Writer) Reserve(length int, limit int64) (int64, error) {
	size, err := w.Size()
	if err != nil || size == 0 || size+int64(length) <= FileLimit(limit) {
		return size, err
	}
	if err := w.rotate(limit-FileLimit(limit), size); err != nil {
		return 0, err
	}
	return w.Size()
}

// Size returns the size of the newest file.
func (w *Writer) Size() (int64, error) {
	if w.file == nil {
		file, err := os.OpenFile(w.Path, os.O_CREATE|os.O_WRONLY|os.O_APPEND, fileMode)
		if err != nil {
			return 0, err
		}
		w.file = file
	}
	return w.file.Seek(0, io.SeekEnd)
}

// HasFile reports whether the newest file is open, and has been neither deleted nor moved.
func (w *Writer) HasFile() bool {
	opened, openedErr := w.file.Stat() // it fails on nil
	named, namedErr := os.Stat(w.Path)
	return openedErr == nil && namedErr == nil && os.SameFile(opened, named)
}

// rotate renames the newest file, which has some size, and deletes the oldest until all have at most keep bytes.
func (w *Writer) rotate(keep, size int64) error {
	numbers := rotated(w.Path)
	for _, number := range slices.Backward(numbers) {
		size += sizeOf(rotatedPath(w.Path, number))
		if size <= keep {
			continue
		}
		if err := remove(rotatedPath(w.Path, number)); err != nil {
			return err
		}
	}
	if err := w.Close(); err != nil {
		return err
	}
	return os.Rename(w.Path, rotatedPath(w.Path, slices.Max(append(numbers, 0))+1))
}

// Write appends records after Reserve, and returns the length of those that are in the file. It leaves no part of one.
func (w *Writer) Write(records []byte) (int, error) {
	written, err := w.file.Write(records)
	whole := bytes.LastIndexByte(records[:written], '\n') + 1
	if size, sizeErr := w.file.Seek(0, io.SeekCurrent); whole < written && sizeErr == nil {
		_ = w.file.Truncate(size - int64(written-whole)) // or else a reader takes two records for one
	}
	return whole, err
}

// Close closes the newest file. The next Reserve opens it again.
func (w *Writer) Close() error {
	if w.file == nil {
		return nil
	}
	file := w.file
	w.file = nil
	return file.Close()
}

// CheckSpace fails, after Reserve, if the disk has no block for the file to grow into.
func (w *Writer) CheckSpace() error {
	size, err := w.Size()
	if err != nil {
		return err
	}
	err = unix.Fallocate(int(w.file.Fd()), unix.FALLOC_FL_KEEP_SIZE, size, int64(MaxRecord))
	if errors.Is(err, errors.ErrUnsupported) { // then only a write can tell
		return nil
	}
	return err
}
