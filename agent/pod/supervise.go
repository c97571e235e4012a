package pod

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"berth/agent/inputs"
	"berth/specs/kruise"
)

// stableAfter is how long a container must run for its earlier crashes to be forgotten.
const stableAfter = 10 * time.Minute

// supervise handles a container whose process may be alive, in a pod that is not stopping.
func (w *worker) supervise(ctx context.Context, c *container) {
	a := c.attempt
	if c.inPostStart() && !a.unknown && a.stop == nil {
		w.postStart(ctx, c)
	}
	w.checkpointPostStart(ctx, c)
	// A stop that has begun is always completed. The new image is on disk before the old container is stopped.
	switch f := a.fault.Load(); {
	case f != nil:
		w.stop(ctx, c, seconds(*cmp.Or(f.graceSeconds, w.pod.Spec.TerminationGracePeriodSeconds)), false)
	case a.stop != nil:
		w.stop(ctx, c, w.gracePeriod(), false)
	case !w.superseded(c): // it may have been, until a rollback
		c.image.forget()
		c.waiting = nil
	case w.imageReady(ctx, c):
		c.waiting = nil
		w.stop(ctx, c, w.gracePeriod(), false)
	}
}

// restartDue applies the back-off: no wait after the first exit, then 10 s, doubling up to 5 minutes.
func (w *worker) restartDue(c *container) bool {
	a := c.attempt
	if a == nil {
		return true
	}
	info, seen := w.observed[a.id]
	newMetadata := seen && kruise.IsUpdating(w.pod) && info.Note.Metadata != inputs.MetadataUsed(w.pod, c.spec)
	if c.outdated() || newMetadata {
		a.exitCounted = true
		c.crashes = 0
		c.restartAt = time.Time{}
		return true
	}
	if !a.exitCounted {
		replaced := a.stop != nil && a.fault.Load() == nil
		if time.Since(a.since) >= stableAfter || replaced || !w.ranInSandbox(c) {
			c.crashes = 0
		}
		delay := kubeletBackoff.after(c.crashes)
		if delay > 0 {
			c.wait("CrashLoopBackOff", fmt.Sprintf("back-off %s restarting failed container=%s pod=%s_%s(%s)",
				delay, c.spec.Name, w.pod.Name, w.pod.Namespace, w.uid))
			w.warn("BackOff", "Back-off restarting failed container "+c.spec.Name)
		}
		a.exitCounted = true
		c.crashes++
		c.restartAt = time.Now().Add(delay)
	}
	if time.Now().Before(c.restartAt) {
		w.wakeAt(c.restartAt)
		return false
	}
	return true
}
