package specs

import (
	"math"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"
)

// A pod may set only namespaced sysctls. All others would change the host.
var (
	networkSysctl = lazyRegexp(`^net([./][a-z0-9]([-_a-z0-9]*[a-z0-9])?)+$`)
	ipcSysctl     = lazyRegexp(
		`^(kernel[./](shm(all|max|mni|_rmid_forced)|msg(max|mnb|mni)|sem)|fs[./]mqueue[./][_a-z]+)$`)
)

func isPrivileged(c *corev1.Container) bool {
	return c.SecurityContext != nil && ptr.Deref(c.SecurityContext.Privileged, false)
}

func (c *checks) id(path *field.Path, id *int64) {
	if id != nil && (*id < 0 || *id > math.MaxInt32) {
		c.add(field.Invalid(path, *id, "must be from 0 to 2147483647"))
	}
}

func (c *checks) podSecurity(path *field.Path, spec *corev1.PodSpec) {
	s := spec.SecurityContext
	c.id(path.Child("runAsUser"), s.RunAsUser)
	c.id(path.Child("runAsGroup"), s.RunAsGroup)
	c.id(path.Child("fsGroup"), s.FSGroup)
	for i, group := range s.SupplementalGroups {
		c.id(path.Child("supplementalGroups").Index(i), &group)
	}
	if s.FSGroupChangePolicy != nil {
		oneOf(c, path.Child("fsGroupChangePolicy"), *s.FSGroupChangePolicy,
			corev1.FSGroupChangeAlways, corev1.FSGroupChangeOnRootMismatch)
	}
	if s.SupplementalGroupsPolicy != nil {
		oneOf(c, path.Child("supplementalGroupsPolicy"), *s.SupplementalGroupsPolicy,
			corev1.SupplementalGroupsPolicyMerge, corev1.SupplementalGroupsPolicyStrict)
	}
	c.seccomp(path.Child("seccompProfile"), s.SeccompProfile)
	c.appArmor(path.Child("appArmorProfile"), s.AppArmorProfile)
	names := sets.New[string]()
	for i, sysctl := range s.Sysctls {
		path := path.Child("sysctls").Index(i).Child("name")
		c.unique(path, sysctl.Name, names)
		ownNetwork := networkSysctl().MatchString(sysctl.Name) && !spec.HostNetwork
		ownIPC := ipcSysctl().MatchString(sysctl.Name) && !spec.HostIPC
		if !ownNetwork && !ownIPC {
			c.add(field.Invalid(path, sysctl.Name,
				"must belong to a network or IPC namespace of the pod's own; set any other on the host"))
		}
	}
}

func (c *checks) containerSecurity(path *field.Path, container *corev1.Container) {
	s := container.SecurityContext
	if s == nil {
		return
	}
	c.id(path.Child("runAsUser"), s.RunAsUser)
	c.id(path.Child("runAsGroup"), s.RunAsGroup)
	c.seccomp(path.Child("seccompProfile"), s.SeccompProfile)
	c.appArmor(path.Child("appArmorProfile"), s.AppArmorProfile)
	if isPrivileged(container) && !ptr.Deref(s.AllowPrivilegeEscalation, true) {
		c.add(field.Forbidden(path.Child("allowPrivilegeEscalation"), "cannot be false in a privileged container"))
	}
}

func (c *checks) seccomp(path *field.Path, profile *corev1.SeccompProfile) {
	if profile == nil {
		return
	}
	oneOf(c, path.Child("type"), profile.Type,
		corev1.SeccompProfileTypeRuntimeDefault,
		corev1.SeccompProfileTypeLocalhost,
		corev1.SeccompProfileTypeUnconfined)
	if profile.Type == corev1.SeccompProfileTypeLocalhost {
		c.matches(path.Child("localhostProfile"), ptr.Deref(profile.LocalhostProfile, ""), IsInnerPath)
	} else if profile.LocalhostProfile != nil {
		c.add(field.Forbidden(path.Child("localhostProfile"), "goes only with the type Localhost"))
	}
}

func (c *checks) appArmor(path *field.Path, profile *corev1.AppArmorProfile) {
	if profile == nil {
		return
	}
	oneOf(c, path.Child("type"), profile.Type,
		corev1.AppArmorProfileTypeRuntimeDefault,
		corev1.AppArmorProfileTypeLocalhost,
		corev1.AppArmorProfileTypeUnconfined)
	switch isLocal := profile.Type == corev1.AppArmorProfileTypeLocalhost; {
	case isLocal && ptr.Deref(profile.LocalhostProfile, "") == "":
		c.add(field.Required(path.Child("localhostProfile"), "the name of a profile that the host has loaded"))
	case !isLocal && profile.LocalhostProfile != nil:
		c.add(field.Forbidden(path.Child("localhostProfile"), "goes only with the type Localhost"))
	}
}
