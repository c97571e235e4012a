package containerd

import (
	"context"
	"errors"
	"os"
	"path"
	"slices"

	"github.com/containerd/containerd/v2/client"
	"github.com/containerd/containerd/v2/core/containers"
	"github.com/containerd/containerd/v2/pkg/namespaces"
	"github.com/containerd/containerd/v2/pkg/oci"
	"github.com/containerd/typeurl/v2"
	"github.com/opencontainers/runtime-spec/specs-go"

	"berth/agent/pod"
)

const (
	// ociVersion is one that both runc and crun accept. The client's own is too new for some.
	ociVersion = "1.0.2"
	// bestEffortOOMScore makes pods die first. Unset, they would inherit containerd's protection.
	bestEffortOOMScore = 1000
)

// spec makes a container's OCI spec: containerd's default, changed to what a pod gets under Kubernetes.
func (r *Runtime) spec(ctx context.Context, record *containers.Container, image client.Image, config pod.Config) (typeurl.Any, error) {
	options := []oci.SpecOpts{
		oci.WithImageConfigArgs(image, config.Args),
		oci.WithEnv(config.Env),
		withDefaultPath,
		oci.WithNewPrivileges,
		oci.WithoutRunMount, // it would hide the image's /run
		oci.WithCgroup(path.Join("/", r.options.CgroupParent, config.ID)),
		join(specs.NetworkNamespace, config.Namespaces.Network),
		join(specs.IPCNamespace, config.Namespaces.IPC),
		join(specs.UTSNamespace, config.Namespaces.UTS),
		oci.WithMounts([]specs.Mount{{
			Destination: "/sys/fs/cgroup", Type: "cgroup", Source: "cgroup", Options: []string{"nosuid", "noexec", "nodev", "relatime", "ro"},
		}}),
	}
	if _, err := os.Stat("/sys/fs/cgroup/cgroup.controllers"); err == nil { // cgroup v2
		options = append(options, oci.WithLinuxNamespace(specs.LinuxNamespace{Type: specs.CgroupNamespace}))
	}
	if len(config.Command) > 0 {
		options = append(options, oci.WithProcessArgs(slices.Concat(config.Command, config.Args)...))
	}
	if config.WorkingDir != "" {
		options = append(options, oci.WithProcessCwd(path.Join("/", config.WorkingDir)))
	}
	for _, m := range config.Mounts {
		access := "rw"
		if m.ReadOnly {
			access = "ro"
		}
		options = append(options, oci.WithoutMounts(m.Target), oci.WithMounts([]specs.Mount{{
			Destination: m.Target, Type: "bind", Source: m.Source, Options: []string{"rbind", "rprivate", access},
		}}))
	}

	spec, err := oci.GenerateSpec(namespaces.WithNamespace(ctx, namespace), r.client, record, options...)
	if err != nil {
		return nil, err
	}
	if len(spec.Process.Args) == 0 {
		return nil, errors.New("no command specified: the image has none, and the container gives none")
	}
	spec.Version = ociVersion
	spec.Process.Rlimits = nil // the default allows just 1,024 open files
	spec.Process.OOMScoreAdj = new(bestEffortOOMScore)
	return typeurl.MarshalAny(spec)
}

// withDefaultPath gives a PATH to an image that sets other variables but not that one.
func withDefaultPath(ctx context.Context, c oci.Client, record *containers.Container, spec *oci.Spec) error {
	given := spec.Process.Env
	spec.Process.Env = nil
	return oci.Compose(oci.WithDefaultPathEnv, oci.WithEnv(given))(ctx, c, record, spec)
}

func join(kind specs.LinuxNamespaceType, path string) oci.SpecOpts {
	if path == "" {
		return oci.WithHostNamespace(kind)
	}
	return oci.WithLinuxNamespace(specs.LinuxNamespace{Type: kind, Path: path})
}
