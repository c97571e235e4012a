package containerd

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/containerd/containerd/api/services/tasks/v1"

	"berth/agent/internal/crilog"
	"berth/agent/pod"
)

// connect gives a task its streams. Call done once the task has been created.
func (r *Runtime) connect(
	ctx context.Context, config pod.Config, task *tasks.CreateTaskRequest,
) (done func(), err error) {
	done = func() {}
	if config.Stdin { // the shim holds both ends open
		task.Stdin = config.LogPath + ".stdin"
		if err := syscall.Mkfifo(task.Stdin, 0o600); err != nil {
			return done, os.NewSyscallError("mkfifo", err)
		}
	}
	if r.options.Output != nil {
		task.Stdout, task.Stderr, err = r.options.Output.Open(ctx, config.ID, logOf(config))
	} else {
		// The two streams reach the file by different names. Given the same name, the shim opens the file once and
		// closes it when the first stream ends, which loses the final error message of a program that crashes. The
		// shim also parses the first name as a URL.
		alias := filepath.Join(r.options.ScratchDir, config.ID)
		task.Stdout, task.Stderr = alias, config.LogPath
		err = os.Symlink(config.LogPath, alias)
		done = func() { _ = os.Remove(alias) } // or else the next agent does
	}
	if config.TTY {
		task.Stderr = ""
	}
	return done, err
}

func logOf(config pod.Config) crilog.Location {
	return crilog.Location{
		Namespace: config.Note.Pod.Namespace,
		Pod:       config.Note.Pod.Name,
		UID:       string(config.Note.Pod.UID),
		Container: config.Note.Container,
		Attempt:   config.Note.Attempt,
		Link:      config.LogPath,
	}
}

// flushOutput waits until an exited container's last lines are in its log. A relay that is out of order must not
// hide the exit, so there is no error.
func (r *Runtime) flushOutput(ctx context.Context, id string) {
	if r.options.Output == nil {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, shortTimeout)
	defer cancel()
	_ = r.options.Output.Flush(ctx, id)
}

func (r *Runtime) removeOutput(ctx context.Context, id string) error {
	if r.options.Output == nil {
		return nil
	}
	r.flushOutput(ctx, id)
	return r.options.Output.Remove(ctx, id)
}

// outputs lists the containers that have FIFOs.
func (r *Runtime) outputs() []string {
	if r.options.Output == nil {
		return nil
	}
	return r.options.Output.IDs()
}

// sweepOutputs removes the FIFOs of containers that something else has removed. ids must be listed before containers.
func (r *Runtime) sweepOutputs(ctx context.Context, ids []string, containers []pod.Container) (err error) {
	for _, id := range ids {
		if !slices.ContainsFunc(containers, func(c pod.Container) bool { return c.ID == id }) {
			err = errors.Join(err, r.options.Output.Remove(ctx, id))
		}
	}
	return err
}
