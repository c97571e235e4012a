package pod

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"

	"berth/specs"
)

const (
	defaultStopSignal = "SIGTERM"
	killSignal        = "SIGKILL"
	// minGracePeriod is the least time between the stop signal and SIGKILL, whatever is left of the grace period.
	minGracePeriod = 2 * time.Second
	// slowStop is how long a stop may take before it is checkpointed.
	slowStop = time.Second
)

// stop is the progress of an attempt's graceful stop.
type stop struct {
	began      time.Time // of the grace period; zero during the drain
	requests   requests
	preStop    *hook
	preStopDue bool
	signalled  time.Time
	overdue    bool // SIGKILL is due
	killed     bool
}

func seconds(n int64) time.Duration { return time.Duration(min(n, math.MaxInt32)) * time.Second }

func (w *worker) gracePeriod() time.Duration {
	return seconds(*w.pod.Spec.TerminationGracePeriodSeconds)
}

// stop takes the next steps of a container's graceful stop. First the pod leaves its Services and the drain passes.
// Then its requests through the ingress end, the preStop hook runs and the stop signal is sent, all within the grace
// period. SIGKILL follows at its end.
func (w *worker) stop(ctx context.Context, c *container, grace time.Duration, waitsForOthers bool) {
	a := c.attempt
	a.stop = cmp.Or(a.stop, &stop{})
	if a.stop.began.IsZero() && !w.beginStop(ctx, c, grace) {
		return
	}
	defer w.checkpointStop(ctx, a)
	deadline := a.stop.began.Add(grace)
	if a.stop.signalled.IsZero() {
		busy := w.hasRequests(ctx, a.stop, deadline)
		w.startPreStop(ctx, c, grace, busy)
		running, _ := a.stop.preStop.outcome()
		if (busy || running || waitsForOthers) && time.Now().Before(deadline) {
			w.wakeAt(deadline)
			return
		}
		a.stop.preStop.abort()
		sent := w.signal(ctx, c, cmp.Or(a.stopSignal, defaultStopSignal))
		if !sent && time.Now().Before(deadline) {
			return
		}
		a.stop.signalled = time.Now()
	}
	if extended := a.stop.signalled.Add(minGracePeriod); extended.After(deadline) {
		deadline = extended
	}
	if time.Now().Before(deadline) {
		w.wakeAt(deadline)
	} else if !a.stop.killed {
		a.stop.overdue = true
		a.stop.killed = w.signal(ctx, c, killSignal)
	}
}

// beginStop reports whether the drain is over. If the rules cannot be changed, the pod is stopped all the same.
func (w *worker) beginStop(ctx context.Context, c *container, grace time.Duration) bool {
	drained, _ := w.route(ctx, specs.IsReady(w.reported()))
	if ctx.Err() != nil || time.Now().Before(drained) {
		w.wakeAt(drained)
		return false
	}
	a := c.attempt
	message := "Stopping container " + c.spec.Name
	if f := a.fault.Load(); f != nil {
		message = f.message
	}
	w.event("Killing", message)
	a.stop.began = time.Now()
	a.stop.preStopDue = c.hooks().PreStop != nil && grace > 0
	return true
}

// startPreStop starts the hook once the pod has no requests. Requests that never end leave it half the grace period.
func (w *worker) startPreStop(ctx context.Context, c *container, grace time.Duration, busy bool) {
	s := c.attempt.stop
	if !s.preStopDue {
		return
	}
	if latest := s.began.Add(grace / 2); busy && time.Now().Before(latest) {
		w.wakeAt(latest)
		return
	}
	s.preStopDue = false
	s.preStop = w.startHook(ctx, c, "PreStop", c.hooks().PreStop)
}

func (w *worker) signal(ctx context.Context, c *container, signal string) bool {
	began := time.Now()
	err := w.signalling.do(ctx, w.workload(), func() error { return w.runtime.Signal(ctx, c.attempt.id, signal) })
	if err != nil {
		w.warnKillFailed(ctx, c.attempt, fmt.Errorf("container %s: %w", c.spec.Name, err))
	}
	if err != nil || time.Since(began) > slowStop { // no event comes from a shim that hangs
		w.inspectLater()
	}
	return err == nil
}

// warnKillFailed warns once of each failure, however often it is repeated.
func (w *worker) warnKillFailed(ctx context.Context, a *attempt, err error) {
	if errors.Is(err, ErrUnavailable) || ctx.Err() != nil || slices.Contains(a.killFailures, err.Error()) {
		return
	}
	a.killFailures = append(a.killFailures[max(len(a.killFailures)-1, 0):], err.Error())
	w.warn("FailedKillPod", "Cannot signal "+err.Error())
}

// checkpointStop checkpoints the progress of a slow stop. Without a checkpoint, the next agent begins the stop again,
// rather than kill a process that never got its stop signal.
func (w *worker) checkpointStop(ctx context.Context, a *attempt) {
	info, seen := w.observed[a.id]
	if !seen || a.stop.killed {
		return
	}
	signalled := !a.stop.signalled.IsZero()
	saved := info.Note.Stop
	if saved != nil && saved.Signalled == signalled && equality.Semantic.DeepEqual(saved.Termination, w.termination) {
		return
	}
	if due := a.stop.began.Add(slowStop); time.Now().Before(due) {
		w.wakeAt(due)
		return
	}
	w.updateCheckpoint(ctx, a, func(checkpoint *Checkpoint) {
		checkpoint.Pod.DeletionTimestamp = w.pod.DeletionTimestamp
		checkpoint.Pod.DeletionGracePeriodSeconds = w.pod.DeletionGracePeriodSeconds
		checkpoint.Stop = &StopCheckpoint{
			Began:       w.node.Now().Elapsed - time.Since(a.stop.began),
			Signalled:   signalled,
			Termination: w.termination,
		}
	})
}
