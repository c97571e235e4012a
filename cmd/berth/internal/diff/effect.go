package diff

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"

	"berth/cmd/berth/internal/human"
	"berth/rollout"
	"berth/specs"
)

// effectOnPods says what a change to an object does to its pods, if it has any.
func effectOnPods(before, after specs.Object) string {
	if pod, ok := before.(*corev1.Pod); ok {
		if equality.Semantic.DeepEqual(pod.Spec.Containers, after.(*corev1.Pod).Spec.Containers) {
			return ""
		}
		return "the containers whose image changes will be restarted"
	}
	kind := specs.KindOf(after)
	desired := specs.PodCountsOf(after).Desired
	switch {
	case !kind.HasPodTemplate():
		return ""
	case before == nil && desired == 0 && !kind.IsScalable(): // its spec does not say how many it will run
		return ""
	case before == nil:
		return human.Count(int(desired), "pod") + " will be started"
	}
	effect := replacement(before, after)
	if was := specs.PodCountsOf(before).Desired; kind.IsScalable() && was != desired {
		effect += fmt.Sprintf("; it will be scaled from %d to %d", was, desired)
	}
	return effect
}

// replacement says whether a workload's pods will be replaced, and how.
func replacement(before, after specs.Object) string {
	old, _ := specs.PodTemplateOf(before)
	next, _ := specs.PodTemplateOf(after)
	switch same := rollout.SameTemplate(*old, *next); {
	case same && specs.IsPaused(before) && !specs.IsPaused(after):
		return "it will be resumed, so pods of earlier templates will be replaced"
	case same && rollout.ReleasesPods(before, after):
		return "the lower partition lets more pods be updated"
	case same || specs.PodCountsOf(before).Current == 0:
		return "no pod will be replaced"
	case !specs.KindOf(after).HasRollouts():
		return "no pod will be replaced; only new pods get the new template"
	}
	effect := "its pods will be " + rollout.DescribeUpdate(after, old)
	if specs.IsPaused(after) {
		effect += ", once it is resumed"
	}
	hash := old.Annotations[specs.ConfigHashAnnotation]
	if hash != "" && hash != next.Annotations[specs.ConfigHashAnnotation] && specs.RollsOnConfig(after) {
		effect += "; a ConfigMap or Secret that they use changes"
	}
	return effect
}
