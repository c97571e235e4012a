package pod

import (
	"time"

	corev1 "k8s.io/api/core/v1"

	"berth/specs"
)

// minTerminationGrace is what the kubelet makes of a grace period of 0, so that a preStop hook still gets to run.
const minTerminationGrace = time.Second

// TerminationStore is a Node that can store a pod's termination, so that the next agent completes it.
type TerminationStore interface {
	// SaveTermination merges a request into a pod's record before it returns, unless the pod's phase is terminal.
	// The error wraps ErrNotFound if the store has no pod with that name and UID.
	SaveTermination(*corev1.Pod, specs.Termination) error
}

// terminate ends the pod with a reason, as the kubelet does for an eviction or a missed deadline. The pod leaves its
// Services, is stopped gracefully and is not restarted. It ends in the phase Failed whatever its exit codes, and keeps
// its record and its logs.
//
// That holds even if the store cannot be written. The next agent would then find the same cause.
func (w *worker) terminate(request specs.Termination) {
	if node, ok := w.node.(TerminationStore); ok {
		_ = node.SaveTermination(w.pod, request)
	}
	w.termination = &request
}

// terminating reports whether the pod must stop for good, after a deletion or terminate.
func (w *worker) terminating() bool { return w.pod.DeletionTimestamp != nil || w.termination != nil }

// terminationGrace is the grace period of a terminating pod: the shortest that has been asked for.
func (w *worker) terminationGrace() time.Duration {
	grace := w.gracePeriod()
	if w.pod.DeletionTimestamp != nil {
		deletion := seconds(*w.pod.DeletionGracePeriodSeconds)
		if w.termination == nil {
			return deletion // it may be longer than the spec's
		}
		grace = min(grace, deletion)
	}
	if limit := w.termination.GraceSeconds; limit != nil {
		grace = min(grace, seconds(*limit))
	}
	return grace
}
