package specs

import (
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
)

// Workload is a template, a selector and replicas at once. Its pointers lead into the object.
//
// Deprecated: not every workload has all three. Use [PodTemplateOf], [SelectorOf], [ReplicasOf],
// [PodCountsOf] and [PausedOf].
type Workload struct {
	Replicas        *int32
	Selector        *metav1.LabelSelector
	Template        *corev1.PodTemplateSpec
	MinReadySeconds int32
	Current         int32 // status.replicas
	Paused          *bool // nil for one that cannot be paused
}

// WorkloadOf returns the Workload of an object whose kind has all three.
//
// Deprecated: see [Workload].
func WorkloadOf(obj Object) (Workload, bool) {
	kind := KindOf(obj)
	if !kind.IsWorkload() {
		return Workload{}, false
	}
	w := Workload{
		Replicas: kind.rules.replicas(obj),
		Selector: kind.rules.selector(obj),
		Template: kind.rules.template(obj),
	}
	w.Paused, _ = PausedOf(obj)
	counts := PodCountsOf(obj)
	w.MinReadySeconds = counts.MinReadySeconds
	w.Current = counts.Current
	return w, w.Template != nil
}

// LabelSelector compiles the selector. One that would not pass validation matches nothing.
//
// Deprecated: use [SelectorOf].
func (w Workload) LabelSelector() labels.Selector { return compileSelector(w.Selector) }

// IsWorkload reports whether the kind has a template, a selector and replicas.
//
// Deprecated: use [Kind.HasPodTemplate], [Kind.HasSelector] or [Kind.IsScalable].
func (k *Kind) IsWorkload() bool { return k.HasPodTemplate() && k.HasSelector() && k.IsScalable() }

// Says returns a problem at the same place as p, with a message.
//
// Deprecated: use [Problem.WithMessage].
func (p Problem) Says(field, message string) Problem { return p.WithMessage(field, message) }

// CountsAtOnce reports whether an object has pods that count as available as soon as they run.
//
// Deprecated: use [LacksReadinessCheck].
func CountsAtOnce(obj Object) bool { return LacksReadinessCheck(obj) }

// CountTemplateAsApplied is RecordTemplateAsApplied for a Deployment.
//
// Deprecated: Use RecordTemplateAsApplied.
func CountTemplateAsApplied(d *appsv1.Deployment) { RecordTemplateAsApplied(d) }
