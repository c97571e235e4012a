package pod

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"berth/specs"
)

// retryDelay is how soon a worker looks again when the runtime left it in doubt.
const retryDelay = time.Second

// worker runs one pod. Whatever wakes it, it does the same: read the record,
// look at the containers, do what is due and report. So recovery after a crash is just its first round.
type worker struct {
	*Manager
	key  specs.Key
	uid  types.UID
	wake chan struct{}
	// helpers are its probes and pulls.
	helpers sync.WaitGroup

	hintsMu sync.Mutex
	hints   []string // container IDs to look at
	hinted  bool     // whether to look, even if there are none

	// The rest belongs to the worker's goroutine.
	pod        *corev1.Pod
	slots      []*slot              // one for each container of the spec
	ids        sets.Set[string]     // containers that may exist
	containers map[string]Container // those of them that have been seen
	stale      bool                 // what it knows of them is in doubt
	sandbox    *Sandbox
	last       Report
	next       time.Time // when to wake by itself; zero for never
	cleanup    backoff
	cleanedUp  bool
}

func newWorker(m *Manager, key specs.Key, uid types.UID) *worker {
	return &worker{
		Manager: m, key: key, uid: uid, wake: make(chan struct{}, 1),
		ids: sets.New[string](), containers: map[string]Container{}, cleanup: quickBackoff,
	}
}

// poke wakes the worker. A burst of pokes makes one round.
func (w *worker) poke() { nudge(w.wake) }

// look wakes the worker and has it ask the runtime about its containers, these among them.
func (w *worker) look(ids ...string) {
	w.hintsMu.Lock()
	w.hints, w.hinted = append(w.hints, ids...), true
	w.hintsMu.Unlock()
	w.poke()
}

func (w *worker) takeHints() {
	w.hintsMu.Lock()
	defer w.hintsMu.Unlock()
	w.ids.Insert(w.hints...)
	w.stale = w.stale || w.hinted
	w.hints, w.hinted = nil, false
}

func (w *worker) wakeAt(t time.Time) {
	if w.next.IsZero() || t.Before(w.next) {
		w.next = t
	}
}

// doubt has the worker look at its containers again shortly.
func (w *worker) doubt() {
	w.stale = true
	w.wakeAt(time.Now().Add(retryDelay))
}

func (w *worker) run(ctx context.Context) {
	ctx, cancel := context.WithCancel(ctx)
	defer w.helpers.Wait()
	defer cancel()
	for {
		select {
		case <-ctx.Done():
			return
		case <-w.wake:
		case <-w.alarm():
		}
		if !w.reload() {
			return
		}
		w.next = time.Time{}
		w.round(ctx)
	}
}

func (w *worker) alarm() <-chan time.Time {
	if w.next.IsZero() {
		return nil
	}
	return time.After(time.Until(w.next))
}

// reload reads the pod's record, and reports whether there still is one.
func (w *worker) reload() bool {
	record, ok := w.node.Get(w.key)
	if !ok || record.Object.GetUID() != w.uid {
		return false
	}
	first := w.pod == nil
	w.pod = record.Object.(*corev1.Pod)
	if first {
		w.resume(record)
	}
	for i, s := range w.slots {
		s.spec = &w.pod.Spec.Containers[i]
	}
	return true
}

// resume takes up where the stored status left off, so that a restart of the agent resets nothing.
func (w *worker) resume(record specs.Record) {
	w.last = Report{Key: w.key, UID: w.uid, Status: w.pod.Status, ReadySince: record.Ready}
	for _, spec := range w.pod.Spec.Containers {
		s := resumeSlot(spec.Name, w.pod.Status.ContainerStatuses)
		if s.run != nil {
			w.ids.Insert(s.run.id)
		}
		w.slots = append(w.slots, s)
	}
	if sandbox, ok := w.sandboxes.Lookup(w.pod); ok {
		w.sandbox = &sandbox
	}
}

func (w *worker) round(ctx context.Context) {
	// Without the runtime it still probes and reports, from what it last knew.
	inTouch := w.isSurveyed()
	w.takeHints()
	inTouch = inTouch && w.observe(ctx) && w.syncLabels(ctx)
	if ctx.Err() != nil {
		return
	}
	w.report(ctx, inTouch) // before anything slow, so that an exit takes the pod out of service at once
	if !inTouch {
		return
	}
	switch {
	case specs.IsTerminal(w.pod):
	case w.pod.DeletionTimestamp != nil:
		for _, s := range w.slots {
			w.stop(ctx, s, time.Duration(*w.pod.DeletionGracePeriodSeconds)*time.Second)
		}
	default:
		for _, s := range w.slots {
			w.advance(ctx, s)
		}
	}
	if ctx.Err() == nil {
		w.report(ctx, !w.stale)
		w.cleanUp(ctx)
	}
}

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
		if _, seen := w.containers[id]; finished || seen && !w.isCurrent(id) {
			errs = append(errs, w.remove(ctx, id))
		}
	}
	if finished && len(w.ids) == 0 && !w.cleanedUp {
		errs = append(errs, w.sandboxes.Remove(w.uid))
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
	if err := w.stopping.do(ctx, func() error { return w.runtime.Remove(ctx, id) }); err != nil {
		return fmt.Errorf("removing container %s: %w", id, err)
	}
	w.forget(id)
	return nil
}

func (w *worker) forget(id string) {
	w.ids.Delete(id)
	delete(w.containers, id)
}

func (w *worker) tell(reason, message string) {
	w.node.Event(w.pod, corev1.EventTypeNormal, reason, message)
}

func (w *worker) warn(reason, message string) {
	w.node.Event(w.pod, corev1.EventTypeWarning, reason, message)
}
