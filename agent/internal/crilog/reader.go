package crilog

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"os"
	"slices"
	"time"
)

// blockSize is how much is read at once. It is more than any record.
const blockSize = 64 << 10

// Options say what a Reader gives.
type Options struct {
	// Since leaves out the lines from before it.
	Since time.Time
	// Timestamps begins each line with its time.
	Timestamps bool
}

// Reader reads the text of a log that may be written and rotated meanwhile. After io.EOF there may be more.
type Reader struct {
	path       string
	since      []byte // in this format, an earlier time sorts first
	timestamps bool

	files  []*os.File // the one that is being read, and those after it
	offset int64      // of the next record in the first of them
	block  []byte
	text   bytes.Buffer
	inLine bool // the last record was partial
}

// Open opens a log at its oldest line.
func Open(path string, options Options) (*Reader, error) {
	files, err := openFiles(path)
	if err != nil {
		return nil, err
	}
	return &Reader{
		path:       path,
		since:      options.Since.UTC().AppendFormat(nil, timeLayout),
		timestamps: options.Timestamps,
		files:      files,
		block:      make([]byte, blockSize),
	}, nil
}

// openFiles opens a log's files, oldest first.
func openFiles(path string) ([]*os.File, error) {
	for {
		numbers := rotated(path)
		var paths []string
		for _, number := range numbers {
			paths = append(paths, rotatedPath(path, number))
		}
		var files []*os.File
		for _, name := range append(paths, path) {
			file, err := os.Open(name)
			if err == nil {
				files = append(files, file)
			} else if !errors.Is(err, fs.ErrNotExist) {
				return nil, errors.Join(err, closeAll(files))
			}
		}
		if !slices.Equal(numbers, rotated(path)) { // a rotation came between, so a file may be missing
			_ = closeAll(files)
			continue
		}
		if len(files) == 0 {
			return nil, &fs.PathError{Op: "open", Path: path, Err: fs.ErrNotExist}
		}
		return files, nil
	}
}

func closeAll(files []*os.File) (err error) {
	for _, file := range files {
		err = errors.Join(err, file.Close())
	}
	return err
}

// Close closes the files.
func (r *Reader) Close() error { return closeAll(r.files) }

// Read implements io.Reader. A reader that is further behind than the log is long continues at the oldest line.
func (r *Reader) Read(p []byte) (int, error) {
	for r.text.Len() == 0 {
		err := r.decodeBlock()
		if errors.Is(err, io.EOF) {
			err = r.advance()
		}
		if err != nil {
			return 0, err
		}
	}
	return r.text.Read(p)
}

// decodeBlock decodes the next records of the current file. It returns io.EOF if there is no whole one.
func (r *Reader) decodeBlock() error {
	n, err := r.files[0].ReadAt(r.block, r.offset)
	whole := bytes.LastIndexByte(r.block[:n], '\n') + 1
	if whole == 0 && err != nil {
		return err
	}
	if whole == 0 { // no record is that long
		r.offset += int64(n)
	}
	r.offset += int64(whole)
	for line := range bytes.Lines(r.block[:whole]) {
		record, ok := parse(line)
		if !ok || bytes.Compare(record.time, r.since) < 0 {
			continue
		}
		if r.timestamps && !r.inLine {
			r.text.Write(record.time)
			r.text.WriteByte(' ')
		}
		r.text.Write(record.text)
		r.inLine = record.partial
	}
	return nil
}

// advance leaves a file that has been read to its end, or looks for its successors. It returns io.EOF if there is none.
func (r *Reader) advance() error {
	if len(r.files) > 1 {
		r.skip(1)
		return nil
	}
	current, err := r.files[0].Stat()
	if err != nil {
		return err
	}
	if newest, err := os.Stat(r.path); err != nil || os.SameFile(current, newest) {
		return io.EOF
	}
	files, err := openFiles(r.path)
	if errors.Is(err, fs.ErrNotExist) {
		return io.EOF
	}
	read := 1 + slices.IndexFunc(files, func(file *os.File) bool {
		info, err := file.Stat()
		return err == nil && os.SameFile(current, info)
	})
	_ = closeAll(files[:read])
	// The current file is read once more, for what it got just before its rotation.
	r.files = append(r.files, files[read:]...)
	return err
}

func (r *Reader) skip(files int) {
	_ = closeAll(r.files[:files])
	r.files = r.files[files:]
	r.offset = 0
}

// Tail moves to the first of some last lines, and reads little more than those. It goes no further back than to
// the record that brings their text to size bytes.
func (r *Reader) Tail(lines uint64, size int64) error {
	isLast := true
	beginsAfter := func(record record) bool {
		if size <= 0 {
			return true
		}
		size -= int64(len(record.text))
		if record.partial && !isLast {
			return false
		}
		isLast = false
		if lines == 0 {
			return true
		}
		lines--
		return false
	}
	for i, file := range slices.Backward(r.files) {
		offset, found, err := r.findLast(file, beginsAfter)
		if err != nil {
			return err
		}
		if found {
			r.skip(i)
			r.offset = offset
			return nil
		}
	}
	return nil
}

// findLast tries a file's records from the last to the first, and returns the end of the one that matches.
func (r *Reader) findLast(file *os.File, matches func(record) bool) (offset int64, found bool, err error) {
	end, err := file.Seek(0, io.SeekEnd)
	for end > 0 && err == nil {
		start := max(end-blockSize, 0)
		var n int
		n, err = file.ReadAt(r.block[:end-start], start)
		block := r.block[:bytes.LastIndexByte(r.block[:n], '\n')+1]
		for len(block) > 0 {
			begin := bytes.LastIndexByte(block[:len(block)-1], '\n') + 1
			if begin == 0 && start > 0 { // it may begin before the block
				break
			}
			if record, ok := parse(block[begin:]); ok && matches(record) {
				return start + int64(len(block)), true, nil
			}
			block = block[:begin]
		}
		if next := start + int64(len(block)); next < end {
			end = next
		} else { // no record is that long
			end = start
		}
		if errors.Is(err, io.EOF) { // the writer has taken back a part of a record
			err = nil
		}
	}
	return 0, false, err
}
