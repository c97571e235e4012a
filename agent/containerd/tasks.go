package containerd

import (
	"context"
	"errors"
	"fmt"
	"syscall"

	"github.com/containerd/containerd/api/services/tasks/v1"
	"github.com/containerd/containerd/api/types/task"
	"github.com/containerd/containerd/v2/core/mount"
	"github.com/moby/sys/signal"

	"berth/agent/pod"
)

func (r *Runtime) createTask(ctx context.Context, config pod.Config, rootfs []mount.Mount) error {
	request := &tasks.CreateTaskRequest{ContainerID: config.ID, Rootfs: mount.ToProto(rootfs), Terminal: config.TTY}
	done, err := r.connect(ctx, config, request)
	defer done()
	if err != nil {
		return err
	}
	_, err = r.client.TaskService().Create(ctx, request)
	return cannotRun(ctx, err)
}

// cannotRun wraps ErrCannotRun around a failure, unless containerd is unavailable or ctx has ended.
func cannotRun(ctx context.Context, err error) error {
	err = convertError(err)
	if err == nil || errors.Is(err, pod.ErrUnavailable) || ctx.Err() != nil {
		return err
	}
	return fmt.Errorf("%w: %w", pod.ErrCannotRun, err)
}

// Start implements pod.Runtime.
func (r *Runtime) Start(ctx context.Context, id string) error {
	ctx, cancel := context.WithTimeout(ctx, longTimeout)
	defer cancel()
	go watchStart(ctx, id)
	_, err := r.client.TaskService().Start(ctx, &tasks.StartRequest{ContainerID: id})
	if err == nil {
		return nil
	}
	// An agent that was killed may have asked for the same just before.
	c := pod.Container{ID: id}
	if !r.readState(ctx, &c) {
		return convertError(err)
	}
	record, recordErr := r.record(ctx, id)
	if c.State == pod.Running || c.State == pod.Exited || recordErr == nil && r.startedUnnoticed(record) {
		return nil
	}
	return cannotRun(ctx, err)
}

// queryShim is readState with a retry. It counts the shim as hung only if both tries fail and
// containerd itself then answers.
func (r *Runtime) queryShim(ctx context.Context, c *pod.Container) (answered bool, err error) {
	if r.readState(ctx, c) {
		return true, nil
	}
	finishInterruptedStart(c.ID) // an earlier agent's start may be blocking the shim
	if r.readState(ctx, c) {
		return true, nil
	}
	_, err = r.record(ctx, c.ID)
	return false, err
}

// readState asks a container's shim for its state, and reports whether it got an answer.
func (r *Runtime) readState(ctx context.Context, c *pod.Container) bool {
	ctx, cancel := context.WithTimeout(ctx, shortTimeout)
	defer cancel()
	response, err := r.client.TaskService().Get(ctx, &tasks.GetRequest{ContainerID: c.ID})
	if err != nil {
		c.State = pod.Absent
		return ignoreNotFound(err) == nil
	}
	switch process := response.Process; process.Status {
	case task.Status_CREATED:
		c.State = pod.Created
	case task.Status_RUNNING, task.Status_PAUSED, task.Status_PAUSING:
		c.State = pod.Running
	case task.Status_STOPPED:
		c.State = pod.Exited
		c.ExitCode = int32(process.ExitStatus)
		c.ExitedAt = process.ExitedAt.AsTime()
		c.OOMKilled = c.ExitCode != 0 && (r.ooms.has(c.ID) || r.cgroups.sawOOM(c.ID))
	default:
		return false
	}
	return true
}

// Signal implements pod.Runtime.
func (r *Runtime) Signal(ctx context.Context, id, name string) error {
	number, err := signal.ParseSignal(name)
	if err != nil {
		return err
	}
	call, cancel := context.WithTimeout(ctx, shortTimeout)
	defer cancel()
	request := &tasks.KillRequest{ContainerID: id, Signal: uint32(number), All: number == syscall.SIGKILL}
	_, err = r.client.TaskService().Kill(call, request)
	if errors.Is(convertError(err), context.DeadlineExceeded) {
		return r.signalDirectly(ctx, id, number)
	}
	c := pod.Container{ID: id}
	if err != nil && number == syscall.SIGKILL && r.readState(call, &c) && c.State == pod.Absent {
		return r.removeStrays(ctx, id)
	}
	if ignoreNotFound(err) != nil && r.lacksOCIRuntime(ctx, id) {
		return r.signalDirectly(ctx, id, number)
	}
	return ignoreNotFound(err)
}

func (r *Runtime) removeTask(ctx context.Context, id string) error {
	c := pod.Container{ID: id}
	answered, err := r.queryShim(ctx, &c)
	if err == nil && !answered { // its exit code is not needed any more
		err = r.killBlockingShim(ctx, id)
	}
	if err != nil {
		return ignoreNotFound(err)
	}
	if c.State == pod.Created || c.State == pod.Running {
		switch err := r.Signal(ctx, id, "SIGKILL"); {
		case err == nil:
			if _, err := r.client.TaskService().Wait(ctx, &tasks.WaitRequest{ContainerID: id}); err != nil {
				return ignoreNotFound(err)
			}
		case c.State == pod.Running: // gVisor refuses to signal one that has not started, and deletes it as it is
			return err
		}
	}
	return r.deleteTask(ctx, id)
}

func (r *Runtime) deleteTask(ctx context.Context, id string) error {
	_, err := r.client.TaskService().Delete(ctx, &tasks.DeleteTaskRequest{ContainerID: id})
	err = convertError(err)
	switch {
	case err == nil:
		return r.endSharedShim(ctx, id)
	case errors.Is(err, pod.ErrNotFound):
		return r.removeStrays(ctx, id)
	case isShimGone(err): // such as one that was killed for another of its group
		if err := r.awaitShimCleanUp(ctx, id); err != nil {
			return err
		}
		return r.removeStrays(ctx, id)
	case r.lacksOCIRuntime(ctx, id):
		if err := r.killBlockingShim(ctx, id); err != nil {
			return err
		}
		return r.removeStrays(ctx, id)
	}
	return err
}
