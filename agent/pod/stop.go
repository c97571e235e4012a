package pod

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"berth/specs"
)

const (
	defaultStopSignal = "SIGTERM"
	killSignal        = "SIGKILL"
	// lastChance is the least time between the stop signal and SIGKILL, when waiting has used up the grace period.
	lastChance = 2 * time.Second
	// slowStop is how long a stop may take before it is worth a note on its container.
	slowStop = time.Second
)

// stop is a run's way to its end.
type stop struct {
	began     time.Time // of the grace period; zero during the drain
	preStop   *hook
	waited    bool
	signalled time.Time
	overdue   bool // SIGKILL is due
	killed    bool
}

func seconds(n int64) time.Duration { return time.Duration(min(n, math.MaxInt32)) * time.Second }

func (w *worker) gracePeriod() time.Duration {
	return seconds(*w.pod.Spec.TerminationGracePeriodSeconds)
}

// stop moves a slot's process towards its end. The pod leaves its Services and the drain
// passes. Then, within the grace period, come the preStop hook and the stop signal, and after it SIGKILL.
func (w *worker) stop(ctx context.Context, s *slot, grace time.Duration, outOfTurn bool) {
	r := s.run
	r.stop = cmp.Or(r.stop, &stop{})
	if r.stop.began.IsZero() && !w.beginStop(ctx, s, grace) {
		return
	}
	defer w.noteStop(ctx, r)
	deadline := r.stop.began.Add(grace)
	if r.stop.signalled.IsZero() && grace > 0 {
		if running, _ := r.stop.preStop.outcome(); (running || outOfTurn) && time.Now().Before(deadline) {
			r.stop.waited = true
			w.wakeAt(deadline)
			return
		}
		r.stop.preStop.abandon()
		if !w.signal(ctx, s, cmp.Or(r.stopSignal, defaultStopSignal)) && time.Now().Before(deadline) {
			return
		}
		r.stop.signalled = time.Now()
		r.stop.waited = r.stop.waited || time.Since(r.stop.began) > slowStop
	}
	if extended := r.stop.signalled.Add(lastChance); r.stop.waited && grace > 0 && extended.After(deadline) {
		deadline = extended
	}
	if time.Now().Before(deadline) {
		w.wakeAt(deadline)
	} else if !r.stop.killed {
		r.stop.overdue = true
		r.stop.killed = w.signal(ctx, s, killSignal)
	}
}

// beginStop reports whether the drain is over. If the rules cannot be changed, the pod is stopped all the same.
func (w *worker) beginStop(ctx context.Context, s *slot, grace time.Duration) bool {
	drained, _ := w.route(ctx, specs.IsReady(w.reported()))
	if ctx.Err() != nil || time.Now().Before(drained) {
		w.wakeAt(drained)
		return false
	}
	r, message := s.run, "Stopping container "+s.spec.Name
	if f := r.fault.Load(); f != nil {
		message = f.message
	}
	w.tell("Killing", message)
	r.stop.began = time.Now()
	if handler := s.hooks().PreStop; handler != nil && grace > 0 {
		r.stop.preStop = w.startHook(ctx, s, "PreStop", handler)
	}
	return true
}

func (w *worker) signal(ctx context.Context, s *slot, signal string) bool {
	began := time.Now()
	err := w.signalling.do(ctx, w.workload(), func() error { return w.runtime.Signal(ctx, s.run.id, signal) })
	if err != nil {
		w.failToKill(ctx, s.run, fmt.Errorf("container %s: %w", s.spec.Name, err))
	}
	if err != nil || time.Since(began) > slowStop { // no event comes from a shim that hangs
		w.doubt()
	}
	return err == nil
}

// failToKill warns once of each failure, however often it is repeated.
func (w *worker) failToKill(ctx context.Context, r *run, err error) {
	if errors.Is(err, ErrUnavailable) || ctx.Err() != nil || slices.Contains(r.killFailures, err.Error()) {
		return
	}
	r.killFailures = append(r.killFailures[max(len(r.killFailures)-1, 0):], err.Error())
	w.warn("FailedKillPod", "Cannot signal "+err.Error())
}

// noteStop saves how far a slow stop has come. Without a note, the next
// agent begins again, rather than kill a process that was never asked to end.
func (w *worker) noteStop(ctx context.Context, r *run) {
	c, seen := w.containers[r.id]
	signalled := !r.stop.signalled.IsZero()
	if !seen || r.stop.killed || c.Note.Stop != nil && c.Note.Stop.Signalled == signalled {
		return
	}
	if due := r.stop.began.Add(slowStop); time.Now().Before(due) {
		w.wakeAt(due)
		return
	}
	w.amendNote(ctx, r, func(note *Checkpoint) {
		note.Pod.DeletionTimestamp, note.Pod.DeletionGracePeriodSeconds = w.pod.DeletionTimestamp, w.pod.DeletionGracePeriodSeconds
		note.Stop = &StopCheckpoint{Began: w.node.Now().Elapsed - time.Since(r.stop.began), Signalled: signalled}
	})
}
