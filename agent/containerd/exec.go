package containerd

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"io"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/containerd/containerd/v2/client"
	"github.com/containerd/containerd/v2/core/containers"
	"github.com/containerd/containerd/v2/pkg/cio"
	"github.com/opencontainers/runtime-spec/specs-go"

	"berth/agent/pod"
)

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
