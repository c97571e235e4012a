package pod

import (
	"context"
	"errors"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"
)

const reasonOOM = "OOMKilled"

// observe brings the slots up to date with the runtime, if there is reason to.
// It reports whether the worker now knows enough to act.
func (w *worker) observe(ctx context.Context) bool {
	if !w.stale {
		return true
	}
	for _, id := range sets.List(w.ids) {
		var c Container
		var err error
		w.await(ctx, func() { c, err = w.runtime.Inspect(ctx, id) })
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
	w.recovered = false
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
	if r == nil {
		return
	}
	c, exists := w.containers[r.id]
	if exists && !r.noted {
		w.takeNote(s, c.Note)
	}
	if r.exit != nil {
		if c.OOMKilled && r.exit.Reason != reasonOOM { // word of it can come after the exit
			r.end(r.exit.ExitCode, reasonOOM, r.exit.Message, c.ExitedAt)
		}
		return
	}
	r.unknown, r.kernel = c.State == Unknown || c.State == Created, c.KernelState
	w.checkShim(ctx, s, c)
	switch c.State {
	case Running, Unknown:
	case Created:
		w.try(stepRun, func() { w.startProcess(ctx, s) })
	case Exited:
		reason := "Error"
		if c.OOMKilled {
			reason = reasonOOM
		} else if c.ExitCode == 0 {
			reason = "Completed"
		}
		r.end(c.ExitCode, reason, w.logs.lastWords(r.id, s.spec.TerminationMessagePolicy, c.ExitCode != 0), c.ExitedAt)
	case Absent:
		cause := "its shim was killed, containerd lost its state, or it ended while containerd was down"
		if w.sandbox == nil {
			cause = "the host was rebooted"
		} else if r.unknown = !w.signal(ctx, s, killSignal); r.unknown { // it may run on unseen, and must not run twice
			return
		}
		r.end(255, "Unknown", "containerd has no record of how the process ended: "+cause, time.Now())
	}
}

// takeNote learns what an earlier agent knew of a run.
func (w *worker) takeNote(s *slot, note *Checkpoint) {
	// The node's clock starts over if the store is lost, and then nothing is older than this agent.
	moment := func(elapsed time.Duration) time.Time { return time.Now().Add(min(elapsed-w.node.Now().Elapsed, 0)) }
	r := s.run
	r.noted, r.stopSignal, r.hooked, s.crashes = true, note.StopSignal, r.hooked || note.Hooked, note.Crashes
	if note.Began != 0 {
		r.since = moment(note.Began)
	}
	if note.Stop != nil {
		r.stop = (&stop{began: moment(note.Stop.Began)})
		if note.Stop.Signalled {
			r.stop.signalled = r.stop.began
		} else if s.hooks().PreStop != nil {
			r.stop = &stop{} // the hook died with the agent, and gets another go
		}
	}
	if w.recovered && w.sandbox != nil && w.sandbox.Serving {
		r.startedUp.Store(true)
		r.ready.Store(true)
	}
}

// amendNote saves something about a run for the next agent. If that fails, that one repeats a step.
func (w *worker) amendNote(ctx context.Context, r *run, amend func(*Checkpoint)) {
	c, seen := w.containers[r.id]
	if !seen {
		return
	}
	note := *c.Note
	note.Pod = new(*note.Pod)
	amend(&note)
	if w.runtime.Annotate(ctx, r.id, note, nil) == nil {
		c.Note = &note
		w.containers[r.id] = c
	}
}
