package rollout

import (
	corev1 "k8s.io/api/core/v1"
)

// conditionState is a condition's status and reason, which always go together.
type conditionState struct {
	status corev1.ConditionStatus
	reason string
}

// progressTimedOut is the Progressing condition of any workload that has missed its progress deadline.
var progressTimedOut = conditionState{corev1.ConditionFalse, "ProgressDeadlineExceeded"}
