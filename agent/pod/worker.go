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

// retryDelay is how soon a worker inspects its containers again after an inconclusive call.
const retryDelay = time.Second

// worker runs one pod. Whatever wakes it, it does the same sync: read the record, inspect the containers, start or stop
// them and report. So recovery after a crash is just its first sync.
type worker struct {
	*Manager
	key  specs.Key
	uid  types.UID
	wake chan struct{}
	// probed is signalled together with wake when a probe's result changes; see await.
	probed chan struct{}
	// helpers are its probes, hooks and pulls.
	helpers   sync.WaitGroup
	retryNow  atomic.Bool // see Manager.Wake
	halted    atomic.Bool // see Manager.Halt
	resyncDue atomic.Bool // see Manager.resyncAll
	// freezes counts its freezes and thaws, and so is odd while the pod is frozen.
	freezes atomic.Uint32

	hintsMu sync.Mutex
	hints   []string // container IDs to inspect
	hinted  bool     // whether to inspect, even if hints is empty

	// The rest belongs to the worker's goroutine.
	pod               *corev1.Pod
	termination       *specs.Termination   // see terminate
	created           time.Duration        // the elapsed time of the pod's creation
	containers        []*container         // in the order in which they start
	ids               sets.Set[string]     // the runtime's containers that may exist
	observed          map[string]Container // the ones that have been inspected
	stale             bool                 // observed may be out of date
	recovered         bool                 // its containers are newer than its record, and not yet inspected
	warnedUnavailable bool
	sandbox           *Sandbox
	unschedulable     string // why the pod cannot have its claims or host ports
	refresh           volumeRefresh
	storage           *storageMonitor // nil if the pod has no limits on disk space
	last              Report
	next              time.Time // when to wake by itself; zero for never
	cleanup           backoff
	outcomeSaved      bool
	cleanedUp         bool
	panics            map[step]backoff
}

func newWorker(m *Manager, key specs.Key, uid types.UID) *worker {
	return &worker{
		Manager:  m,
		key:      key,
		uid:      uid,
		wake:     make(chan struct{}, 1),
		probed:   make(chan struct{}, 1),
		ids:      sets.New[string](),
		observed: map[string]Container{},
		cleanup:  quickBackoff,
		refresh:  volumeRefresh{retry: quickBackoff},
		panics:   map[step]backoff{},
	}
}

// notify wakes the worker. A burst of calls causes one sync.
func (w *worker) notify() { trySend(w.wake) }

// requestInspect wakes the worker and makes it inspect its containers, including these.
func (w *worker) requestInspect(ids ...string) {
	w.hintsMu.Lock()
	w.hints = append(w.hints, ids...)
	w.hinted = true
	w.hintsMu.Unlock()
	w.notify()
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

// inspectLater makes the worker inspect its containers again after retryDelay.
func (w *worker) inspectLater() {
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
		case <-w.timer():
		}
		w.next = time.Time{}
		exists := true
		loaded := w.try(stepLoad, func() { exists = w.reload() })
		if !exists {
			return
		}
		if loaded {
			w.try(stepSync, func() { w.sync(ctx) })
		}
	}
}

func (w *worker) timer() <-chan time.Time {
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
	w.created = record.Created
	w.termination = w.termination.Merge(record.Termination)
	if w.containers == nil {
		w.resume(record)
	}
	for i, spec := range slices.Collect(specs.AllContainers(&w.pod.Spec)) {
		w.containers[i].spec = spec
	}
	w.loadEphemeral()
	return true
}

// resume initializes the worker from the stored status, so that a restart of the agent resets nothing.
func (w *worker) resume(record specs.Record) {
	w.last = Report{Key: w.key, UID: w.uid, Status: w.pod.Status, ReadySince: record.Ready}
	w.recovered = w.pod.Status.Phase == corev1.PodRunning && len(w.pod.Status.ContainerStatuses) == 0
	if sandbox, ok := w.sandboxes.Lookup(w.pod); ok {
		w.sandbox = &sandbox
		w.recovered = w.recovered || sandbox.Serving && !specs.IsReady(w.pod)
	}
	statuses := specs.AllStatuses(w.pod)
	var containers []*container
	for spec := range specs.AllContainers(&w.pod.Spec) {
		c := resumeContainer(spec.Name, statuses)
		if len(containers) < len(w.pod.Spec.InitContainers) {
			c.role = initContainer
			if specs.IsSidecar(spec) {
				c.role = sidecar
			}
		}
		if c.attempt != nil {
			w.ids.Insert(c.attempt.id)
			rebooted := w.sandbox == nil // probably
			wasUnknown := w.pod.Status.Phase == corev1.PodUnknown && !c.attempt.ready.Load()
			c.attempt.unknown = c.attempt.mayBeAlive() && (rebooted || wasUnknown)
		}
		containers = append(containers, c)
	}
	w.containers = containers
}

func (w *worker) sync(ctx context.Context) {
	// Without the runtime it still probes and reports, from what it last knew.
	synced := w.hasSynced()
	upToDate := false
	w.takeHints()
	w.try(stepObserve, func() {
		w.handleRequests()
		upToDate = synced && w.observe(ctx) && w.syncLabels(ctx)
	})
	if ctx.Err() != nil {
		return
	}
	w.tryReport(ctx, upToDate) // before anything slow, so that an exit takes the pod out of service at once
	w.try(stepRefresh, w.refreshVolumes)
	w.warnIfUnavailable()
	if !upToDate {
		return
	}
	w.try(stepStop, w.enforceDeadline)
	halting := w.halting.Load()
	switch {
	case specs.IsTerminal(w.pod):
	case w.terminating():
		w.try(stepStop, func() { w.stopAll(ctx, max(w.terminationGrace(), minTerminationGrace)) })
	case w.finished() || halting:
		w.try(stepStop, func() { w.stopAll(ctx, w.gracePeriod()) })
	default:
		w.try(stepRun, func() { w.syncContainers(ctx) })
	}
	if ctx.Err() == nil {
		w.try(stepStop, func() { w.enforceStorageLimits(ctx) })
		w.tryReport(ctx, !w.stale)
		w.halted.Store(halting && w.allExited())
		w.try(stepCleanUp, func() { w.cleanUp(ctx) })
	}
}

func (w *worker) tryReport(ctx context.Context, certain bool) {
	w.try(stepReport, func() { w.report(ctx, certain) })
}

// handleRequests acts on Manager.Wake and Manager.resyncAll.
func (w *worker) handleRequests() {
	retryNow, resync := w.retryNow.Swap(false), w.resyncDue.Swap(false)
	if retryNow {
		for _, c := range w.containers {
			c.setup.reset()
		}
	}
	if retryNow || resync {
		w.updateHostIP()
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

// warnIfUnavailable warns once when a pod should start or stop, but the runtime is unavailable.
func (w *worker) warnIfUnavailable() {
	pending := w.terminating() || w.last.Status.Phase != corev1.PodRunning
	stuck := w.unavailable.Load() && !specs.IsTerminal(w.pod) && pending
	if stuck && !w.warnedUnavailable {
		w.warn("RuntimeAway", "containerd is not answering; the pod's containers cannot start or stop until it does")
	}
	w.warnedUnavailable = stuck
}

func (w *worker) event(reason, message string) {
	w.node.Event(w.pod, corev1.EventTypeNormal, reason, message)
}

func (w *worker) warn(reason, message string) {
	w.node.Event(w.pod, corev1.EventTypeWarning, reason, message)
}
