package pod

import (
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
)

// This file has the order in which a pod's containers start and stop.

func (w *worker) anyContainer(holds func(*container) bool) bool {
	return slices.ContainsFunc(w.containers, holds)
}

// ranInSandbox reports whether a container has run since the pod's sandbox was made. A reboot clears what init
// containers did to the sandbox, so they run again after a reboot.
func (w *worker) ranInSandbox(c *container) bool {
	return c.attempt.mayBeAlive() || c.attempt != nil && w.sandbox.holds(c.attempt.id)
}

// initProgress returns the index of the init container that the later containers wait for.
// Once the pod is initialized, that is the number of init containers.
func (w *worker) initProgress() int {
	inits, reached := len(w.pod.Spec.InitContainers), 0
	for i, c := range w.containers {
		if c.role != ephemeral && w.ranInSandbox(c) {
			reached = i
		}
	}
	if reached >= inits {
		return inits
	}
	c := w.containers[reached]
	passed := c.role == sidecar && c.started() || c.role == initContainer && c.attempt.succeeded()
	if w.ranInSandbox(c) && passed {
		return reached + 1
	}
	return reached
}

func (w *worker) syncContainers(ctx context.Context) {
	inPostStart := false
	for i, c := range w.containers {
		switch initProgress := w.initProgress(); {
		case c.attempt.mayBeAlive():
			w.supervise(ctx, c)
		case c.role == ephemeral:
			w.syncEphemeral(ctx, c)
		case i > initProgress && initProgress < len(w.pod.Spec.InitContainers):
		case i < initProgress && c.role == initContainer:
		case inPostStart && c.attempt == nil: // users rely on a postStart hook to delay later containers
		case !w.done(c):
			w.start(ctx, c)
		}
		inPostStart = inPostStart || c.inPostStart() || c.hooks().PostStart != nil && c.attempt == nil && c.waiting == nil
	}
}

// done reports whether a container has exited and will not restart under the pod's restart policy.
func (w *worker) done(c *container) bool {
	if c.attempt == nil || c.attempt.exit == nil || c.outdated() || c.role == sidecar {
		return false
	}
	policy := w.pod.Spec.RestartPolicy
	if c.role == initContainer && c.attempt.succeeded() {
		return w.ranInSandbox(c)
	}
	if c.role == ephemeral {
		return true
	}
	return policy == corev1.RestartPolicyNever || policy == corev1.RestartPolicyOnFailure && c.attempt.succeeded()
}

// finished reports whether nothing is left to run but sidecars.
func (w *worker) finished() bool {
	initFailed := func(c *container) bool { return c.role == initContainer && w.done(c) && !c.attempt.succeeded() }
	unfinished := func(c *container) bool { return c.role == regular && !w.done(c) }
	return w.anyContainer(initFailed) || !w.anyContainer(unfinished)
}

// allExited reports whether every process of the pod is known to be gone.
func (w *worker) allExited() bool {
	return !w.anyContainer(func(c *container) bool { return c.attempt.mayBeAlive() })
}

// stopAll stops the pod within one grace period. A sidecar is stopped once all containers that
// started after it have exited.
func (w *worker) stopAll(ctx context.Context, grace time.Duration) {
	laterAlive := false
	for _, c := range slices.Backward(w.containers) {
		c.image.forget()
		if c.attempt.mayBeAlive() {
			w.stop(ctx, c, grace, c.role == sidecar && laterAlive)
			laterAlive = laterAlive || c.role != ephemeral && c.attempt.kernel != Exited
		}
	}
}
