package pod

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"berth/agent/inputs"
	"berth/specs/kruise"
)

// superseded reports whether a container's latest attempt no longer matches the pod's spec or metadata.
func (w *worker) superseded(c *container) bool {
	if c.outdated() {
		return true
	}
	runsOnce := c.role == initContainer || c.role == ephemeral
	if runsOnce || !c.attempt.mayBeAlive() || !kruise.IsUpdating(w.pod) || kruise.InGrace(w.pod) {
		return false
	}
	info, seen := w.observed[c.attempt.id]
	return !seen || info.Note.Metadata != inputs.MetadataUsed(w.pod, c.spec)
}

// inPlaceGate says why the readiness gate for in-place updates is closed. The reason is empty if it is open.
func (w *worker) inPlaceGate() (reason, message string) {
	if kruise.InGrace(w.pod) {
		reason = kruise.InPlaceReason
	}
	for _, c := range w.containers {
		switch {
		case !w.superseded(c):
		case c.attempt.mayBeAlive() && c.waiting != nil:
			return c.waiting.Reason, c.waiting.Message
		default:
			reason = kruise.InPlaceReason
		}
	}
	return reason, ""
}

func (w *worker) hasInPlaceGate() bool {
	return slices.Contains(w.pod.Spec.ReadinessGates, corev1.PodReadinessGate{ConditionType: kruise.InPlaceGate})
}
