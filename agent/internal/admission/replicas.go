package admission

import (
	"maps"
	"reflect"

	corev1 "k8s.io/api/core/v1"

	"berth/specs"
)

// validPod is the last pod of a plan that passed validation and lacked no default. A plan may create hundreds of pods
// from one template, and validating each in full would take several times as long as the rest of the pass.
type validPod struct {
	pod  *corev1.Pod
	size int
}

// covers reports whether an object is a valid replica of the pod: it may differ in its name and its labels' values.
func (v validPod) covers(obj specs.Object) bool {
	pod, isPod := obj.(*corev1.Pod)
	if v.pod == nil || !isPod {
		return false
	}
	rest := *pod
	rest.Name, rest.Labels = v.pod.Name, v.pod.Labels
	sameKeys := maps.EqualFunc(pod.Labels, v.pod.Labels, func(_, _ string) bool { return true })
	if !sameKeys || !reflect.DeepEqual(&rest, v.pod) {
		return false
	}
	identical := pod.Name == v.pod.Name && maps.Equal(pod.Labels, v.pod.Labels)
	return identical || len(specs.ValidateMetadata(pod)) == 0
}
