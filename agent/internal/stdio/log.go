package stdio

import (
	"bytes"
	"errors"
	"fmt"
	"sync"
	"time"

	"berth/agent/internal/crilog"
)

const (
	// readSize is the most that is taken from a FIFO at once, and writeSize the most that is written to a log.
	readSize, writeSize = 32 << 10, 64 << 10
	// retryInterval is how often a log that has dropped lines tries to say so, while its container is silent.
	retryInterval = 2 * time.Second
)

// buffers are for one batch. There are few, and streams take them in turn, so a flood gets no more than its share.
type buffers struct {
	output  [crilog.MaxRecord + readSize]byte // an unfinished line, and what follows it
	records [writeSize]byte
}

// containerLog is the log of one container, which its streams share.
type containerLog struct {
	server   *Server
	location crilog.Location

	mu      sync.Mutex
	writer  crilog.Writer
	closed  bool
	dropped int   // lines, since the last that was written
	cause   error // of that
	retry   *time.Timer
}

// drain writes the lines in a spool. It drops those that cannot be written. If ended is set, it leaves nothing.
func (l *containerLog) drain(s *spool, stream crilog.Stream, ended bool) {
	if s.From == s.end {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	b := <-l.server.buffers
	defer func() { l.server.buffers <- b }()
	now := time.Now()
	limit := int(min(writeSize, crilog.FileLimit(l.server.limit.Load())))
	for output := s.pending(b.output[:]); len(output) > 0; {
		records, used := crilog.Encode(b.records[:0], output, stream, now, limit, ended)
		if used == 0 {
			return
		}
		to := s.From + int64(used)
		written := 0
		offset, err := l.reserve(len(records))
		if err == nil {
			s.save(batch{From: s.From, To: to, Time: now.UnixNano(), LogOffset: offset})
			written, err = l.writer.Write(records)
		}
		l.drop(records[written:], err)
		s.commit(to)
		output = output[used:]
	}
}

// recover finishes the write that a relay was killed in, if any. No other may come before it.
func (l *containerLog) recover(s *spool, stream crilog.Stream) {
	if s.From == s.To {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	output := s.pending(make([]byte, s.To-s.From))
	records, _ := crilog.Encode(nil, output, stream, time.Unix(0, s.Time), writeSize, true)
	size, err := l.writer.Size()
	if err == nil {
		records = records[min(max(size-s.LogOffset, 0), int64(len(records))):]
		var written int
		written, err = l.writer.Write(records)
		records = records[written:]
	}
	l.drop(records, err)
	s.commit(s.To)
}

// reserve is the writer's, after prepare.
func (l *containerLog) reserve(length int) (int64, error) {
	if err := l.prepare(); err != nil {
		return 0, err
	}
	return l.writer.Reserve(length, l.server.limit.Load())
}

// drop counts the records that an error has kept out of the log.
func (l *containerLog) drop(records []byte, cause error) {
	if cause == nil {
		return
	}
	if l.dropped == 0 {
		l.cause = cause
		l.server.problems.set(l.writer.Path, cause)
		l.retryLater()
	}
	l.dropped += bytes.Count(records, []byte("\n"))
}

// prepare makes the log, if the agent could not or somebody has deleted it, and says in it where lines are missing.
func (l *containerLog) prepare() error {
	if !l.writer.HasFile() {
		if err := errors.Join(l.writer.Close(), l.location.Create()); err != nil {
			return err
		}
	}
	if l.dropped == 0 {
		return nil
	}
	notice := fmt.Appendf(nil, "berth: %d lines of this log were dropped: %v\n", l.dropped, rootCause(l.cause))
	record, _ := crilog.Encode(nil, notice, crilog.Stderr, time.Now(), writeSize, true)
	if _, err := l.writer.Reserve(len(record), l.server.limit.Load()); err != nil {
		return err
	}
	// The rest of the file's last block would take this line, and little else.
	if err := l.writer.CheckSpace(); err != nil {
		return err
	}
	if _, err := l.writer.Write(record); err != nil {
		return err
	}
	l.dropped = 0
	l.retry.Stop()
	l.server.problems.set(l.writer.Path, nil)
	return nil
}

func (l *containerLog) retryLater() {
	l.retry = time.AfterFunc(retryInterval, func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		if !l.closed && l.dropped > 0 && l.prepare() != nil {
			l.retry.Reset(retryInterval)
		}
	})
}

func (l *containerLog) close() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.closed = true
	if l.dropped > 0 && l.prepare() != nil {
		l.retry.Stop()
		l.server.problems.set(l.writer.Path, nil)
	}
	_ = l.writer.Close() // each write has reported its own failure
}
