package containerd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/containerd/containerd/v2/core/containers"
	"github.com/containerd/containerd/v2/core/mount"
	"github.com/containerd/containerd/v2/pkg/namespaces"
	"github.com/containerd/containerd/v2/pkg/oci"
	continuity "github.com/containerd/continuity/fs"
	"github.com/containerd/typeurl/v2"
	imagespec "github.com/opencontainers/image-spec/specs-go/v1"
	"github.com/opencontainers/runtime-spec/specs-go"
	corev1 "k8s.io/api/core/v1"

	"berth/agent/pod"
)

// ociVersion is one that both runc and crun accept. The client's own is too new for some.
const ociVersion = "1.0.2"

// spec makes a container's OCI spec: containerd's default, changed to what a pod gets under Kubernetes.
func (r *Runtime) spec(
	ctx context.Context, record *containers.Container, image contents, rootfs []mount.Mount, config pod.Config,
) (_ typeurl.Any, err error) {
	var writable []specs.Mount
	if folders := image.writableFolders(config); len(folders) > 0 {
		writable, err = imageVolumes(ctx, rootfs, folders)
		if err != nil {
			return nil, fmt.Errorf("preparing the image's volumes: %w", err)
		}
	}
	most, err := r.daemon.privileges()
	if err != nil {
		return nil, fmt.Errorf("reading containerd's privileges: %w", err)
	}
	options := slices.Concat(
		process(image.config, config), r.isolation(config), mounts(config.Mounts), r.security(image, config, most))
	spec, err := oci.GenerateSpec(namespaces.WithNamespace(ctx, namespace), r.client, record, options...)
	if err != nil {
		return nil, err
	}
	if len(spec.Process.Args) == 0 {
		return nil, errors.New("no command specified: the image has none, and the container gives none")
	}
	spec.Version = ociVersion
	spec.Process.Rlimits = nil // the default allows just 1,024 open files
	// Unset, the score would be containerd's, which protects it.
	spec.Process.OOMScoreAdj = new(max(config.OOMScore, most.minOOMScore))
	spec.Mounts = append(writable, spec.Mounts...)
	spec.Linux.Sysctl = config.Sysctls
	if err := r.cgroups.limit(spec.Linux.Resources, config.Resources); err != nil {
		return nil, err
	}
	spec.Linux.Resources.Pids = r.cgroups.pids(r.options.PidsLimit)
	return typeurl.MarshalAny(spec)
}

func process(image imagespec.ImageConfig, config pod.Config) []oci.SpecOpts {
	command, args := config.Command, config.Args
	if len(command) == 0 {
		command = image.Entrypoint
		if len(args) == 0 {
			args = image.Cmd
		}
	}
	options := []oci.SpecOpts{
		oci.WithProcessArgs(slices.Concat(command, args)...),
		oci.WithProcessCwd(path.Join("/", cmp.Or(config.WorkingDir, image.WorkingDir))),
		oci.WithDefaultPathEnv,
	}
	if config.TTY {
		options = append(options, oci.WithTTY)
	}
	return append(options, oci.WithEnv(image.Env), oci.WithEnv(config.Env))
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

func join(kind specs.LinuxNamespaceType, path string) oci.SpecOpts {
	if path == "" {
		return oci.WithHostNamespace(kind)
	}
	return oci.WithLinuxNamespace(specs.LinuxNamespace{Type: kind, Path: path})
}

// imageVolumes keeps some folders of a read-only root writable, by binding each onto itself before runc locks the root.
// Their symlinks are resolved here and within the image: runc would follow them on the host.
func imageVolumes(ctx context.Context, rootfs []mount.Mount, folders []string) (binds []specs.Mount, err error) {
	err = mount.WithTempMount(ctx, rootfs, func(root string) error {
		for _, folder := range folders {
			resolved, err := continuity.RootPath(root, folder)
			if err != nil {
				return err
			}
			if _, err := os.Lstat(resolved); err != nil {
				if err := os.MkdirAll(resolved, 0o755); err != nil {
					return err
				}
			}
			if within := strings.TrimPrefix(resolved, root); within != "" {
				binds = append(binds, specs.Mount{
					Destination: within, Type: "bind", Source: "rootfs" + within, Options: []string{"bind", "rw"},
				})
			}
		}
		return nil
	})
	return binds, err
}

var propagations = map[corev1.MountPropagationMode]string{
	corev1.MountPropagationHostToContainer: "rslave",
	corev1.MountPropagationBidirectional:   "rshared",
}

func mounts(all []pod.Mount) []oci.SpecOpts {
	options := []oci.SpecOpts{
		oci.WithoutRunMount, // it would hide the image's /run
		oci.WithMounts([]specs.Mount{{
			Destination: cgroupRoot,
			Type:        "cgroup",
			Source:      "cgroup",
			Options:     []string{"nosuid", "noexec", "nodev", "relatime", "ro"},
		}}),
	}
	for _, m := range all {
		options = append(options, func(_ context.Context, _ oci.Client, _ *containers.Container, spec *oci.Spec) error {
			return bind(spec, m)
		})
	}
	return options
}

func bind(spec *oci.Spec, m pod.Mount) error {
	access, propagation := "rw", propagations[m.Propagation]
	if m.ReadOnly {
		access = "ro"
	}
	if propagation != "" && spec.Linux.RootfsPropagation != "rshared" { // rshared wins
		spec.Linux.RootfsPropagation = propagation
	}
	spec.Mounts = slices.DeleteFunc(spec.Mounts, func(given specs.Mount) bool {
		// The host's /dev brings its own pts and mqueue.
		inHostDev := m.Target == "/dev" && path.Dir(given.Destination) == "/dev" && given.Type != "bind"
		return given.Destination == m.Target || inHostDev
	})
	spec.Mounts = append(spec.Mounts, specs.Mount{
		Destination: m.Target,
		Type:        "bind",
		Source:      m.Source,
		Options:     []string{"rbind", cmp.Or(propagation, "rprivate"), access},
	})
	if m.Device {
		return allowDevice(spec, m)
	}
	return nil
}
