package pod

import (
	"context"
	"fmt"
	"time"

	"berth/agent/internal/panics"
)

// shimTimeout is how long a shim is waited for, before it is killed if it is in the way.
const shimTimeout = 20 * time.Second

// checkShim deals with a shim that does not answer, or that knows nothing of a SIGKILL.
//
// A container cannot outlive its shim. So one whose process runs is left alone until that is to be killed anyway.
func (w *worker) checkShim(ctx context.Context, s *slot, c Container) {
	r := s.run
	missedKill := c.State == Running && r.stop != nil && r.stop.killed
	if c.State != Unknown && !missedKill {
		r.hungSince = time.Time{}
		return
	}
	w.doubt()
	if r.hungSince.IsZero() {
		r.hungSince = time.Now()
		if !missedKill {
			w.warn("ContainerUnknown", "The shim of container "+s.spec.Name+" does not say whether it runs")
		}
	}
	inTheWay := c.KernelState == Created || c.KernelState == Exited || r.stop != nil && r.stop.overdue
	killer, canKill := w.runtime.(ShimKiller)
	if !inTheWay || !canKill || time.Since(r.hungSince) < shimTimeout {
		return
	}
	if err := killer.KillShim(ctx, r.id); err != nil {
		w.failToKill(ctx, r, fmt.Errorf("the shim of container %s: %w", s.spec.Name, err))
		return
	}
	r.hungSince = time.Now()
	w.warn("ShimKilled", fmt.Sprintf("Killed container %s and its shim, hung for %s", s.spec.Name, shimTimeout))
}

// await makes a call that a shim can hold up. Meanwhile the probes' verdicts still reach the Services.
// call runs in a goroutine of its own, so it must not touch the worker's state.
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
