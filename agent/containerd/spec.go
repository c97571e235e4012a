package containerd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/containerd/containerd/v2/core/containers"
	"github.com/containerd/containerd/v2/core/mount"
	"github.com/containerd/containerd/v2/pkg/namespaces"
	"github.com/containerd/containerd/v2/pkg/oci"
	"github.com/containerd/typeurl/v2"
	"github.com/opencontainers/runtime-spec/specs-go"

	"berth/agent/pod"
)

// ociVersion is one that both runc and crun accept. The client's own is too new for some.
const ociVersion = "1.0.2"

// spec makes a container's OCI spec: containerd's default, changed to what a pod gets under Kubernetes.
// It also makes what the spec refers to: the image's volumes, and the pod's pause container.
func (r *Runtime) spec(
	ctx context.Context, record *containers.Container, image contents, rootfs []mount.Mount, config pod.Config,
) (_ typeurl.Any, err error) {
	volumes, err := copyVolumes(ctx, rootfs, image.volumes(config), r.volumeDir(config.ID))
	if err != nil {
		return nil, fmt.Errorf("preparing the image's volumes: %w", err)
	}
	most, err := r.daemon.privileges()
	if err != nil {
		return nil, fmt.Errorf("reading containerd's privileges: %w", err)
	}
	pause, err := r.joinPause(ctx, config)
	if err != nil {
		return nil, err
	}
	target, err := r.joinTarget(ctx, config.PIDTarget)
	if err != nil {
		return nil, fmt.Errorf("the target container: %w", err)
	}
	options := slices.Concat(process(image.config, config), r.isolation(config), pause, target,
		r.mounts(config), r.security(image, config, most))
	if record.Runtime.Name == runtimeName && config.ShareShim {
		shim, err := r.joinShim(ctx, config.ID)
		if err != nil {
			return nil, err
		}
		options = append(options, shim)
	}
	spec, err := oci.GenerateSpec(namespaces.WithNamespace(ctx, namespace), r.client, record, options...)
	if err != nil {
		return nil, err
	}
	if len(spec.Process.Args) == 0 {
		return nil, errors.New("no command specified: the image has none, and the container gives none")
	}
	if r.appArmor && !r.isGVisor(config.RuntimeClass) {
		if err := confine(spec, config.Security); err != nil {
			return nil, err
		}
	}
	spec.Version = ociVersion
	spec.Process.Rlimits = nil // the default allows just 1,024 open files
	// Unset, the score would be containerd's, which protects it.
	spec.Process.OOMScoreAdj = new(max(config.OOMScore, most.minOOMScore))
	spec.Mounts = append(volumes, spec.Mounts...) // first, so that not even a symlink lets one hide another mount
	spec.Linux.Sysctl = config.Sysctls
	if err := r.cgroups.limit(spec.Linux.Resources, config.Resources); err != nil {
		return nil, err
	}
	spec.Linux.Resources.Pids = r.cgroups.pids(r.options.PidsLimit)
	if ociRuntimeIn(*record) != "" {
		if err := addRuncDefaults(spec); err != nil {
			return nil, err
		}
	}
	return typeurl.MarshalAny(spec)
}

func (r *Runtime) isolation(config pod.Config) []oci.SpecOpts {
	options := []oci.SpecOpts{
		oci.WithCgroup(r.cgroups.name(config.ID)),
		join(specs.NetworkNamespace, config.Namespaces.Network),
		join(specs.IPCNamespace, config.Namespaces.IPC),
	}
	if name := config.Namespaces.Hostname; name != "" {
		options = append(options, oci.WithHostname(name))
	} else {
		options = append(options, join(specs.UTSNamespace, config.Namespaces.UTS))
	}
	if config.HostPID {
		options = append(options, oci.WithHostNamespace(specs.PIDNamespace))
	}
	if r.cgroups.unified && !isSet(config.Security.Privileged) {
		options = append(options, oci.WithLinuxNamespace(specs.LinuxNamespace{Type: specs.CgroupNamespace}))
	}
	return options
}

// joinTarget returns what makes a container see the processes of another. id may be empty.
func (r *Runtime) joinTarget(ctx context.Context, id string) ([]oci.SpecOpts, error) {
	if id == "" {
		return nil, nil
	}
	record, err := r.record(ctx, id)
	if err != nil {
		return nil, err
	}
	pid, err := r.runningProcess(ctx, record)
	if pid == 0 {
		return nil, cmp.Or(err, errors.New("it is not running"))
	}
	return []oci.SpecOpts{join(specs.PIDNamespace, fmt.Sprintf("/proc/%d/ns/pid", pid))}, nil
}

func join(kind specs.LinuxNamespaceType, path string) oci.SpecOpts {
	if path == "" {
		return oci.WithHostNamespace(kind)
	}
	return oci.WithLinuxNamespace(specs.LinuxNamespace{Type: kind, Path: path})
}
