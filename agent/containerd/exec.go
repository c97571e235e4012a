package containerd

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"io"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/containerd/containerd/v2/client"
	"github.com/containerd/containerd/v2/core/containers"
	"github.com/containerd/containerd/v2/pkg/cio"
	"github.com/opencontainers/runtime-spec/specs-go"

	"berth/agent/pod"
)

// drainTimeout is how long output is waited for after a command's end. A child that it left behind
// may hold its pipes for ever.
const drainTimeout = time.Second

func randomID() string { return strings.ToLower(rand.Text()) }

// clearScratch removes the pipes that an agent which was killed has left.
func clearScratch(folder string) error {
	return errors.Join(os.RemoveAll(folder), os.MkdirAll(folder, 0o700))
}

// Exec implements pod.Runtime. A Read of the input may still be pending when it returns.
func (r *Runtime) Exec(ctx context.Context, id string, wanted pod.Process) (exitCode int, err error) {
	began := time.Now()
	// Setup and teardown are not cancelled with ctx, because that could leak a process in the shim.
	setupCtx, cancel := context.WithTimeout(context.WithoutCancel(ctx), shortTimeout)
	defer cancel()
	streams := &streams{Process: wanted, inputEnded: make(chan struct{})}
	target, err := r.loadTarget(setupCtx, id)
	if err != nil {
		return 0, convertError(err)
	}
	process, err := r.prepareExec(setupCtx, target, streams)
	if err != nil {
		return 0, convertError(err)
	}
	defer func() {
		streams.dropped.Store(true)
		after, cancel := context.WithTimeout(context.WithoutCancel(ctx), shortTimeout)
		defer cancel()
		_, _ = process.Delete(after, client.WithProcessKill) // at worst it goes with its container
		process.IO().Cancel()
		_ = process.IO().Close()
	}()

	waiting, stopWaiting := context.WithCancel(context.WithoutCancel(ctx))
	defer stopWaiting()
	exited, err := process.Wait(waiting)
	if err == nil {
		err = process.Start(setupCtx)
	}
	if err != nil {
		return 0, convertError(err)
	}
	started := commandOf(int(process.Pid()))
	if score := target.process.OOMScoreAdj; score != nil && ociRuntimeIn(target.record) != "" {
		r.cgroups.adjustOOMScores(id, int(target.task.Pid()), *score)
	}
	running, stop := extend(ctx, time.Since(began))
	defer stop()
	status, ended := streams.waitForExit(running, process, exited)
	if !ended {
		cause := cancelCause(running, process)
		onHost := target.record.Runtime.Name == runtimeName // another shim's process IDs may not be the host's
		if onHost && errors.Is(running.Err(), context.DeadlineExceeded) {
			r.cgroups.killCommand(id, started)
		}
		return 0, cause
	}
	code, _, err := status.Result()
	streams.drain(running, process.IO())
	return int(code), convertError(err)
}

// execTarget is the container that a command is run in.
type execTarget struct {
	record  containers.Container
	task    client.Task
	process specs.Process // its own, whose settings the command gets
}

func (r *Runtime) loadTarget(ctx context.Context, id string) (target execTarget, err error) {
	container, err := r.client.LoadContainer(ctx, id)
	if err != nil {
		return target, err
	}
	target.record, err = container.Info(ctx, client.WithoutRefreshedMetadata)
	if err != nil {
		return target, err
	}
	target.task, err = container.Task(ctx, nil)
	if err != nil {
		return target, err
	}
	err = json.Unmarshal(target.record.Spec.GetValue(), &specs.Spec{Process: &target.process})
	return target, err
}

// extend returns a context that is cancelled with ctx, but whose deadline is later.
func extend(ctx context.Context, by time.Duration) (context.Context, context.CancelFunc) {
	deadline, ok := ctx.Deadline()
	if !ok {
		return context.WithCancel(ctx)
	}
	extended, cancel := context.WithDeadline(context.WithoutCancel(ctx), deadline.Add(by))
	stop := context.AfterFunc(ctx, func() {
		if errors.Is(ctx.Err(), context.Canceled) {
			cancel()
		}
	})
	return extended, func() {
		stop()
		cancel()
	}
}

// cancelCause reports a timeout only if the command still runs. Its exit event may be stuck in the shim.
func cancelCause(ended context.Context, process client.Process) error {
	if !errors.Is(ended.Err(), context.DeadlineExceeded) {
		return ended.Err()
	}
	if stat, err := statOf(int(process.Pid())); err == nil && stat.State == "Z" {
		return pod.ErrUnavailable
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ended), shortTimeout)
	defer cancel()
	status, err := process.Status(ctx)
	if err != nil || status.Status != client.Running {
		return pod.ErrUnavailable
	}
	return ended.Err()
}

func (r *Runtime) prepareExec(ctx context.Context, target execTarget, s *streams) (client.Process, error) {
	var input io.Reader
	if s.Stdin != nil {
		input = s
	}
	options := []cio.Opt{
		cio.WithStreams(input, output{s, s.Stdout}, output{s, s.Stderr}),
		cio.WithFIFODir(r.options.ScratchDir),
	}
	spec := target.process
	spec.Args, spec.Terminal = s.Command, s.TTY
	if s.TTY {
		options = append(options, cio.WithTerminal)
		spec.ConsoleSize = s.firstSize()
		isTerm := func(variable string) bool { return strings.HasPrefix(variable, "TERM=") }
		if !slices.ContainsFunc(spec.Env, isTerm) {
			spec.Env = append(spec.Env, "TERM=xterm")
		}
	}
	return target.task.Exec(ctx, randomID(), &spec, cio.NewCreator(options...))
}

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
