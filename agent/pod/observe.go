package pod

import (
	"context"
	"errors"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"
)

const reasonOOM = "OOMKilled"

// observe inspects the pod's containers if the worker's view of them is stale. It reports whether the
// worker now knows enough to act.
func (w *worker) observe(ctx context.Context) bool {
	if !w.stale {
		return true
	}
	for _, id := range sets.List(w.ids) {
		var info Container
		var err error
		w.await(ctx, func() { info, err = w.runtime.Inspect(ctx, id) })
		switch {
		case errors.Is(err, ErrNotFound), err == nil && info.Note == nil:
			w.forget(id)
		case err != nil:
			w.inspectLater()
			return false
		default:
			w.observed[id] = info
		}
	}
	w.stale = false
	for _, c := range w.containers {
		w.observeContainer(ctx, c)
	}
	w.recovered = false
	return true
}

func (w *worker) observeContainer(ctx context.Context, c *container) {
	// The previous agent may have started a later attempt than the stored status shows, just before it ended.
	for id, info := range w.observed {
		checkpoint := info.Note
		isLater := c.attempt == nil || checkpoint.Attempt > c.attempt.number
		if checkpoint.Container == c.spec.Name && checkpoint.Started != nil && isLater {
			c.begin(id, *checkpoint)
		}
	}
	a := c.attempt
	if a == nil {
		return
	}
	info, exists := w.observed[a.id]
	if exists && !a.restored {
		w.restoreCheckpoint(c, info.Note)
	}
	if a.exit != nil {
		if info.OOMKilled && a.exit.Reason != reasonOOM { // the OOM event can come after the exit
			a.end(a.exit.ExitCode, reasonOOM, a.exit.Message, info.ExitedAt)
		}
		return
	}
	a.unknown = info.State == Unknown || info.State == Created
	a.kernel = info.KernelState
	w.checkShim(ctx, c, info)
	switch info.State {
	case Running, Unknown:
	case Created:
		w.try(stepRun, func() { w.startProcess(ctx, c) })
	case Exited:
		reason := "Error"
		if info.OOMKilled {
			reason = reasonOOM
		} else if info.ExitCode == 0 {
			reason = "Completed"
		}
		message := w.logs.terminationMessage(a.id, c.spec.TerminationMessagePolicy, info.ExitCode != 0)
		a.end(info.ExitCode, reason, message, info.ExitedAt)
	case Absent:
		cause := "its shim was killed, containerd lost its state, or it ended while containerd was down"
		if w.sandbox == nil {
			cause = "the host was rebooted"
		} else {
			// The process may still be running, and must not run twice.
			killed := w.signal(ctx, c, killSignal)
			a.unknown = !killed
			if !killed {
				return
			}
		}
		a.end(255, "Unknown", "containerd has no record of how the process ended: "+cause, time.Now())
	}
}

// restoreCheckpoint restores what an earlier agent knew about the latest attempt.
func (w *worker) restoreCheckpoint(c *container, checkpoint *Checkpoint) {
	// The node's clock starts over if the store is lost, and then nothing is older than this agent.
	moment := func(elapsed time.Duration) time.Time { return time.Now().Add(min(elapsed-w.node.Now().Elapsed, 0)) }
	a := c.attempt
	a.restored = true
	a.stopSignal = checkpoint.StopSignal
	a.evictable = checkpoint.Evictable
	a.postStartDone = a.postStartDone || checkpoint.Hooked
	c.crashes = checkpoint.Crashes
	if checkpoint.Began != 0 {
		a.since = moment(checkpoint.Began)
	}
	if checkpoint.Stop != nil {
		w.termination = w.termination.Merge(checkpoint.Stop.Termination)
		a.stop = &stop{began: moment(checkpoint.Stop.Began)}
		if checkpoint.Stop.Signalled {
			a.stop.signalled = a.stop.began
		} else if c.hooks().PreStop != nil {
			a.stop = &stop{} // the hook died with the agent, and is run again
		}
	}
	if w.recovered && w.sandbox != nil && w.sandbox.Serving {
		a.startedUp.Store(true)
		a.ready.Store(true)
	}
}

// updateCheckpoint saves a change to an attempt's checkpoint. If that fails, the next agent repeats a step.
func (w *worker) updateCheckpoint(ctx context.Context, a *attempt, amend func(*Checkpoint)) {
	info, seen := w.observed[a.id]
	if !seen {
		return
	}
	checkpoint := *info.Note
	checkpoint.Pod = new(*checkpoint.Pod)
	amend(&checkpoint)
	if err := w.runtime.Annotate(ctx, a.id, checkpoint, nil); err == nil {
		info.Note = &checkpoint
		w.observed[a.id] = info
	}
}
