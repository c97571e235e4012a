package specs

import (
	"cmp"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

// Code outside a kind's own files asks what the kind can do, and never which kind it is.

// abilities says which of the workload rules a kind has.
type abilities struct{ template, selector, replicas, rollouts bool }

// HasPodTemplate reports whether the kind is a workload: its objects make pods, directly or through what they own.
func (k *Kind) HasPodTemplate() bool { return k.abilities.template }

// HasPodSpec reports whether the kind is a workload or Pod itself.
func (k *Kind) HasPodSpec() bool { return k.HasPodTemplate() || k == Pods }

// HasSelector reports whether objects of the kind pick their pods by labels.
func (k *Kind) HasSelector() bool { return k.abilities.selector }

// IsScalable reports whether objects of the kind have replicas, and so the scale subresource.
func (k *Kind) IsScalable() bool { return k.abilities.replicas }

// HasRollouts reports whether objects of the kind keep revisions, and replace their pods when their template changes.
func (k *Kind) HasRollouts() bool { return k.abilities.rollouts }

// RunsOnce reports whether an object of the kind is one run of something, so that another run takes a new object.
func (k *Kind) RunsOnce() bool { return k.runsOnce }

// Supports reports whether an annotation that opts in to something, such as PullFirstAnnotation,
// has an effect on the kind.
func (k *Kind) Supports(annotation string) bool {
	return k.HasRollouts() && slices.Contains(optIns, annotation)
}

// KindsWith lists the kinds that have an ability, as in KindsWith((*Kind).HasRollouts).
func KindsWith(ability func(*Kind) bool) []*Kind {
	return slices.DeleteFunc(Kinds(), func(k *Kind) bool { return !ability(k) })
}

// PodTemplateOf returns a workload's template. Writing through the pointer changes the object.
func PodTemplateOf(obj Object) (*corev1.PodTemplateSpec, bool) {
	template := KindOf(obj).rules.template(obj)
	return template, template != nil
}

// PodSpecOf returns a pod's spec or a workload's template spec, and where in the object it is.
func PodSpecOf(obj Object) (*corev1.PodSpec, *field.Path, bool) {
	if pod, ok := obj.(*corev1.Pod); ok {
		return &pod.Spec, specPath, true
	}
	if template, ok := PodTemplateOf(obj); ok {
		return &template.Spec, cmp.Or(KindOf(obj).templatePath, templatePath).Child("spec"), true
	}
	return nil, nil, false
}

// KeptPodSpecOf is PodSpecOf, and also reads a ControllerRevision. The images and other objects that such a spec uses
// must be kept, because a rollback needs them.
func KeptPodSpecOf(obj Object) (*corev1.PodSpec, bool) {
	if revision, ok := obj.(*appsv1.ControllerRevision); ok {
		return &TemplateOf(revision).Spec, true
	}
	spec, _, ok := PodSpecOf(obj)
	return spec, ok
}

// SelectorOf returns the selector of a workload's pods. A missing or invalid selector matches nothing.
func SelectorOf(obj Object) labels.Selector { return compileSelector(KindOf(obj).rules.selector(obj)) }

func compileSelector(selector *metav1.LabelSelector) labels.Selector {
	compiled, err := metav1.LabelSelectorAsSelector(selector)
	if err != nil {
		return labels.Nothing()
	}
	return compiled
}

// ReplicasOf returns the replicas of an object that can be scaled. Writing through the pointer changes the object.
func ReplicasOf(obj Object) (*int32, bool) {
	replicas := KindOf(obj).rules.replicas(obj)
	return replicas, replicas != nil
}

// PodCounts is how many pods a workload wants and has.
type PodCounts struct {
	Desired, Current int32
	// MinReadySeconds is how long a pod must be ready before it counts as available.
	MinReadySeconds int32
}

// PodCountsOf returns a workload's counts, and zeros for any other object.
func PodCountsOf(obj Object) PodCounts { return KindOf(obj).rules.pods(obj) }

// strategy is how a workload with rollouts replaces its pods.
type strategy struct {
	// Each is nil if the workload has no such field.
	paused   *bool
	deadline *int32
	// onDelete says that a pod is updated only when somebody deletes it.
	onDelete bool
	// surgeRemedy says how to keep a rollout from running extra pods, if it does.
	surgeRemedy string
	// overlapRemedy says how to keep old and new pods from running at once, if they may.
	// A maxSurge of 0 does not do that: a pod that is stopping counts for nothing.
	overlapRemedy string
}

// PausedOf returns the paused field of a workload that has one. Writing through the pointer changes the object.
func PausedOf(obj Object) (*bool, bool) {
	paused := KindOf(obj).rules.strategy(obj).paused
	return paused, paused != nil
}

// IsPaused reports whether an object is a workload whose rollouts are paused.
func IsPaused(obj Object) bool {
	paused, ok := PausedOf(obj)
	return ok && *paused
}

// UpdatesOnDelete reports whether a workload leaves its old pods until somebody deletes them.
func UpdatesOnDelete(obj Object) bool { return KindOf(obj).rules.strategy(obj).onDelete }
