package pod

import (
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
)

// This file has the order in which a pod's containers start and stop.

func (w *worker) some(holds func(*slot) bool) bool { return slices.ContainsFunc(w.slots, holds) }

// current reports whether a slot has run since the pod's sandbox was made.
// A reboot voids what init containers did to the sandbox, so they run again after one.
func (w *worker) current(s *slot) bool {
	return s.run.mayBeAlive() || s.run != nil && w.sandbox.holds(s.run.id)
}

// frontier returns the index of the init container that the slots after it wait for.
// Once the pod is initialized, that is the number of init containers.
func (w *worker) frontier() int {
	inits, reached := len(w.pod.Spec.InitContainers), 0
	for i, s := range w.slots {
		if w.current(s) {
			reached = i
		}
	}
	if reached >= inits {
		return inits
	}
	if s := w.slots[reached]; w.current(s) && (s.role == sidecar && s.started() || s.role == preparer && s.run.succeeded()) {
		return reached + 1
	}
	return reached
}

func (w *worker) advanceAll(ctx context.Context) {
	hooking := false
	for i, s := range w.slots {
		switch frontier := w.frontier(); {
		case s.run.mayBeAlive():
			w.supervise(ctx, s)
		case i > frontier && frontier < len(w.pod.Spec.InitContainers):
		case i < frontier && s.role == preparer:
		case hooking && s.run == nil: // people rely on a postStart hook to hold up the containers after its own
		case !w.done(s):
			w.start(ctx, s)
		}
		hooking = hooking || s.hooking() || s.hooks().PostStart != nil && s.run == nil && s.waiting == nil
	}
}

// done reports whether a slot has ended for good under the pod's restart policy.
func (w *worker) done(s *slot) bool {
	if s.run == nil || s.run.exit == nil || s.outdated() || s.role == sidecar {
		return false
	}
	policy := w.pod.Spec.RestartPolicy
	if s.role == preparer && s.run.succeeded() {
		return w.current(s)
	}
	return policy == corev1.RestartPolicyNever || policy == corev1.RestartPolicyOnFailure && s.run.succeeded()
}

// finished reports whether nothing is left to run but sidecars.
func (w *worker) finished() bool {
	return w.some(func(s *slot) bool { return s.role == preparer && w.done(s) && !s.run.succeeded() }) ||
		!w.some(func(s *slot) bool { return s.role == regular && !w.done(s) })
}

// ended reports whether every process of the pod is known to be gone.
func (w *worker) ended() bool { return !w.some(func(s *slot) bool { return s.run.mayBeAlive() }) }

// stopAll stops the pod within one grace period. A sidecar's turn comes when all that started after it has gone.
func (w *worker) stopAll(ctx context.Context, grace time.Duration) {
	laterAlive := false
	for _, s := range slices.Backward(w.slots) {
		s.image.forget()
		if s.run.mayBeAlive() {
			w.stop(ctx, s, grace, s.role == sidecar && laterAlive)
			laterAlive = true
		}
	}
}
