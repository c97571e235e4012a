package rollout

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"berth/specs"
)

// copyFailed is the condition of a claim that cannot be filled from its dataSource yet.
const copyFailed corev1.PersistentVolumeClaimConditionType = "CopyFailed"

// AwaitsCopy reports whether a claim stays unbound until the agent has filled its folder from its dataSource.
// A claim that has had data never does.
func AwaitsCopy(claim *corev1.PersistentVolumeClaim, marks specs.Marks) bool {
	_, hasSource := specs.DataSourceOf(claim)
	return hasSource && marks.DataIn == "" && marks.Admitted == 0 && !marks.Accepted
}

// SetCopyFailure says in a claim's status why it has not been filled. With nil, it takes that off.
func SetCopyFailure(claim *corev1.PersistentVolumeClaim, failure error, now specs.Now) {
	message := ""
	if failure != nil {
		message = "The claim cannot be filled from its dataSource: " + failure.Error()
	}
	isOutdated := func(c corev1.PersistentVolumeClaimCondition) bool {
		return c.Type == copyFailed && c.Message != message
	}
	conditions := slices.DeleteFunc(claim.Status.Conditions, isOutdated)
	if failure != nil && len(conditions) == 0 {
		conditions = append(conditions, corev1.PersistentVolumeClaimCondition{
			Type: copyFailed, Status: corev1.ConditionTrue, Reason: string(copyFailed), Message: message,
			LastTransitionTime: now.Timestamp(),
		})
	}
	claim.Status.Conditions = conditions
}
