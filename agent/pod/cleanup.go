package pod

import (
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"berth/specs"
)

// cleanUp removes what is no longer needed. It runs last and is retried with a back-off. Only the removal of the
// pod's record waits for it.
func (w *worker) cleanUp(ctx context.Context) {
	deleted := w.pod.DeletionTimestamp != nil
	// A pod's containers stay until the store has its terminal phase: they are the only proof of how it has ended.
	// That is of no interest in a deleted pod that was meant to run for ever.
	runsForEver := w.pod.Spec.RestartPolicy == corev1.RestartPolicyAlways
	finished := specs.IsTerminal(w.pod) || deleted && runsForEver && w.allExited()
	if !w.cleanup.due() {
		w.wakeAt(w.cleanup.until)
		return
	}
	if finished && !deleted && len(w.observed) > 0 {
		w.saveOutcome()
	}
	var errs []error
	for id := range w.ids {
		if _, seen := w.observed[id]; finished || seen && !w.isNeeded(id) {
			errs = append(errs, w.remove(ctx, id))
		}
	}
	if finished && len(w.ids) == 0 && !w.cleanedUp {
		w.leaveNetwork()
		errs = append(errs, w.removePause(ctx), w.sandboxes.Remove(w.uid), w.volumes.Remove(w.uid))
		w.sandbox = nil
		w.cleanedUp = errors.Join(errs...) == nil
	}
	if deleted && w.cleanedUp {
		errs = append(errs, w.logs.remove(w.uid))
	}
	if err := errors.Join(errs...); err != nil {
		if ctx.Err() == nil {
			w.warn("FailedCleanUp", err.Error())
		}
		w.wakeAt(w.cleanup.fail())
		return
	}
	w.cleanup.reset()
	if deleted && w.cleanedUp && len(w.ids) == 0 {
		w.last.Gone = true
		w.node.Report(w.last)
	}
}

func (w *worker) remove(ctx context.Context, id string) error {
	var err error
	workload := w.workload()
	w.await(ctx, func() {
		err = w.removing.do(ctx, workload, func() error { return w.runtime.Remove(ctx, id) })
	})
	if err != nil {
		return fmt.Errorf("removing container %s: %w", id, err)
	}
	w.forget(id)
	return nil
}

func (w *worker) forget(id string) {
	w.ids.Delete(id)
	delete(w.observed, id)
}

// isNeeded reports whether an ID is that of some container's latest attempt. An init container that has succeeded, or
// an ephemeral one that has exited, is removed with its shim once the store has its status.
func (w *worker) isNeeded(id string) bool {
	i := slices.IndexFunc(w.containers, func(c *container) bool { return c.attempt != nil && c.attempt.id == id })
	if i < 0 {
		return false
	}
	role := w.containers[i].role
	hasEnded := func(stored corev1.ContainerStatus) bool {
		exit := stored.State.Terminated
		return IDOf(stored.ContainerID) == id && exit != nil &&
			(role == ephemeral || role == initContainer && exit.ExitCode == 0)
	}
	return !slices.ContainsFunc(specs.AllStatusesWithEphemeral(w.pod), hasEnded)
}
