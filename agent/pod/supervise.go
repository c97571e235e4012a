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

// supervise looks after a slot whose process may be alive, in a pod that lives on.
func (w *worker) supervise(ctx context.Context, s *slot) {
	r := s.run
	if s.hooking() && !r.unknown && r.stop == nil {
		w.postStart(ctx, s)
	}
	w.noteHooked(ctx, s)
	// A stop that has begun is seen through. The new image is on disk before the old container is touched.
	switch f := r.fault.Load(); {
	case f != nil:
		w.stop(ctx, s, seconds(*cmp.Or(f.graceSeconds, w.pod.Spec.TerminationGracePeriodSeconds)), false)
	case r.stop != nil:
		w.stop(ctx, s, w.gracePeriod(), false)
	case !w.superseded(s): // it may have been, until a rollback
		s.image.forget()
		s.waiting = nil
	case w.imageReady(ctx, s):
		s.waiting = nil
		w.stop(ctx, s, w.gracePeriod(), false)
	}
}

// restartDue applies the back-off: no wait after the first exit, then 10 s, doubling up to 5 minutes.
func (w *worker) restartDue(s *slot) bool {
	r := s.run
	if r == nil {
		return true
	}
	if c, seen := w.containers[r.id]; s.outdated() || seen && kruise.IsUpdating(w.pod) && c.Note.Metadata != inputs.MetadataUsed(w.pod, s.spec) {
		s.crashes, s.restartAt, r.judged = 0, time.Time{}, true
		return true
	}
	if !r.judged {
		replaced := r.stop != nil && r.fault.Load() == nil
		if time.Since(r.since) >= stableAfter || replaced || !w.current(s) {
			s.crashes = 0
		}
		delay := kubeletBackoff.after(s.crashes)
		if delay > 0 {
			s.wait("CrashLoopBackOff", fmt.Sprintf("back-off %s restarting failed container=%s pod=%s_%s(%s)", delay, s.spec.Name, w.pod.Name, w.pod.Namespace, w.uid))
			w.warn("BackOff", "Back-off restarting failed container "+s.spec.Name)
		}
		r.judged, s.crashes, s.restartAt = true, s.crashes+1, time.Now().Add(delay)
	}
	if time.Now().Before(s.restartAt) {
		w.wakeAt(s.restartAt)
		return false
	}
	return true
}
