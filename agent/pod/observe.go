package pod

import (
	"context"
	"errors"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"
)

// observe brings the slots up to date with the runtime, if there is reason to.
// It reports whether the worker now knows enough to act.
func (w *worker) observe(ctx context.Context) bool {
	if !w.stale {
		return true
	}
	for _, id := range sets.List(w.ids) {
		c, err := w.runtime.Inspect(ctx, id)
		switch {
		case errors.Is(err, ErrNotFound), err == nil && c.Note == nil:
			w.forget(id)
		case err != nil:
			w.doubt()
			return false
		default:
			w.containers[id] = c
		}
	}
	w.stale = false
	for _, s := range w.slots {
		w.observeSlot(ctx, s)
	}
	return true
}

func (w *worker) observeSlot(ctx context.Context, s *slot) {
	// A later run than the slot knows of was started just before the agent ended.
	for id, c := range w.containers {
		if note := c.Note; note.Container == s.spec.Name && note.Started != nil && (s.run == nil || note.Attempt > s.run.number) {
			s.begin(id, *note)
		}
	}
	r := s.run
	if !r.mayBeAlive() {
		return
	}
	c, exists := w.containers[r.id]
	if exists {
		r.stopSignal = c.Note.StopSignal
	}
	r.unknown = c.State == Unknown
	switch c.State {
	case Running:
	case Unknown:
		w.doubt()
	case Created:
		w.startProcess(ctx, s)
	case Exited:
		reason := "Error"
		if c.ExitCode == 0 {
			reason = "Completed"
		}
		r.end(c.ExitCode, reason, "", c.ExitedAt)
	case Absent:
		r.end(255, "Unknown", "containerd has no record of how the process ended, as after a reboot", time.Now())
	}
}

// isCurrent reports whether a container is some slot's latest run.
func (w *worker) isCurrent(id string) bool {
	return slices.ContainsFunc(w.slots, func(s *slot) bool { return s.run != nil && s.run.id == id })
}

// ended reports whether every process of the pod is known to be gone.
func (w *worker) ended() bool {
	return !slices.ContainsFunc(w.slots, func(s *slot) bool { return s.run.mayBeAlive() })
}
