package containerd

import (
	"context"
	"encoding/json"
	"errors"
	"strings"
	"syscall"
	"time"

	"github.com/containerd/containerd/api/services/tasks/v1"
	"github.com/containerd/containerd/v2/core/containers"

	"berth/agent/pod"
	"berth/internal/sleep"
)

// This file has the fallbacks for a shim that does not answer.

var errNoAnswer = errors.New("neither containerd nor the shim says whether it runs")

// kernelState returns what the kernel shows of a container, with its main process if there is one.
// It is Absent under a shim other than runc's, which may keep the processes elsewhere.
func (r *Runtime) kernelState(record containers.Container) (state pod.State, pid int) {
	pids, err := r.cgroups.processes(record.ID)
	if err != nil || record.Runtime.Name != runtimeName || !r.isInExpectedCgroup(record) {
		return pod.Absent, 0
	}
	switch main, found := mainProcess(pids); {
	case !found && len(pids) > 0: // they cannot be read, which proves nothing
		return pod.Absent, 0
	case !found:
		return pod.Exited, 0
	case main.Flags&forkedWithoutExec != 0:
		return pod.Created, main.PID
	default:
		return pod.Running, main.PID
	}
}

// isInExpectedCgroup is false for a container from before --cgroup-parent was changed.
// The cgroup that it would have now is empty, and that says nothing about it.
func (r *Runtime) isInExpectedCgroup(record containers.Container) bool {
	var spec struct {
		Linux struct{ CgroupsPath string }
	}
	if record.Spec == nil || json.Unmarshal(record.Spec.GetValue(), &spec) != nil {
		return false
	}
	return spec.Linux.CgroupsPath == r.cgroups.name(record.ID)
}

// signalDirectly does what the shim would have done, provided that containerd itself answers.
func (r *Runtime) signalDirectly(ctx context.Context, id string, signal syscall.Signal) error {
	record, err := r.record(ctx, id)
	if err != nil {
		return ignoreNotFound(err)
	}
	switch state, pid := r.kernelState(record); {
	case state == pod.Absent:
		return errNoAnswer
	case state == pod.Exited:
		return nil
	case signal == syscall.SIGKILL:
		pids, err := r.cgroups.processes(id)
		kill(pids)
		return err
	default:
		_ = syscall.Kill(pid, signal) // it fails only if the process has gone
		return nil
	}
}

func kill(pids []int) {
	for _, pid := range pids {
		_ = syscall.Kill(pid, syscall.SIGKILL) // it fails only if the process has gone
	}
}

// KillShim implements pod.ShimKiller. It returns once containerd has cleaned up, as after any shim's death.
func (r *Runtime) KillShim(ctx context.Context, id string) error {
	group, err := r.groupOf(ctx, id)
	if err != nil {
		return err
	}
	pids, _ := r.cgroups.processes(id) // removeStrays checks again before the container counts as ended
	kill(pids)
	if err := r.killShim(group); err != nil {
		return err
	}
	return r.awaitShimCleanUp(ctx, id)
}

// isShimGone recognizes containerd's answer about a task whose shim has died, while it is still cleaning up.
func isShimGone(err error) bool { return strings.Contains(err.Error(), "ttrpc: closed") }

// awaitShimCleanUp returns once containerd has let go of a task whose shim has died.
func (r *Runtime) awaitShimCleanUp(ctx context.Context, id string) error {
	ctx, cancel := context.WithTimeout(ctx, 2*shortTimeout)
	defer cancel()
	for { // unlike Get, Delete distinguishes a task that is gone from one that is being cleaned up
		_, err := r.client.TaskService().Delete(ctx, &tasks.DeleteTaskRequest{ContainerID: id})
		if ignoreNotFound(err) == nil {
			return nil
		}
		if !sleep.For(ctx, 50*time.Millisecond) {
			return errors.New("containerd has not let go of its task")
		}
	}
}
