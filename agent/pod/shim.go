package pod

import (
	"context"
	"fmt"
	"time"

	"berth/agent/internal/panics"
)

// shimTimeout is how long a shim may hang before it is killed, if it blocks a stop or a restart.
const shimTimeout = 20 * time.Second

// shimGroup returns the group of a new container: that of one of the pod's that is alive, or else a new one. A shim
// with no such container is never joined, because it may be about to exit.
func (w *worker) shimGroup(id string) string {
	if len(w.containers) == 1 {
		return ""
	}
	for _, c := range w.containers {
		if !c.attempt.mayBeAlive() {
			continue
		}
		info := w.observed[c.attempt.id]
		if (info.State == Created || info.State == Running) && info.Note.ShimGroup != "" {
			return info.Note.ShimGroup
		}
	}
	return id
}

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
	if err := killer.KillShim(ctx, a.id); err != nil {
		w.warnKillFailed(ctx, a, fmt.Errorf("the shim of container %s: %w", c.spec.Name, err))
		return
	}
	a.hungSince = time.Now()
	w.warn("ShimKilled", fmt.Sprintf("Killed container %s and its shim, hung for %s", c.spec.Name, shimTimeout))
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
