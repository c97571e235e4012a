package stdio

import (
	"errors"
	"io"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"berth/agent/internal/crilog"
)

// stallTimeout is how long an attached client that does not read may hold up its container. It is then detached.
const stallTimeout = 10 * time.Second

// progress is what a look at a FIFO has found.
type progress int

const (
	moved    progress = iota // some output
	empty                    // a writer, and no output
	noWriter                 // the container has ended, or its shim is yet to open the FIFO
)

// stream drains one of a container's FIFOs.
type stream struct {
	name    crilog.Stream
	log     *containerLog
	fifo    *os.File
	raw     syscall.RawConn
	closed  atomic.Bool
	running sync.WaitGroup

	mu       sync.Mutex
	spool    *spool
	inMemory bool // the spool ends with this process

	attachedMu sync.Mutex
	attached   []*os.File
}

func openStream(f folder, id string, name crilog.Stream, log *containerLog) (*stream, error) {
	spool, err := openSpool(f.spool(id, name))
	if err != nil {
		return nil, err
	}
	fifo, err := os.OpenFile(f.fifo(id, name), os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, errors.Join(err, spool.file.Close())
	}
	raw, _ := fifo.SyscallConn() // it fails only on a nil file
	log.recover(spool, name)
	return &stream{name: name, log: log, fifo: fifo, raw: raw, spool: spool}, nil
}

// start drains the FIFO until close. It sleeps until the kernel says that there is output, or that a writer has left.
func (s *stream) start() {
	s.log.drain(s.spool, s.name, false) // what the relay before has left
	s.running.Go(func() {
		_ = s.raw.Read(func(uintptr) (done bool) {
			for {
				if s.step() != moved {
					return s.closed.Load()
				}
			}
		})
	})
}

// step passes on what is in the FIFO now, up to readSize.
func (s *stream) step() progress {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed.Load() {
		return empty
	}
	n, err := s.fill()
	switch {
	case err != nil:
		return empty
	case n == 0:
		s.log.drain(s.spool, s.name, true)
		s.detachAll()
		return noWriter
	}
	s.copyToAttached(s.spool.end - n)
	s.log.drain(s.spool, s.name, false)
	return moved
}

func (s *stream) fill() (n int64, err error) {
	controlErr := s.raw.Control(func(fd uintptr) {
		n, err = s.spool.fill(int(fd), readSize)
		for errors.Is(err, unix.EINTR) {
			n, err = s.spool.fill(int(fd), readSize)
		}
	})
	if err == nil || errors.Is(err, unix.EAGAIN) || s.inMemory {
		return n, errors.Join(err, controlErr)
	}
	s.inMemory = true
	if err := s.spool.moveToMemory(); err != nil {
		return 0, err
	}
	return s.fill()
}

func (s *stream) attach(pipe *os.File) {
	s.detach(hasNoReader) // only a write would notice, and the stream may be silent for good
	s.attachedMu.Lock()
	s.attached = append(s.attached, pipe)
	s.attachedMu.Unlock()
	s.step() // the stream may have ended already
}

func hasNoReader(pipe *os.File) (gone bool) {
	raw, _ := pipe.SyscallConn() // it fails only on a nil file
	_ = raw.Control(func(fd uintptr) {
		polled := []unix.PollFd{{Fd: int32(fd)}}
		_, _ = unix.Poll(polled, 0) // after a failure, the next attachment tries again
		gone = polled[0].Revents&unix.POLLERR != 0
	})
	return gone
}

// copyToAttached sends the spool's output from an offset on. A pipe that fails is closed.
func (s *stream) copyToAttached(from int64) {
	s.attachedMu.Lock()
	pipes := slices.Clone(s.attached)
	s.attachedMu.Unlock()
	for _, pipe := range pipes {
		_ = pipe.SetWriteDeadline(time.Now().Add(stallTimeout))
		if _, err := io.Copy(pipe, s.spool.section(from)); err != nil {
			s.detach(func(other *os.File) bool { return other == pipe })
		}
	}
}

func (s *stream) detachAll() { s.detach(func(*os.File) bool { return true }) }

func (s *stream) detach(matches func(*os.File) bool) {
	s.attachedMu.Lock()
	defer s.attachedMu.Unlock()
	s.attached = slices.DeleteFunc(s.attached, func(pipe *os.File) bool {
		if !matches(pipe) {
			return false
		}
		_ = pipe.Close()
		return true
	})
}

// close stops draining. An unfinished line stays in the spool, for the next relay.
func (s *stream) close() {
	s.closed.Store(true)
	s.detachAll() // a step may be waiting for one
	_ = s.fifo.Close()
	s.running.Wait()
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.inMemory {
		s.log.drain(s.spool, s.name, true)
	}
	_ = s.spool.file.Close()
}
