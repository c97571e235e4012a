package logfile

import (
	"bytes"
	"errors"
	"io"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// The writer of a plain file never reopens it, and copying and truncating would lose what it writes in between. So
// the file is capped by punching a hole in its beginning. The space is freed, while the offsets of the writer and of
// every reader stay valid.

const (
	chunk = 32 << 10
	// readerSlack is how many times its limit a log may take while it has a reader, which may be behind.
	readerSlack = 8
)

// Trim frees the oldest lines of a plain file that takes more than limit bytes, down to three quarters of that.
func Trim(path string, limit int64) error {
	info, err := os.Stat(path)
	if err != nil || info.Size() <= limit || info.Sys().(*syscall.Stat_t).Blocks*512 <= limit {
		return err
	}
	file, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	if err := unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB); err != nil { // it has a reader
		limit *= readerSlack
		if info.Sys().(*syscall.Stat_t).Blocks*512 <= limit || info.Size() <= limit {
			return nil
		}
	}
	cut := info.Size() - limit*3/4
	next := make([]byte, min(chunk, limit/4))
	n, err := file.ReadAt(next, cut)
	if err != nil {
		return err
	}
	cut += int64(bytes.IndexByte(next[:n], '\n') + 1) // a line longer than that is cut anywhere
	const punchHole = unix.FALLOC_FL_PUNCH_HOLE | unix.FALLOC_FL_KEEP_SIZE
	return os.NewSyscallError("fallocate", unix.Fallocate(int(file.Fd()), punchHole, 0, cut))
}

// plainReader reads a plain file.
type plainReader struct {
	file   *os.File
	offset int64
	inLine bool // the last byte that was read is not a newline
}

func openPlain(path string, since time.Time) (*plainReader, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	_ = unix.Flock(int(file.Fd()), unix.LOCK_SH) // for Trim to see; without it there is just no slack
	r := &plainReader{file: file}
	if info, err := file.Stat(); err == nil && info.ModTime().Before(since) {
		r.offset = info.Size()
	}
	return r, nil
}

// Close closes the file.
func (r *plainReader) Close() error { return r.file.Close() }

// start returns where the oldest line begins: after the hole, and the zeros that it left in its last block.
func (r *plainReader) start() (int64, error) {
	start, err := r.file.Seek(0, unix.SEEK_DATA)
	if err != nil {
		return 0, ignore(err, unix.ENXIO) // the file is empty
	}
	for block := make([]byte, chunk); ; {
		n, err := r.file.ReadAt(block, start)
		zeros := n - len(bytes.TrimLeft(block[:n], "\x00"))
		start += int64(zeros)
		if zeros < n || err != nil {
			return start, ignore(err, io.EOF)
		}
	}
}

func ignore(err, harmless error) error {
	if errors.Is(err, harmless) {
		return nil
	}
	return err
}

// Read implements io.Reader. A reader whose position has been trimmed ends its line, and continues at the oldest line.
func (r *plainReader) Read(p []byte) (int, error) {
	for {
		n, err := r.file.ReadAt(p, r.offset)
		if bytes.IndexByte(p[:n], 0) >= 0 { // a hole, unless the container wrote it
			start, err := r.start()
			if err != nil {
				return 0, err
			}
			if start > r.offset {
				r.offset = start
				if !r.inLine {
					continue
				}
				r.inLine = false
				return copy(p, "\n"), nil
			}
		}
		r.offset += int64(n)
		if n > 0 {
			r.inLine = p[n-1] != '\n'
		}
		return n, err
	}
}

// Tail implements format.
func (r *plainReader) Tail(lines uint64, limit int64) error {
	start, startErr := r.start()
	size, err := r.file.Seek(0, io.SeekEnd)
	start = max(start, r.offset, size-limit)
	r.offset = size
	if err != nil || startErr != nil || lines == 0 {
		return errors.Join(err, startErr)
	}
	r.offset = start
	buffer := make([]byte, chunk)
	// The last byte is left out: if it is a newline, it begins no line.
	for end := size - 1; end > start; {
		block := buffer[:min(chunk, end-start)]
		end -= int64(len(block))
		if _, err := r.file.ReadAt(block, end); err != nil {
			return err
		}
		for at := bytes.LastIndexByte(block, '\n'); at >= 0; at = bytes.LastIndexByte(block[:at], '\n') {
			lines--
			if lines == 0 {
				r.offset = end + int64(at) + 1
				return nil
			}
		}
	}
	return nil
}
