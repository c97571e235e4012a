package pod

import (
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"berth/agent/internal/panics"
)

// shimTimeout is how long a shim may hang before it is killed, if it blocks a stop or a restart.
const shimTimeout = 20 * time.Second

// checkShim handles a shim that does not answer, or that has missed a SIGKILL.
//
// A container cannot outlive its shim. So a shim whose process still runs is left alone until the process
// is due to be killed anyway.
func (w *worker) checkShim(ctx context.Context, c *container, info Container) {
	a := c.attempt
	missedKill := info.State == Running && a.stop != nil && a.stop.killed
	if info.State != Unknown && !missedKill {
		a.hungSince = time.Time{}
		return
	}
	w.inspectLater()
	if a.hungSince.IsZero() {
		a.hungSince = time.Now()
		if !missedKill {
			w.warn("ContainerUnknown", "The shim of container "+c.spec.Name+" does not say whether it runs")
		}
	}
	blocking := info.KernelState == Created || info.KernelState == Exited || a.stop != nil && a.stop.overdue
	killer, canKill := w.runtime.(ShimKiller)
	if !blocking || !canKill || time.Since(a.hungSince) < shimTimeout {
		return
	}
	if others := w.runningUnder(info.ShimGroup, c); len(others) > 0 {
		w.vacateShim(c, others)
		return
	}
	if err := killer.KillShim(ctx, a.id); err != nil {
		w.warnKillFailed(ctx, a, fmt.Errorf("the shim of container %s: %w", c.spec.Name, err))
		return
	}
	a.hungSince = time.Now()
	w.warn("ShimKilled", fmt.Sprintf("Killed container %s and its shim, hung for %s", c.spec.Name, shimTimeout))
}

// runningUnder returns the containers besides c that still run under a hung shim, and are not yet due to be killed.
// Ephemeral ones do not count.
func (w *worker) runningUnder(group string, c *container) (others []*container) {
	for _, other := range w.containers {
		if group == "" || other == c || other.role == ephemeral || !other.attempt.mayBeAlive() {
			continue
		}
		info, stop := w.observed[other.attempt.id], other.attempt.stop
		if info.ShimGroup == group && info.KernelState == Running && (stop == nil || !stop.overdue) {
			others = append(others, other)
		}
	}
	return others
}

// vacateShim has the others under c's hung shim stopped gracefully, since they would die with it. They are left to
// run if the pod does not need c to end.
func (w *worker) vacateShim(c *container, others []*container) {
	runsOnce := c.role == regular && w.pod.Spec.RestartPolicy == corev1.RestartPolicyNever && !c.outdated()
	isRegular := func(other *container) bool { return other.role == regular }
	if c.role == ephemeral || runsOnce && slices.ContainsFunc(others, isRegular) {
		return
	}
	for _, other := range others {
		if other.attempt.stop == nil {
			message := fmt.Sprintf("Stopping container %s: it shares the hung shim of %s", other.spec.Name, c.spec.Name)
			other.attempt.fault.CompareAndSwap(nil, &fault{message: message})
		}
	}
}

// await makes a call that a shim can block. Meanwhile the probes' results still reach the Services. call runs in its
// own goroutine, so it must not touch the worker's state.
func (w *worker) await(ctx context.Context, call func()) {
	var p *panics.Panic
	done := make(chan struct{})
	w.helpers.Go(func() {
		defer close(done)
		p = panics.Catch(call)
	})
	for {
		select {
		case <-w.probed:
			w.tryReport(ctx, false)
		case <-done:
			if p != nil {
				panic(p) // for the step that made the call
			}
			return
		}
	}
}
