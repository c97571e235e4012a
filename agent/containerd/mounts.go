package containerd

import (
	"cmp"
	"context"
	"path"
	"slices"
	"strings"

	"github.com/containerd/containerd/v2/core/containers"
	"github.com/containerd/containerd/v2/pkg/oci"
	"github.com/moby/sys/mountinfo"
	"github.com/opencontainers/runtime-spec/specs-go"
	corev1 "k8s.io/api/core/v1"

	"berth/agent/pod"
)

func (r *Runtime) mounts(config pod.Config) []oci.SpecOpts {
	options := []oci.SpecOpts{
		oci.WithoutRunMount, // it would hide the image's /run
		withCgroupMount(r.cgroups.unified && isSet(config.Security.Privileged)),
	}
	for _, m := range config.Mounts {
		options = append(options, withBind(m))
	}
	return options
}

func withCgroupMount(inHostNamespace bool) oci.SpecOpts {
	return func(_ context.Context, _ oci.Client, _ *containers.Container, spec *oci.Spec) error {
		options := []string{"nosuid", "noexec", "nodev", "relatime", "ro"}
		if inHostNamespace {
			hosts, err := mountinfo.GetMounts(mountinfo.FSTypeFilter("cgroup2"))
			if err != nil {
				return err
			}
			options = append(options, cgroup2Options(hosts)...)
		}
		spec.Mounts = append(spec.Mounts, specs.Mount{
			Destination: cgroupRoot, Type: "cgroup", Source: "cgroup", Options: options,
		})
		return nil
	}
}

// cgroup2Options returns the options of the host's cgroup2, such as nsdelegate. All its mounts share them, and a new
// mount in the host's cgroup namespace replaces them with its own.
func cgroup2Options(mounts []*mountinfo.Info) []string {
	if len(mounts) == 0 {
		return nil
	}
	return slices.DeleteFunc(strings.Split(mounts[0].VFSOptions, ","), func(option string) bool {
		return option == "rw" || option == "ro" || option == "seclabel"
	})
}

func withBind(m pod.Mount) oci.SpecOpts {
	return func(_ context.Context, _ oci.Client, _ *containers.Container, spec *oci.Spec) error {
		return bind(spec, m)
	}
}

var propagations = map[corev1.MountPropagationMode]string{
	corev1.MountPropagationHostToContainer: "rslave",
	corev1.MountPropagationBidirectional:   "rshared",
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
