package pod

import (
	"cmp"
	"context"
	"errors"
	"math"
	"time"
)

const (
	defaultStopSignal = "SIGTERM"
	killSignal        = "SIGKILL"
)

func (w *worker) gracePeriod() time.Duration {
	return time.Duration(min(*w.pod.Spec.TerminationGracePeriodSeconds, math.MaxInt32)) * time.Second
}

// stop moves a slot's process towards its end: the image's stop signal, the
// grace period, then SIGKILL. An agent that restarts meanwhile cannot know what
// was sent, so it begins again rather than kill a process that was never asked.
func (w *worker) stop(ctx context.Context, s *slot, grace time.Duration) {
	r := s.run
	if w.pod.DeletionTimestamp != nil {
		s.image.forget()
	}
	if !r.mayBeAlive() {
		return
	}
	if r.stopBegan.IsZero() {
		r.stopBegan = time.Now()
		w.tell("Killing", "Stopping container "+s.spec.Name)
	}
	signal := cmp.Or(r.stopSignal, defaultStopSignal)
	if deadline := r.stopBegan.Add(grace); time.Now().Before(deadline) {
		w.wakeAt(deadline)
	} else {
		signal = killSignal
	}
	if r.sent == signal {
		return
	}
	if err := w.stopping.do(ctx, func() error { return w.runtime.Signal(ctx, r.id, signal) }); err != nil {
		if !errors.Is(err, ErrAway) && ctx.Err() == nil {
			w.warn("FailedKillPod", "Cannot signal container "+s.spec.Name+": "+err.Error())
		}
		w.doubt()
		return
	}
	r.sent = signal
}
