package containerd

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/containerd/containerd/api/services/tasks/v1"
	"github.com/containerd/containerd/api/types/task"
	"github.com/containerd/containerd/v2/core/containers"
	"github.com/containerd/containerd/v2/core/mount"
	"github.com/containerd/containerd/v2/pkg/namespaces"
	"github.com/containerd/containerd/v2/pkg/oci"
	"github.com/containerd/typeurl/v2"
	"github.com/opencontainers/runtime-spec/specs-go"

	"berth/agent/pod"
	"berth/internal/pause"
)

const (
	// sandboxLabel names the sandbox that a pause container was made in.
	sandboxLabel  = "berth/sandbox"
	pauseUser     = 65535
	pauseOOMScore = -998 // below any of the containers that would die with it

	// gVisor learns from these which containers belong to one kernel.
	typeAnnotation    = "io.kubernetes.cri.container-type"
	sandboxAnnotation = "io.kubernetes.cri.sandbox-id"
)

// isGVisor reports whether a runtime class is gVisor's shim. runc's shim could not follow containers that share
// a gVisor kernel, because they are one process to the host.
func (r *Runtime) isGVisor(class string) bool {
	return strings.HasPrefix(r.options.RuntimeClasses[class], "io.containerd.runsc.")
}

// joinPause starts the pause container of a pod that needs one, unless it runs, and returns what makes a container
// join it. It is PID 1 of a shared PID namespace. Under gVisor it holds the kernel, which has the pod's addresses.
func (r *Runtime) joinPause(ctx context.Context, config pod.Config) ([]oci.SpecOpts, error) {
	gVisor := r.isGVisor(config.RuntimeClass)
	if !gVisor && !config.Pause.SharePID {
		return nil, nil
	}
	pid, err := r.ensurePause(ctx, config)
	if err != nil {
		return nil, fmt.Errorf("the pod's pause container: %w", err)
	}
	var options []oci.SpecOpts
	if config.Pause.SharePID {
		options = append(options, join(specs.PIDNamespace, fmt.Sprintf("/proc/%d/ns/pid", pid)))
	}
	if gVisor {
		options = append(options, asPartOf(config.Pause.ID, "container"))
	}
	return options, nil
}

func asPartOf(pauseID, role string) oci.SpecOpts {
	return oci.WithAnnotations(map[string]string{typeAnnotation: role, sandboxAnnotation: pauseID})
}

// ensurePause returns the process of a pod's pause container.
func (r *Runtime) ensurePause(ctx context.Context, config pod.Config) (pid int, err error) {
	record, err := r.record(ctx, config.Pause.ID)
	if errors.Is(err, pod.ErrNotFound) {
		return r.startPause(ctx, config)
	}
	if err != nil {
		return 0, err
	}
	if record.Labels[sandboxLabel] == config.Pause.Sandbox {
		pid, err := r.runningProcess(ctx, record)
		if err != nil || pid != 0 {
			return pid, err
		}
		if r.isGVisor(config.RuntimeClass) { // it has taken the addresses from the network namespace
			return 0, pod.ErrSandboxLost
		}
	}
	if err := r.Remove(ctx, record.ID); err != nil {
		return 0, err
	}
	return r.startPause(ctx, config)
}

// runningProcess returns a container's process, or 0 if it does not run.
func (r *Runtime) runningProcess(ctx context.Context, record containers.Container) (pid int, err error) {
	ctx, cancel := context.WithTimeout(ctx, shortTimeout)
	defer cancel()
	response, err := r.client.TaskService().Get(ctx, &tasks.GetRequest{ContainerID: record.ID})
	if err == nil && response.Process.Status == task.Status_RUNNING {
		return int(response.Process.Pid), nil
	}
	if ignoreNotFound(err) == nil {
		return 0, nil
	}
	switch state, pid := r.kernelState(record); state { // its shim hangs
	case pod.Running:
		return pid, nil
	case pod.Absent:
		return 0, errNoAnswer
	}
	return 0, nil
}

func (r *Runtime) startPause(ctx context.Context, config pod.Config) (pid int, err error) {
	record := containers.Container{ID: config.Pause.ID, Labels: map[string]string{sandboxLabel: config.Pause.Sandbox}}
	record.Runtime, err = r.runtimeOf(config.RuntimeClass, "") // it has no fallback, so crun is not tried
	if err != nil {
		return 0, err
	}
	record.Spec, err = r.pauseSpec(ctx, &record, config)
	if err != nil {
		return 0, err
	}
	if _, err := r.client.ContainerService().Create(ctx, record); err != nil {
		return 0, convertError(err)
	}
	// It needs no image: its root is empty but for the mount points.
	root := []mount.Mount{{Type: "tmpfs", Source: "tmpfs", Options: []string{"size=64k", "mode=755"}}}
	request := &tasks.CreateTaskRequest{ContainerID: record.ID, Rootfs: mount.ToProto(root)}
	if _, err := r.client.TaskService().Create(ctx, request); err != nil {
		return 0, convertError(err)
	}
	started, err := r.client.TaskService().Start(ctx, &tasks.StartRequest{ContainerID: record.ID})
	return int(started.GetPid()), convertError(err)
}

// pauseSpec gives the process nothing that the pod's containers lack, because they may be able to trace it.
func (r *Runtime) pauseSpec(ctx context.Context, record *containers.Container, config pod.Config) (typeurl.Any, error) {
	program, err := os.Executable()
	if err != nil {
		return nil, err
	}
	most, err := r.daemon.privileges()
	if err != nil {
		return nil, err
	}
	options := []oci.SpecOpts{
		oci.WithProcessArgs(pause.Path),
		oci.WithEnv([]string{"GOMAXPROCS=1"}),
		oci.WithUIDGID(pauseUser, pauseUser),
		oci.WithCapabilities(nil),
		oci.WithRootFSReadonly(),
		oci.WithoutMounts("/run", "/dev/shm", "/dev/mqueue", "/sys"),
		withBind(pod.Mount{Source: program, Target: pause.Path, ReadOnly: true}),
		oci.WithCgroup(r.cgroups.name(record.ID)),
		join(specs.NetworkNamespace, config.Namespaces.Network),
		join(specs.IPCNamespace, config.Namespaces.IPC),
		oci.WithHostname(config.Hostname),
	}
	gVisor := r.isGVisor(config.RuntimeClass)
	if gVisor {
		options = append(options, asPartOf(record.ID, "sandbox"))
	}
	spec, err := oci.GenerateSpec(namespaces.WithNamespace(ctx, namespace), r.client, record, options...)
	if err != nil {
		return nil, err
	}
	spec.Version = ociVersion
	spec.Process.Rlimits = nil
	spec.Process.OOMScoreAdj = new(max(pauseOOMScore, most.minOOMScore))
	spec.Linux.Resources.Pids = r.cgroups.pids(r.options.PidsLimit)
	if gVisor { // to the host, all of the pod's processes are this one
		spec.Linux.Sysctl = config.Sysctls
		if err := r.cgroups.limit(spec.Linux.Resources, config.Pause.Resources); err != nil {
			return nil, err
		}
	}
	return typeurl.MarshalAny(spec)
}
