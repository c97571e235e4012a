package pod

import (
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"berth/specs"
)

// cleanUp removes what is no longer needed. It comes last and is retried on a
// back-off, and nothing waits for it but the removal of the pod's record.
func (w *worker) cleanUp(ctx context.Context) {
	deleted := w.pod.DeletionTimestamp != nil
	// The containers of a pod that stays are the proof that they have run, until the store has its end.
	finished := specs.IsTerminal(w.pod) || deleted && w.ended()
	if !w.cleanup.due() {
		w.wakeAt(w.cleanup.until)
		return
	}
	var errs []error
	for id := range w.ids {
		if _, seen := w.containers[id]; finished || seen && !w.isNeeded(id) {
			errs = append(errs, w.remove(ctx, id))
		}
	}
	if finished && len(w.ids) == 0 && !w.cleanedUp {
		w.traffic.Remove(w.uid)
		errs = append(errs, w.sandboxes.Remove(w.uid), w.volumes.Remove(w.uid))
		w.sandbox, w.cleanedUp = nil, errors.Join(errs...) == nil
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
	w.await(ctx, func() { err = w.removing.do(ctx, workload, func() error { return w.runtime.Remove(ctx, id) }) })
	if err != nil {
		return fmt.Errorf("removing container %s: %w", id, err)
	}
	w.forget(id)
	return nil
}

func (w *worker) forget(id string) {
	w.ids.Delete(id)
	delete(w.containers, id)
}

// isNeeded reports whether a container is some slot's latest run. An init
// container that has done its work is let go, with its shim, once the store knows.
func (w *worker) isNeeded(id string) bool {
	i := slices.IndexFunc(w.slots, func(s *slot) bool { return s.run != nil && s.run.id == id })
	return i >= 0 && (w.slots[i].role != preparer || !slices.ContainsFunc(w.pod.Status.InitContainerStatuses, func(stored corev1.ContainerStatus) bool {
		return IDOf(stored.ContainerID) == id && stored.State.Terminated != nil && stored.State.Terminated.ExitCode == 0
	}))
}
