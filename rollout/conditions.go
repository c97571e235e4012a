package rollout

import (
	corev1 "k8s.io/api/core/v1"
)

// verdict is a status and a reason, which always go together.
type verdict struct {
	status corev1.ConditionStatus
	reason string
}

// progressTimedOut is the Progressing condition of any workload that has missed its progress deadline.
var progressTimedOut = verdict{corev1.ConditionFalse, "ProgressDeadlineExceeded"}
