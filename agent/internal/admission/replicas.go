package admission

import (
	"maps"
	"reflect"

	corev1 "k8s.io/api/core/v1"

	"berth/specs"
)

// checked is the last new object of a plan to have been validated. A plan may create hundreds of pods from one
// template, and validating each in full would take several times as long as the rest of the pass.
type checked struct {
	planned, admitted specs.Object
	size              int
}

// replicate returns the object to store for a pod that differs from the checked one at most in its name and in the
// values of its labels, if those are valid.
func (c checked) replicate(planned specs.Object) (admitted specs.Object, size int, ok bool) {
	first, firstIsPod := c.planned.(*corev1.Pod)
	pod, isPod := planned.(*corev1.Pod)
	if !firstIsPod || !isPod {
		return nil, 0, false
	}
	rest := *pod
	rest.Name, rest.Labels = first.Name, first.Labels
	sameKeys := maps.EqualFunc(pod.Labels, first.Labels, func(_, _ string) bool { return true })
	if !sameKeys || !reflect.DeepEqual(&rest, first) {
		return nil, 0, false
	}
	admitted = specs.Copy(c.admitted)
	admitted.SetName(pod.Name)
	admitted.SetLabels(pod.Labels)
	identical := pod.Name == first.Name && maps.Equal(pod.Labels, first.Labels)
	return admitted, c.size, identical || len(specs.ValidateMetadata(admitted)) == 0
}
