package specs

import (
	"fmt"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"berth/specs/kruise"
)

const (
	// RollOnConfigAnnotation with the value "true" has a workload roll out when a ConfigMap or Secret of its template changes.
	RollOnConfigAnnotation = "berth/roll-on-config-change"
	// ConfigHashAnnotation is what the agent then changes in the template.
	ConfigHashAnnotation = "berth/config-hash"
)

// RollsOnConfig reports whether a workload, or its template, asks for RollOnConfigAnnotation.
func RollsOnConfig(obj Object) bool {
	w, ok := WorkloadOf(obj)
	return obj.GetAnnotations()[RollOnConfigAnnotation] == "true" || ok && w.Template.Annotations[RollOnConfigAnnotation] == "true"
}

// traps warns of what is valid, but on one host does not do what it does in a cluster.
func traps(obj Object) (warnings []string) {
	spec, _, ok := PodSpecOf(obj)
	if !ok {
		return nil
	}
	warnings = append(unattendedWarnings(obj), hostIPWarnings(spec)...)
	if value, given := obj.GetAnnotations()[RollOnConfigAnnotation]; given && value != "true" && value != "false" {
		warnings = append(warnings, fmt.Sprintf(`the annotation %s has no effect: it is %q, not "true"`, RollOnConfigAnnotation, value))
	} else if kind := KindOf(obj); RollsOnConfig(obj) && kind != Deployments && kind != CloneSets {
		warnings = append(warnings, "the annotation "+RollOnConfigAnnotation+" has no effect: only Deployments and CloneSets roll out")
	}
	const because = "a rollout starts a new pod beside an old one, "
	if remedy := surgeRemedy(obj); remedy != "" && (spec.HostNetwork || len(HostPorts(spec)) > 0) {
		warnings = append(warnings, because+"which still holds the host's port, so the new one may never get ready; "+remedy)
	}
	if remedy := overlapRemedy(obj); remedy != "" && slices.ContainsFunc(spec.Volumes, func(v corev1.Volume) bool {
		return v.PersistentVolumeClaim != nil && !v.PersistentVolumeClaim.ReadOnly
	}) {
		warnings = append(warnings, because+"so both write to the folder of one claim; if they must not, "+remedy)
	}
	if w, ok := WorkloadOf(obj); ok && *w.Replicas > 1 && len(HostPorts(spec)) > 0 {
		warnings = append(warnings, "only one of its pods can have the host's port; put a Service in front of them instead")
	}
	limitsDisk := slices.ContainsFunc(spec.Volumes, func(v corev1.Volume) bool {
		return v.EmptyDir != nil && v.EmptyDir.SizeLimit != nil && v.EmptyDir.Medium != corev1.StorageMediumMemory
	})
	for c := range AllContainers(spec) {
		limitsDisk = limitsDisk || !c.Resources.Limits.StorageEphemeral().IsZero()
	}
	if limitsDisk {
		warnings = append(warnings, "limits on disk space (ephemeral-storage, an emptyDir's sizeLimit) are not enforced: no pod is evicted")
	}
	return warnings
}

// HostPorts lists the ports that a pod publishes on the host.
func HostPorts(spec *corev1.PodSpec) (ports []corev1.ContainerPort) {
	for c := range AllContainers(spec) {
		for _, port := range c.Ports {
			if port.HostPort != 0 {
				ports = append(ports, port)
			}
		}
	}
	return ports
}

// surgeRemedy says how to keep a workload from running extra pods during a rollout, if it does.
func surgeRemedy(obj Object) string {
	surges := func(surge *intstr.IntOrString) bool { return strings.TrimLeft(surge.String(), "0%") != "" }
	switch obj := obj.(type) {
	case *appsv1.Deployment:
		if rolling := obj.Spec.Strategy.RollingUpdate; obj.Spec.Strategy.Type == appsv1.RollingUpdateDeploymentStrategyType && surges(rolling.MaxSurge) {
			return "use the strategy Recreate, or a maxSurge of 0"
		}
	case *kruise.CloneSet:
		if _, pace := obj.Rolling(); pace != nil && surges(pace.MaxSurge) {
			return "use a maxSurge of 0"
		}
	}
	return ""
}

// overlapRemedy says how to keep a workload's old and new pods from running at once, if they may.
// A maxSurge of 0 does not do that: a pod that is stopping counts for nothing.
func overlapRemedy(obj Object) string {
	switch obj := obj.(type) {
	case *appsv1.Deployment:
		if obj.Spec.Strategy.Type == appsv1.RollingUpdateDeploymentStrategyType {
			return "use the strategy Recreate"
		}
	case *kruise.CloneSet:
		if policy, _ := obj.Rolling(); policy != kruise.InPlaceOnly {
			return "use the policy InPlaceOnly, or a claim of the mode ReadWriteOncePod"
		}
	}
	return ""
}
