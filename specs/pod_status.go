package specs

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// Labels that berth puts on every container, beside those of its pod.
const (
	NamespaceLabel = "berth/namespace"
	PodLabel       = "berth/pod"
	ContainerLabel = "berth/container"
)

// IsReservedLabel reports whether a key means something on a container, to
// berth or to containerd, and so cannot be a pod's label.
func IsReservedLabel(key string) bool {
	return key == NamespaceLabel || key == PodLabel || key == ContainerLabel || strings.HasPrefix(key, "containerd.io/")
}

// IsTerminal reports whether all of a pod's containers have exited for good.
func IsTerminal(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
}

// IsReady reports whether a pod's Ready condition is true.
func IsReady(pod *corev1.Pod) bool {
	return PodCondition(pod, corev1.PodReady).Status == corev1.ConditionTrue
}

// PodCondition returns a pod's condition of a type, which is empty if there is none.
func PodCondition(pod *corev1.Pod, kind corev1.PodConditionType) corev1.PodCondition {
	hasType := func(c corev1.PodCondition) bool { return c.Type == kind }
	if i := slices.IndexFunc(pod.Status.Conditions, hasType); i >= 0 {
		return pod.Status.Conditions[i]
	}
	return corev1.PodCondition{}
}

// IsTokenVolume reports whether a volume is the API token that a cluster adds
// to each pod. It comes along in "kubectl get pod -o yaml" and is not mounted here.
func IsTokenVolume(volume corev1.Volume) bool {
	return volume.Projected != nil && strings.HasPrefix(volume.Name, "kube-api-access-")
}

// AllStatuses returns the statuses of a pod's init containers and then of its regular ones.
func AllStatuses(pod *corev1.Pod) []corev1.ContainerStatus {
	return slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses)
}
