package pod

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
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
	// probed comes with a wake when a probe has a new verdict; see await.
	probed chan struct{}
	// helpers are its probes, hooks and pulls.
	helpers   sync.WaitGroup
	news      atomic.Bool // see Manager.Wake
	halted    atomic.Bool // see Manager.Halt
	resyncDue atomic.Bool // see Manager.resyncAll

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
	refresh    volumeRefresh
	last       Report
	next       time.Time // when to wake by itself; zero for never
	cleanup    backoff
	cleanedUp  bool
	panics     map[step]backoff
}

func newWorker(m *Manager, key specs.Key, uid types.UID) *worker {
	return &worker{
		Manager: m, key: key, uid: uid, wake: make(chan struct{}, 1), probed: make(chan struct{}, 1),
		ids: sets.New[string](), containers: map[string]Container{}, cleanup: quickBackoff,
		refresh: volumeRefresh{retry: quickBackoff}, panics: map[step]backoff{},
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
		w.next = time.Time{}
		exists := true
		loaded := w.try(stepLoad, func() { exists = w.reload() })
		if !exists {
			return
		}
		if loaded {
			w.try(stepRound, func() { w.round(ctx) })
		}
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
	w.pod = record.Object.(*corev1.Pod)
	if w.slots == nil {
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
	var slots []*slot
	for spec := range specs.AllContainers(&w.pod.Spec) {
		s := resumeSlot(spec.Name, statuses)
		if len(slots) < len(w.pod.Spec.InitContainers) {
			s.role = preparer
			if specs.IsSidecar(spec) {
				s.role = sidecar
			}
		}
		if s.run != nil {
			w.ids.Insert(s.run.id)
			rebooted := w.sandbox == nil // probably
			wasUnknown := w.pod.Status.Phase == corev1.PodUnknown && !s.run.ready.Load()
			s.run.unknown = s.run.mayBeAlive() && (rebooted || wasUnknown)
		}
		slots = append(slots, s)
	}
	w.slots = slots
}

func (w *worker) round(ctx context.Context) {
	// Without the runtime it still probes and reports, from what it last knew.
	surveyed, inTouch := w.isSurveyed(), false
	w.takeHints()
	w.try(stepObserve, func() {
		w.takeNews()
		inTouch = surveyed && w.observe(ctx) && w.syncLabels(ctx)
	})
	if ctx.Err() != nil {
		return
	}
	w.tryReport(ctx, inTouch) // before anything slow, so that an exit takes the pod out of service at once
	w.try(stepRefresh, w.refreshVolumes)
	w.mentionAbsence()
	if !inTouch {
		return
	}
	halting := w.halting.Load()
	switch {
	case specs.IsTerminal(w.pod):
	case w.pod.DeletionTimestamp != nil:
		w.try(stepStop, func() { w.stopAll(ctx, seconds(*w.pod.DeletionGracePeriodSeconds)) })
	case w.finished() || halting:
		w.try(stepStop, func() { w.stopAll(ctx, w.gracePeriod()) })
	default:
		w.try(stepRun, func() { w.advanceAll(ctx) })
	}
	if ctx.Err() == nil {
		w.tryReport(ctx, !w.stale)
		w.halted.Store(halting && w.ended())
		w.try(stepCleanUp, func() { w.cleanUp(ctx) })
	}
}

func (w *worker) tryReport(ctx context.Context, certain bool) {
	w.try(stepReport, func() { w.report(ctx, certain) })
}

// takeNews acts on Manager.Wake and Manager.resyncAll.
func (w *worker) takeNews() {
	news, resync := w.news.Swap(false), w.resyncDue.Swap(false)
	if news {
		for _, s := range w.slots {
			s.setup.reset()
		}
	}
	if news || resync {
		w.readdress()
	}
	if resync && !specs.IsTerminal(w.pod) && !equality.Semantic.DeepEqual(w.pod.Status, w.last.Status) {
		w.node.Report(w.last)
	}
}

// workload is what the pod shares with its replicas, or its own UID if it has none.
func (w *worker) workload() types.UID {
	if owner := metav1.GetControllerOf(w.pod); owner != nil {
		return owner.UID
	}
	return w.uid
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
