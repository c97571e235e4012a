package rollout

import (
	"fmt"
	"slices"
	"strconv"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"berth/internal/intervals"
	"berth/specs"
)

// A Job's failure and success policies.

// judge returns the action of the first failure rule that fits a pod, and why it fits.
func (p *jobPass) judge(pod Pod) (action batchv1.PodFailurePolicyAction, why string) {
	for i, rule := range ptr.Deref(p.job.Spec.PodFailurePolicy, batchv1.PodFailurePolicy{}).Rules {
		if finding := matchFailureRule(rule, pod); finding != "" {
			return rule.Action, fmt.Sprintf("%s matching %s rule at index %d", finding, rule.Action, i)
		}
	}
	return batchv1.PodFailurePolicyActionCount, ""
}

// matchFailureRule says what about a pod fits a rule, if anything does.
func matchFailureRule(rule batchv1.PodFailurePolicyRule, pod Pod) string {
	for _, pattern := range rule.OnPodConditions {
		if specs.PodCondition(pod.Pod, pattern.Type).Status == pattern.Status {
			return fmt.Sprintf("Pod %s/%s has condition %s", pod.Namespace, pod.Name, pattern.Type)
		}
	}
	on := rule.OnExitCodes
	if on == nil {
		return ""
	}
	for _, status := range slices.Concat(pod.Status.ContainerStatuses, pod.Status.InitContainerStatuses) {
		exit := ptr.Deref(status.State.Terminated, corev1.ContainerStateTerminated{}).ExitCode
		if exit == 0 || ptr.Deref(on.ContainerName, status.Name) != status.Name {
			continue
		}
		if slices.Contains(on.Values, exit) == (on.Operator == batchv1.PodFailurePolicyOnExitCodesOpIn) {
			return fmt.Sprintf("Container %s for pod %s/%s failed with exit code %d",
				status.Name, pod.Namespace, pod.Name, exit)
		}
	}
	return ""
}

func (p *jobPass) isIgnored(pod Pod) bool {
	action, _ := p.judge(pod)
	return action == batchv1.PodFailurePolicyActionIgnore
}

// fatalFailure says why a FailJob rule fits one of the failed pods, if it does.
func (p *jobPass) fatalFailure() string {
	for _, pod := range p.failed {
		if action, why := p.judge(pod); action == batchv1.PodFailurePolicyActionFailJob {
			return why
		}
	}
	return ""
}

// failsIndex reports whether a failed pod was its index's last try.
func (p *jobPass) failsIndex(pod Pod) bool {
	action, _ := p.judge(pod)
	counted, _ := p.indexFailures(pod)
	return action == batchv1.PodFailurePolicyActionFailIndex || counted > int64(*p.job.Spec.BackoffLimitPerIndex)
}

// indexFailures returns how often the index of a failed pod has failed, that pod included.
func (p *jobPass) indexFailures(pod Pod) (counted, ignored int64) {
	before := func(annotation string) int64 {
		n, _ := strconv.ParseInt(pod.Annotations[annotation], 10, 32) // absent means none
		return max(n, 0)
	}
	counted = before(batchv1.JobIndexFailureCountAnnotation)
	ignored = before(batchv1.JobIndexIgnoredFailureCountAnnotation)
	if p.isIgnored(pod) {
		return counted, ignored + 1
	}
	return counted + 1, ignored
}

// metSuccessRule returns the position of the first success rule that is met, or -1.
func (p *jobPass) metSuccessRule() int {
	if p.job.Spec.SuccessPolicy == nil || len(p.completedIndexes) == 0 {
		return -1
	}
	return slices.IndexFunc(p.job.Spec.SuccessPolicy.Rules, func(rule batchv1.SuccessPolicyRule) bool {
		if rule.SucceededIndexes == nil {
			return p.completedIndexes.Len() >= int64(*rule.SucceededCount)
		}
		listed, _ := intervals.Parse(*rule.SucceededIndexes) // it has been validated
		needed := int64(ptr.Deref(rule.SucceededCount, int32(listed.Len())))
		return len(listed) > 0 && p.completedIndexes.Intersect(listed).Len() >= needed
	})
}
