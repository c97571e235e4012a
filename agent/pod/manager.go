package pod

import (
	"cmp"
	"context"
	"maps"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"berth/agent/inputs"
	"berth/agent/volume"
	"berth/internal/sleep"
	"berth/specs"
)

// Node is what workers need of the agent.
type Node interface {
	Now() specs.Now
	Get(specs.Key) (specs.Record, bool)
	Pods() []specs.Record
	// Recover stores a pod that was rebuilt from its containers.
	Recover(context.Context, *corev1.Pod) error
	// Accounted is called once every container has a pod record, and before any container is started or stopped. exists
	// reports whether a pod has containers.
	Accounted(exists func(types.UID) bool) error
	// Relabel stores an edit of a pod's labels before it returns.
	Relabel(*corev1.Pod, LabelEdit) error
	// Report and Event return at once. A report replaces an earlier one that is still waiting.
	Report(Report)
	Event(pod *corev1.Pod, eventType, reason, message string)
}

// Report is a pod's status as its worker has observed it.
type Report struct {
	Key        specs.Key
	UID        types.UID
	Status     corev1.PodStatus
	ReadySince time.Duration // elapsed time
	// Gone says that a deleted pod has been cleaned up, so that its record can be removed.
	Gone bool
}

// Parts holds a manager's dependencies.
type Parts struct {
	Runtime   Runtime
	Sandboxes Sandboxes
	Policies  Policies // optional
	Ingress   Ingress  // optional
	Data      Data     // optional
	Volumes   volume.Volumes
	Logs      Logs
	Host      inputs.Host
	Log       *zap.Logger
}

// Manager keeps a worker for each pod, and passes the runtime's events on to the workers.
type Manager struct {
	node      Node
	traffic   Traffic
	policies  Policies
	ingress   Ingress
	data      Data
	runtime   Runtime
	sandboxes Sandboxes
	volumes   volume.Volumes
	logs      Logs
	host      inputs.Host
	log       *zap.Logger

	halting     atomic.Bool // the host is shutting down
	unavailable atomic.Bool // the runtime has stopped answering
	pulls       pulls
	running     sync.WaitGroup
	// Signals have a limiter of their own, so that no grace period is spent waiting for removals.
	starting, signalling, removing limiter
	// synced is closed after the first relist. Until then no worker knows its containers, so none
	// starts or stops anything.
	synced chan struct{}
	// freezing is full while some pods are frozen.
	freezing chan struct{}

	mu      sync.Mutex
	workers map[types.UID]*worker
	found   map[types.UID][]string // container IDs from the last relist
	// unrecovered has the pods that the last relist found without a record, and could not give one.
	unrecovered map[specs.Key]bool
	// See untilImagesChange.
	images        context.Context
	imagesChanged context.CancelFunc
}

// NewManager returns a manager with no pods.
func NewManager(node Node, traffic Traffic, parts Parts) *Manager {
	limit := 4 * runtime.NumCPU() // more at once finishes no sooner
	return &Manager{
		node:       node,
		traffic:    traffic,
		policies:   cmp.Or[Policies](parts.Policies, noPolicies{}),
		ingress:    parts.Ingress,
		data:       parts.Data,
		runtime:    parts.Runtime,
		sandboxes:  parts.Sandboxes,
		volumes:    parts.Volumes,
		logs:       parts.Logs,
		host:       parts.Host,
		log:        parts.Log,
		pulls:      pulls{runtime: parts.Runtime, log: parts.Log, running: map[string]*pull{}},
		starting:   limiter{limit: limit},
		signalling: limiter{limit: limit},
		removing:   limiter{limit: limit},
		synced:     make(chan struct{}),
		freezing:   make(chan struct{}, 1),
		workers:    map[types.UID]*worker{},
	}
}

// Synced is closed after the first relist, when every existing container has a pod record.
func (m *Manager) Synced() <-chan struct{} { return m.synced }

// Sync tells a pod's worker that its record has changed or gone, starting one if need be.
// Workers end with ctx, and leave their containers running.
//
// If the pod was already running, Traffic knows its endpoint by the time Sync returns.
func (m *Manager) Sync(ctx context.Context, pod specs.Object) {
	w, isNew := m.workerFor(pod)
	if !isNew {
		w.notify()
		return
	}
	// The host and the router can be slow, so no lock is held here.
	w.try(stepLoad, func() {
		if w.reload() {
			w.offer(specs.IsReady(w.pod))
		}
	})
	m.running.Go(func() {
		w.run(ctx)
		if ctx.Err() == nil {
			w.try(stepLeave, w.leaveNetwork)
		}
		m.mu.Lock()
		defer m.mu.Unlock()
		delete(m.workers, w.uid)
	})
}

func (m *Manager) workerFor(pod specs.Object) (w *worker, isNew bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	uid := pod.GetUID()
	if w, ok := m.workers[uid]; ok {
		return w, false
	}
	w = newWorker(m, specs.KeyOf(pod), uid)
	w.requestInspect(m.found[uid]...)
	m.workers[uid] = w
	return w, true
}

// Wake tells a pod's worker that something which it may be waiting for has changed, so that it tries again at once.
func (m *Manager) Wake(uid types.UID) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if w, ok := m.workers[uid]; ok {
		w.retryNow.Store(true)
		w.notify()
	}
}

func (m *Manager) notifyAll() {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, w := range m.workers {
		w.notify()
	}
}

// resyncAll makes each worker recheck what it is otherwise notified of only once.
func (m *Manager) resyncAll() {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, w := range m.workers {
		w.resyncDue.Store(true)
		w.notify()
	}
}

// Halt stops every pod as a deletion would, and starts none any more. It returns when they have
// stopped, or ctx has ended.
func (m *Manager) Halt(ctx context.Context) error {
	m.halting.Store(true)
	m.notifyAll()
	for {
		m.mu.Lock()
		workers := slices.Collect(maps.Values(m.workers))
		m.mu.Unlock()
		busy := slices.ContainsFunc(workers, func(w *worker) bool { return !w.halted.Load() })
		if !busy {
			return nil
		}
		if !sleep.For(ctx, 20*time.Millisecond) {
			return ctx.Err()
		}
	}
}

// Wait returns when every worker has ended. Sync must not be called any more.
func (m *Manager) Wait() {
	m.running.Wait()
	m.pulls.wait()
}

func (m *Manager) containerChanged(id string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if w, ok := m.workers[podOfID(id)]; ok {
		w.requestInspect(id)
	}
}
