package pod

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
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
	// helpers are its probes, hooks and pulls.
	helpers sync.WaitGroup
	news    atomic.Bool // see Manager.Poke
	halted  atomic.Bool // see Manager.Halt

	hintsMu sync.Mutex
	hints   []string // container IDs to look at
	hinted  bool     // whether to look, even if there are none

	// The rest belongs to the worker's goroutine.
	pod        *corev1.Pod
	slots      []*slot              // one for each container of the spec, in the order in which they start
	ids        sets.Set[string]     // containers that may exist
	containers map[string]Container // those of them that have been seen
	stale      bool                 // what it knows of them is in doubt
	recovered  bool                 // its containers know more than its record, and have not been looked at yet
	toldAway   bool
	sandbox    *Sandbox
	obstacle   string // why the pod cannot be given what it needs of the host
	projected  string // the version of the inputs that its volumes show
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
	for i, spec := range slices.Collect(specs.AllContainers(&w.pod.Spec)) {
		w.slots[i].spec = spec
	}
	return true
}

// resume takes up where the stored status left off, so that a restart of the agent resets nothing.
func (w *worker) resume(record specs.Record) {
	w.last = Report{Key: w.key, UID: w.uid, Status: w.pod.Status, ReadySince: record.Ready}
	w.recovered = w.pod.Status.Phase == corev1.PodRunning && len(w.pod.Status.ContainerStatuses) == 0
	if sandbox, ok := w.sandboxes.Lookup(w.pod); ok {
		w.sandbox = &sandbox
		w.recovered = w.recovered || sandbox.Serving && !specs.IsReady(w.pod)
	}
	statuses := specs.AllStatuses(w.pod)
	for spec := range specs.AllContainers(&w.pod.Spec) {
		s := resumeSlot(spec.Name, statuses)
		if len(w.slots) < len(w.pod.Spec.InitContainers) {
			if s.role = preparer; specs.IsSidecar(spec) {
				s.role = sidecar
			}
		}
		if s.run != nil {
			w.ids.Insert(s.run.id)
			s.run.unknown = s.run.mayBeAlive() && w.sandbox == nil // the host has probably rebooted
		}
		w.slots = append(w.slots, s)
	}
}

func (w *worker) round(ctx context.Context) {
	if w.news.Swap(false) {
		for _, s := range w.slots {
			s.setup.reset()
		}
		w.readdress()
	}
	// Without the runtime it still probes and reports, from what it last knew.
	inTouch := w.isSurveyed()
	w.takeHints()
	inTouch = inTouch && w.observe(ctx) && w.syncLabels(ctx)
	if ctx.Err() != nil {
		return
	}
	w.report(ctx, inTouch) // before anything slow, so that an exit takes the pod out of service at once
	w.refreshVolumes()
	w.mentionAbsence()
	if !inTouch {
		return
	}
	halting := w.halting.Load()
	switch {
	case specs.IsTerminal(w.pod):
	case w.pod.DeletionTimestamp != nil:
		w.stopAll(ctx, seconds(*w.pod.DeletionGracePeriodSeconds))
	case w.finished() || halting:
		w.stopAll(ctx, w.gracePeriod())
	default:
		w.advanceAll(ctx)
	}
	if ctx.Err() == nil {
		w.report(ctx, !w.stale)
		w.halted.Store(halting && w.ended())
		w.cleanUp(ctx)
	}
}

// mentionAbsence says once why a pod that should start or stop does neither.
func (w *worker) mentionAbsence() {
	stuck := w.away.Load() && !specs.IsTerminal(w.pod) && (w.pod.DeletionTimestamp != nil || w.last.Status.Phase != corev1.PodRunning)
	if stuck && !w.toldAway {
		w.warn("RuntimeAway", "containerd is not answering; the pod's containers cannot start or stop until it does")
	}
	w.toldAway = stuck
}

func (w *worker) tell(reason, message string) {
	w.node.Event(w.pod, corev1.EventTypeNormal, reason, message)
}

func (w *worker) warn(reason, message string) {
	w.node.Event(w.pod, corev1.EventTypeWarning, reason, message)
}
