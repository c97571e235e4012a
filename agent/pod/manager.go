package pod

import (
	"context"
	"runtime"
	"sync"
	"time"

	"go.uber.org/zap"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"berth/specs"
)

// Node is what workers need of the agent.
type Node interface {
	Now() specs.Now
	Get(specs.Key) (specs.Record, bool)
	Pods() []specs.Record
	// Recover stores a pod that was rebuilt from its containers.
	Recover(context.Context, *corev1.Pod) error
	// Relabel stores an edit of a pod's labels before it returns.
	Relabel(*corev1.Pod, LabelEdit) error
	// Report and Event return at once. A report replaces an earlier one that is still waiting.
	Report(Report)
	Event(pod *corev1.Pod, eventType, reason, message string)
}

// Report is what a worker has found.
type Report struct {
	Key        specs.Key
	UID        types.UID
	Status     corev1.PodStatus
	ReadySince time.Duration // elapsed time
	// Gone says that a deleted pod has left nothing behind, so that its record can go.
	Gone bool
}

// Manager keeps a worker for each pod, and passes on to them what happens in the runtime.
type Manager struct {
	node      Node
	runtime   Runtime
	sandboxes Sandboxes
	logs      Logs
	log       *zap.Logger

	pulls              pulls
	starting, stopping limiter
	running            sync.WaitGroup
	// surveyed is closed once the runtime's containers have been listed. Until
	// then no worker knows what it has, so none starts or stops anything.
	surveyed chan struct{}

	mu      sync.Mutex
	workers map[types.UID]*worker
	found   map[types.UID][]string // container IDs from the last survey
}

// NewManager returns a manager with no pods.
func NewManager(node Node, containers Runtime, sandboxes Sandboxes, logs Logs, log *zap.Logger) *Manager {
	width := 2 * runtime.NumCPU() // more at once finishes no sooner
	return &Manager{
		node: node, runtime: containers, sandboxes: sandboxes, logs: logs, log: log,
		pulls:    pulls{runtime: containers, running: map[string]*pull{}},
		starting: make(limiter, width), stopping: make(limiter, width),
		surveyed: make(chan struct{}), workers: map[types.UID]*worker{},
	}
}

// Surveyed is closed once the containers that were there before have been accounted for.
func (m *Manager) Surveyed() <-chan struct{} { return m.surveyed }

// Sync tells a pod's worker that its record has changed or gone, starting one if need be.
// Workers end with ctx, and leave their containers running.
func (m *Manager) Sync(ctx context.Context, pod specs.Object) {
	m.mu.Lock()
	defer m.mu.Unlock()
	uid := pod.GetUID()
	if w, ok := m.workers[uid]; ok {
		w.poke()
		return
	}
	w := newWorker(m, specs.KeyOf(pod), uid)
	w.look(m.found[uid]...)
	m.workers[uid] = w
	m.running.Go(func() {
		w.run(ctx)
		m.mu.Lock()
		defer m.mu.Unlock()
		delete(m.workers, uid)
	})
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
		w.look(id)
	}
}

// limiter bounds how many workers do something costly at once.
type limiter chan struct{}

// do runs work in its turn. Work that hangs gives up its place, so that it holds up no other pod.
func (l limiter) do(ctx context.Context, work func() error) error {
	const patience = 3 * time.Second
	select {
	case l <- struct{}{}:
	case <-ctx.Done():
		return ctx.Err()
	}
	leave := sync.OnceFunc(func() { <-l })
	defer leave()
	defer time.AfterFunc(patience, leave).Stop()
	return work()
}
