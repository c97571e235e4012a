package containerd

import (
	"cmp"
	"context"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"github.com/containerd/containerd/v2/client"
	"github.com/containerd/containerd/v2/pkg/cio"
	"github.com/opencontainers/runtime-spec/specs-go"

	"berth/agent/pod"
)

// drainTimeout is how long output is waited for after a command's end. A child that it left behind
// may hold its pipes for ever.
const drainTimeout = time.Second

// streams is what flows to and from one command.
type streams struct {
	pod.Process
	inputEnded chan struct{}
	endInput   sync.Once
	// begun and ended count the writes of its output.
	begun, ended atomic.Int64
	dropped      atomic.Bool
}

func (s *streams) Read(p []byte) (int, error) {
	n, err := s.Stdin.Read(p)
	if err != nil {
		s.endInput.Do(func() { close(s.inputEnded) })
	}
	return n, err
}

// firstSize waits a little for the size that a client sends first, since many programs look only once.
func (s *streams) firstSize() *specs.Box {
	if s.Resize == nil {
		return nil
	}
	select {
	case size := <-s.Resize:
		return &specs.Box{Width: uint(size.Width), Height: uint(size.Height)}
	case <-time.After(time.Second):
		return nil
	}
}

// output discards what the caller no longer wants, so that the shim never blocks on a full pipe.
type output struct {
	*streams
	to io.Writer
}

func (o output) Write(p []byte) (int, error) {
	o.begun.Add(1)
	defer o.ended.Add(1)
	if !o.dropped.Load() {
		_, _ = cmp.Or(o.to, io.Discard).Write(p)
	}
	return len(p), nil
}

// waitForExit passes on the end of the input and the terminal's size until the process exits or ctx ends.
func (s *streams) waitForExit(
	ctx context.Context, process client.Process, exited <-chan client.ExitStatus,
) (status client.ExitStatus, ended bool) {
	// Their failure means that the process has gone.
	for inputEnded, resize := s.inputEnded, s.Resize; ; {
		select {
		case status := <-exited:
			return status, true
		case <-ctx.Done():
			return status, false
		case <-inputEnded:
			_ = process.CloseIO(ctx, client.WithStdinCloser)
			inputEnded = nil
		case size, open := <-resize:
			if !open {
				resize = nil
			} else {
				_ = process.Resize(ctx, uint32(size.Width), uint32(size.Height))
			}
		}
	}
}

// drain waits for the rest of the output, as long as it flows or a slow reader holds it up.
func (s *streams) drain(ctx context.Context, pipes cio.IO) {
	closed := make(chan struct{})
	go func() { // until Exec closes the pipes
		pipes.Wait()
		close(closed)
	}()
	for seen := int64(-1); seen != s.begun.Load(); {
		seen = s.ended.Load()
		select {
		case <-closed:
			return
		case <-ctx.Done():
			return
		case <-time.After(drainTimeout):
		}
	}
}
