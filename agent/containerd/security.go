package containerd

import (
	"cmp"
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/containerd/containerd/v2/contrib/seccomp"
	"github.com/containerd/containerd/v2/core/containers"
	"github.com/containerd/containerd/v2/pkg/cap"
	"github.com/containerd/containerd/v2/pkg/oci"
	"github.com/opencontainers/runtime-spec/specs-go"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"berth/agent/pod"
)

func isSet(flag *bool) bool { return ptr.Deref(flag, false) }

func (r *Runtime) security(image contents, config pod.Config, most privileges) []oci.SpecOpts {
	s := config.Security
	options := []oci.SpecOpts{image.withUser(image.accountOf(config)), withGroups(config.Groups), oci.WithNewPrivileges}
	if !ptr.Deref(s.AllowPrivilegeEscalation, true) {
		options = append(options, oci.WithNoNewPrivileges)
	}
	if isSet(s.ReadOnlyRootFilesystem) {
		options = append(options, oci.WithRootFSReadonly())
	}
	if isSet(s.Privileged) {
		return append(options,
			oci.WithPrivileged, oci.WithCapabilities(most.capabilities), oci.WithAllDevicesAllowed, oci.WithHostDevices)
	}
	options = append(options, capabilities(ptr.Deref(s.Capabilities, corev1.Capabilities{}), most)...)
	// The seccomp profile comes last, because the default one depends on the capabilities.
	switch profile := ptr.Deref(s.SeccompProfile, corev1.SeccompProfile{}); profile.Type {
	case corev1.SeccompProfileTypeRuntimeDefault:
		options = append(options, seccomp.WithDefaultProfile())
	case corev1.SeccompProfileTypeLocalhost:
		options = append(options, seccomp.WithProfile(filepath.Join(r.options.SeccompDir, *profile.LocalhostProfile)))
	}
	return options
}

// userOf returns USER or USER:GROUP. As under the kubelet, a group in the image's USER does not count: without
// runAsGroup, the group is the user's in the image's /etc/passwd, or else 0.
func userOf(imageUser string, s corev1.SecurityContext) string {
	user, _, _ := strings.Cut(imageUser, ":")
	user = cmp.Or(user, "0")
	if s.RunAsUser != nil {
		user = fmt.Sprint(*s.RunAsUser)
	}
	if s.RunAsGroup != nil {
		return fmt.Sprint(user, ":", *s.RunAsGroup)
	}
	return user
}

func withGroups(groups []int64) oci.SpecOpts {
	return func(_ context.Context, _ oci.Client, _ *containers.Container, spec *oci.Spec) error {
		user := &spec.Process.User
		for _, group := range groups {
			if !slices.Contains(user.AdditionalGids, uint32(group)) {
				user.AdditionalGids = append(user.AdditionalGids, uint32(group))
			}
		}
		return nil
	}
}

// capabilities applies ALL first, so that "drop: [ALL]" and "add: [X]" leaves X. An unknown name
// is skipped, as runc does.
func capabilities(wanted corev1.Capabilities, most privileges) (options []oci.SpecOpts) {
	names := func(given []corev1.Capability) (known []string, all bool) {
		for _, name := range given {
			full := "CAP_" + strings.TrimPrefix(strings.ToUpper(string(name)), "CAP_")
			all = all || full == "CAP_ALL"
			if slices.Contains(cap.Known(), full) {
				known = append(known, full)
			}
		}
		return known, all
	}
	add, addAll := names(wanted.Add)
	drop, dropAll := names(wanted.Drop)
	if dropAll {
		options = append(options, oci.WithCapabilities([]string{}))
	} else if addAll {
		options = append(options, oci.WithCapabilities(most.capabilities))
	}
	return append(options, oci.WithAddedCapabilities(add), oci.WithDroppedCapabilities(drop))
}

// allowDevice lets a container open a device that is mounted into it. Kubernetes leaves that to device plugins,
// which berth does not have.
func allowDevice(spec *oci.Spec, m pod.Mount) error {
	path, err := filepath.EvalSymlinks(m.Source) // such as /dev/serial/by-id/...
	if err != nil {
		return err
	}
	device, err := oci.DeviceFromPath(path)
	if err != nil {
		return err
	}
	access := "rw"
	if m.ReadOnly {
		access = "r"
	}
	spec.Linux.Resources.Devices = append(spec.Linux.Resources.Devices, specs.LinuxDeviceCgroup{
		Allow: true, Type: device.Type, Major: &device.Major, Minor: &device.Minor, Access: access,
	})
	return nil
}
