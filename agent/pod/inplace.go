package pod

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"berth/agent/inputs"
	"berth/specs/kruise"
)

// superseded reports whether a slot's latest run is not the one that the pod now asks for.
func (w *worker) superseded(s *slot) bool {
	if s.outdated() {
		return true
	}
	if s.role == preparer || !s.run.mayBeAlive() || !kruise.IsUpdating(w.pod) || kruise.InGrace(w.pod) {
		return false
	}
	c, seen := w.containers[s.run.id]
	return !seen || c.Note.Metadata != inputs.MetadataUsed(w.pod, s.spec)
}

// inPlaceGate says why the gate of updates in place is closed. The reason is empty if it is open.
func (w *worker) inPlaceGate() (reason, message string) {
	if kruise.InGrace(w.pod) {
		reason = kruise.InPlaceReason
	}
	for _, s := range w.slots {
		switch {
		case !w.superseded(s):
		case s.run.mayBeAlive() && s.waiting != nil:
			return s.waiting.Reason, s.waiting.Message
		default:
			reason = kruise.InPlaceReason
		}
	}
	return reason, ""
}

func (w *worker) hasInPlaceGate() bool {
	return slices.Contains(w.pod.Spec.ReadinessGates, corev1.PodReadinessGate{ConditionType: kruise.InPlaceGate})
}
