package containerd

import (
	"errors"
	"slices"

	"github.com/containerd/containerd/v2/contrib/apparmor"
	hostapparmor "github.com/containerd/containerd/v2/pkg/apparmor"
	"github.com/containerd/containerd/v2/pkg/cap"
	"github.com/containerd/containerd/v2/pkg/oci"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"
)

// defaultAppArmorProfile is the name under which berth loads containerd's default profile.
const defaultAppArmorProfile = "berth-default"

// hasAppArmor reports whether the host has AppArmor, and the agent may load profiles into it.
func hasAppArmor() bool {
	own, _ := cap.Current()
	return hostapparmor.HostSupports() && slices.Contains(own, "CAP_MAC_ADMIN")
}

// appArmorProfile returns the name of a container's profile, or "" if it is unconfined.
func appArmorProfile(s corev1.SecurityContext) (string, error) {
	switch wanted := ptr.Deref(s.AppArmorProfile, corev1.AppArmorProfile{}); {
	case wanted.Type == corev1.AppArmorProfileTypeLocalhost && ptr.Deref(wanted.LocalhostProfile, "") == "":
		return "", errors.New("an appArmorProfile of the type Localhost needs a localhostProfile")
	case wanted.Type == corev1.AppArmorProfileTypeLocalhost:
		return *wanted.LocalhostProfile, nil
	case wanted.Type == corev1.AppArmorProfileTypeUnconfined, isSet(s.Privileged):
		return "", nil
	}
	return defaultAppArmorProfile, nil
}

// confine gives a container its AppArmor profile, and loads the default one if the kernel does not have it.
func confine(spec *oci.Spec, s corev1.SecurityContext) (err error) {
	spec.Process.ApparmorProfile, err = appArmorProfile(s)
	if spec.Process.ApparmorProfile == defaultAppArmorProfile {
		return apparmor.LoadDefaultProfile(defaultAppArmorProfile)
	}
	return err
}
