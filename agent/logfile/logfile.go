// Package logfile reads containers' logs, and caps the plain ones.
//
// A log's path is a symlink to files in Kubernetes' format, which the relay writes and rotates. Or it is a plain file
// with nothing but the text: shims write those for the containers that earlier releases have started.
package logfile

import (
	"bytes"
	"io"
	"math"
	"os"
	"time"

	"berth/agent/internal/crilog"
)

// Options say what a Reader gives. A plain file has no times, so it gets no Timestamps, and Since leaves it out only
// if it was last written before.
type Options struct {
	// Since leaves out the lines from before it.
	Since time.Time
	// Timestamps begins each line with its time.
	Timestamps bool
}

// Reader reads a log that may be written to and capped meanwhile. After io.EOF there may be more.
type Reader struct{ format format }

type format interface {
	io.ReadCloser
	// Tail moves to the first of some last lines. It need go no further back than size bytes.
	Tail(lines uint64, size int64) error
}

// Open opens a log at its oldest line.
func Open(path string) (*Reader, error) { return OpenWith(path, Options{}) }

// OpenWith is Open with options.
func OpenWith(path string, options Options) (*Reader, error) {
	if target, err := os.Readlink(path); err == nil {
		log, err := crilog.Open(target, crilog.Options(options))
		return &Reader{log}, err
	}
	log, err := openPlain(path, options.Since)
	return &Reader{log}, err
}

// HasTimes reports whether the log's lines have their times.
func (r *Reader) HasTimes() bool {
	_, has := r.format.(*crilog.Reader)
	return has
}

// Read implements io.Reader. A reader that is further behind than the log is long continues at the oldest line.
func (r *Reader) Read(p []byte) (int, error) { return r.format.Read(p) }

// Tail moves to the first of the given number of last lines, and reads little more than those.
func (r *Reader) Tail(lines uint64) error { return r.format.Tail(lines, math.MaxInt64) }

// Close closes the log.
func (r *Reader) Close() error { return r.format.Close() }

// End returns the end of a log, limited in lines and in bytes, or nothing if the log cannot be read.
func End(path string, lines uint64, size int64) string {
	r, err := Open(path)
	if err != nil {
		return ""
	}
	defer func() { _ = r.Close() }()
	if err := r.format.Tail(lines, size); err != nil {
		return ""
	}
	text, _ := io.ReadAll(io.LimitReader(r, min(size, math.MaxInt32)+crilog.MaxText+1)) // Tail keeps whole records
	text = text[max(int64(len(text))-size, 0):]
	return string(bytes.ToValidUTF8(text, []byte("\uFFFD")))
}
