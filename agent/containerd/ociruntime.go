package containerd

import (
	"cmp"
	"context"
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"

	runc "github.com/containerd/containerd/api/types/runc/options"
	"github.com/containerd/containerd/v2/core/containers"
	"github.com/containerd/typeurl/v2"

	"berth/agent/pod"
)

// AutoOCIRuntime is the Options.OCIRuntime that stands for crun where that is installed and works, and else for runc.
const AutoOCIRuntime = "auto"

// findCrun returns crun's path, or "" if there is none that suits the host. Under systemd with cgroup v1, crun 1.8 has
// been seen to leave a container outside its cgroups, and to report no error.
func findCrun(host cgroups) string {
	if host.systemd && !host.unified {
		return ""
	}
	path, err := exec.LookPath("crun")
	if err != nil {
		return ""
	}
	return path
}

// crunToTry returns the crun that a container is tried with before runc, or "" if it gets no such try.
func (r *Runtime) crunToTry(config pod.Config) string {
	if r.options.OCIRuntime != AutoOCIRuntime || config.RuntimeClass != "" || config.Fallback || r.crunFailed.Load() {
		return ""
	}
	return findCrun(r.cgroups)
}

// runtimeOf returns the runtime of a class, which may be empty. crun is from crunToTry.
func (r *Runtime) runtimeOf(class, crun string) (containers.RuntimeInfo, error) {
	program, known := r.options.RuntimeClasses[class]
	switch {
	case class != "" && !known:
		return containers.RuntimeInfo{}, fmt.Errorf(
			"RuntimeClass %q not found; start the agent with --runtime-class %[1]s=RUNTIME", class)
	case program == runtimeName:
		program = ""
	case strings.HasPrefix(program, "io.containerd."):
		return containers.RuntimeInfo{Name: program}, nil
	}
	nodeDefault := r.options.OCIRuntime
	if nodeDefault == AutoOCIRuntime {
		nodeDefault = crun
	}
	options := &runc.Options{BinaryName: cmp.Or(program, nodeDefault), SystemdCgroup: r.cgroups.systemd}
	encoded, err := typeurl.MarshalAny(options)
	return containers.RuntimeInfo{Name: runtimeName, Options: encoded}, err
}

// lacksOCIRuntime reports whether the program that made a container has been uninstalled since. Its shim can then
// neither signal nor delete it.
func (r *Runtime) lacksOCIRuntime(ctx context.Context, id string) bool {
	record, err := r.record(ctx, id)
	program := ociRuntimeIn(record)
	return err == nil && filepath.IsAbs(program) && !exists(program)
}

// ociRuntimeIn returns the program that a container's record names in place of runc, if any.
func ociRuntimeIn(record containers.Container) string {
	var options runc.Options
	if record.Runtime.Options == nil || typeurl.UnmarshalTo(record.Runtime.Options, &options) != nil {
		return ""
	}
	return options.BinaryName
}
