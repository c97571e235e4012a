package pod

import (
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"

	"berth/specs"
)

// minTerminationGrace is what the kubelet makes of a grace period of 0, so that a preStop hook still gets to run.
const minTerminationGrace = time.Second

// TerminationStore is a Node that can store what Manager.Terminate asks for.
type TerminationStore interface {
	// SaveTermination merges a request into a pod's record before it returns, unless the pod's phase is terminal.
	// The error wraps ErrNotFound if the store has no pod with that name and UID.
	SaveTermination(*corev1.Pod, specs.Termination) error
}

// Terminate ends a pod with a reason, as the kubelet does for an eviction or a missed deadline. The pod leaves its
// Services, is stopped gracefully and is not restarted. It ends in the phase Failed whatever its exit codes, and keeps
// its record and its logs. A pod that has already ended is left as it is.
//
// Terminate does not wait for the stop. It returns once the request is stored, so the next agent completes it.
// A further request can only shorten the grace period.
func (m *Manager) Terminate(pod *corev1.Pod, request specs.Termination) error {
	if err := m.saveTermination(pod, request); err != nil {
		return fmt.Errorf("terminating pod %s/%s: %w", pod.Namespace, pod.Name, err)
	}
	m.Wake(pod.UID)
	return nil
}

func (m *Manager) saveTermination(pod *corev1.Pod, request specs.Termination) error {
	if request.Reason == "" {
		return errors.New("a reason is required")
	}
	if grace := request.GraceSeconds; grace != nil {
		if *grace < 0 {
			return fmt.Errorf("the grace period must be 0 or more seconds, not %d", *grace)
		}
		request.GraceSeconds = new(*grace) // the record must not share memory with the caller
	}
	node, ok := m.node.(TerminationStore)
	if !ok {
		return errors.ErrUnsupported
	}
	return node.SaveTermination(pod, request)
}

// terminating reports whether the pod must stop for good, after a deletion or Manager.Terminate.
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
