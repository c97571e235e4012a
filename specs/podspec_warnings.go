package specs

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"
)

// singleHostWarnings warns of valid settings that behave differently on one host than in a cluster.
func singleHostWarnings(obj Object) (warnings []string) {
	spec, _, ok := PodSpecOf(obj)
	if !ok {
		return nil
	}
	warnings = slices.Concat(optInWarnings(obj), hostIPWarnings(spec), rollOnConfigWarnings(obj), appArmorWarnings(spec))
	warnings = append(warnings, dnsWarnings(obj.GetNamespace(), spec)...)
	strategy := KindOf(obj).rules.strategy(obj)
	const because = "a rollout starts a new pod beside an old one, "
	if remedy := strategy.surgeRemedy; remedy != "" && (spec.HostNetwork || len(HostPorts(spec)) > 0) {
		warnings = append(warnings,
			because+"which still holds the host's port, so the new one may never get ready; "+remedy)
	}
	if remedy := strategy.overlapRemedy; remedy != "" && slices.ContainsFunc(spec.Volumes, func(v corev1.Volume) bool {
		return v.PersistentVolumeClaim != nil && !v.PersistentVolumeClaim.ReadOnly
	}) {
		warnings = append(warnings, because+"so both write to the folder of one claim; if they must not, "+remedy)
	}
	if PodCountsOf(obj).Desired > 1 && len(HostPorts(spec)) > 0 {
		warnings = append(warnings,
			"only one of its pods can have the host's port; put a Service in front of them instead")
	}
	return warnings
}

func appArmorWarnings(spec *corev1.PodSpec) []string {
	profiles := []*corev1.AppArmorProfile{ptr.Deref(spec.SecurityContext, corev1.PodSecurityContext{}).AppArmorProfile}
	for c := range AllContainers(spec) {
		profiles = append(profiles, ptr.Deref(c.SecurityContext, corev1.SecurityContext{}).AppArmorProfile)
	}
	isLocal := func(p *corev1.AppArmorProfile) bool { return p != nil && p.LocalhostProfile != nil }
	if !slices.ContainsFunc(profiles, isLocal) {
		return nil
	}
	return []string{"if the host has no AppArmor, the pod runs without the profile that it names"}
}
