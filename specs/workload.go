package specs

import (
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"berth/specs/kruise"
)

// Annotations that Kubernetes' tools read and write.
const (
	RestartedAtAnnotation = "kubectl.kubernetes.io/restartedAt"
	RevisionAnnotation    = "deployment.kubernetes.io/revision"
	LastAppliedAnnotation = corev1.LastAppliedConfigAnnotation
)

// Workload is what all kinds that keep a number of pods have in common. Its
// pointers lead into the object, so writing through them changes the object.
type Workload struct {
	Replicas        *int32
	Selector        *metav1.LabelSelector
	Template        *corev1.PodTemplateSpec
	MinReadySeconds int32
	Current         int32 // status.replicas
	Paused          *bool // nil for one that cannot be paused
}

// WorkloadOf returns the workload view of an object, if its kind has one.
func WorkloadOf(obj Object) (Workload, bool) {
	w := KindOf(obj).rules.workload(obj)
	return w, w.Template != nil
}

// LabelSelector compiles the selector. One that would not pass validation matches nothing.
func (w Workload) LabelSelector() labels.Selector {
	selector, err := metav1.LabelSelectorAsSelector(w.Selector)
	if err != nil {
		return labels.Nothing()
	}
	return selector
}

// PodSpecOf returns a pod's spec or a workload's template spec, and where in the object it is.
func PodSpecOf(obj Object) (*corev1.PodSpec, *field.Path, bool) {
	if pod, ok := obj.(*corev1.Pod); ok {
		return &pod.Spec, specPath, true
	}
	if w, ok := WorkloadOf(obj); ok {
		return &w.Template.Spec, specPath.Child("template", "spec"), true
	}
	return nil, nil, false
}

func deploymentWorkload(d *appsv1.Deployment) Workload {
	return Workload{d.Spec.Replicas, d.Spec.Selector, &d.Spec.Template, d.Spec.MinReadySeconds, d.Status.Replicas, &d.Spec.Paused}
}

func setWorkload(s *appsv1.ReplicaSet) Workload {
	return Workload{s.Spec.Replicas, s.Spec.Selector, &s.Spec.Template, s.Spec.MinReadySeconds, s.Status.Replicas, nil}
}

func controllerWorkload(c *corev1.ReplicationController) Workload {
	selector := &metav1.LabelSelector{MatchLabels: c.Spec.Selector}
	return Workload{c.Spec.Replicas, selector, c.Spec.Template, c.Spec.MinReadySeconds, c.Status.Replicas, nil}
}

func cloneSetWorkload(s *kruise.CloneSet) Workload {
	w := Workload{s.Spec.Replicas, s.Spec.Selector, &s.Spec.Template, s.Spec.MinReadySeconds, s.Status.Replicas, nil}
	if _, pace := s.Rolling(); pace != nil {
		w.Paused = &pace.Paused
	}
	return w
}
