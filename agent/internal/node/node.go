// Package node is the agent as the pod workers, the router and the claims' controller see it. It queues their reports
// for the loop's next round, so that the reports of many pods share one commit.
package node

import (
	"cmp"
	"context"
	"maps"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"berth/agent/internal/events"
	"berth/agent/internal/health"
	"berth/agent/internal/recovery"
	"berth/agent/pod"
	"berth/agent/traffic"
	"berth/specs"
	"berth/store"
)

// eventDelay is longer than a container takes to start.
const eventDelay = 500 * time.Millisecond

// Node implements pod.Node, traffic.Node and claims.Node. It is safe for concurrent use.
type Node struct {
	*store.Store
	// Problems is what is wrong with the node now.
	Problems health.Problems

	name   string
	queued chan struct{}

	mu      sync.Mutex
	pending Reports
}

var _ pod.TerminationStore = (*Node)(nil)

// Reports is what waits for the loop.
type Reports struct {
	Pods     map[types.UID]pod.Report
	Services map[types.UID]traffic.Report
	Events   []events.Event
	waiters  []chan struct{}
}

func newReports() Reports {
	return Reports{Pods: map[types.UID]pod.Report{}, Services: map[types.UID]traffic.Report{}}
}

// Done says that the reports have been committed and published.
func (r Reports) Done() {
	for _, waiter := range r.waiters {
		close(waiter)
	}
}

// New returns a node with nothing queued.
func New(objects *store.Store, name string) *Node {
	return &Node{Store: objects, name: name, queued: make(chan struct{}, 1), pending: newReports()}
}

// Queued receives when there is something to Take.
func (n *Node) Queued() <-chan struct{} { return n.queued }

// Take empties the queue. The caller must then call either Done or Requeue.
func (n *Node) Take() Reports {
	n.mu.Lock()
	defer n.mu.Unlock()
	taken := n.pending
	n.pending = newReports()
	return taken
}

// Requeue puts back reports that could not be stored. Newer reports win. The events are left to the caller.
func (n *Node) Requeue(taken Reports) {
	n.mu.Lock()
	defer n.mu.Unlock()
	maps.Copy(taken.Pods, n.pending.Pods)
	maps.Copy(taken.Services, n.pending.Services)
	n.pending.Pods = taken.Pods
	n.pending.Services = taken.Services
	n.pending.waiters = append(taken.waiters, n.pending.waiters...)
}

func (n *Node) enqueue(add func(*Reports)) {
	n.mu.Lock()
	add(&n.pending)
	n.mu.Unlock()
	n.wakeLoop()
}

func (n *Node) wakeLoop() {
	select {
	case n.queued <- struct{}{}:
	default:
	}
}

// Pods lists all stored pods.
func (n *Node) Pods() []specs.Record {
	records, _ := n.List(specs.Pods, "")
	return records
}

// Report queues a pod's status.
func (n *Node) Report(report pod.Report) {
	n.enqueue(func(r *Reports) { r.Pods[report.UID] = report })
}

// ReportService queues a Service's status.
func (n *Node) ReportService(report traffic.Report) {
	n.enqueue(func(r *Reports) { r.Services[report.UID] = report })
}

// Event queues an event about a pod. A normal event waits for the report that nearly always follows it,
// so that the two share a commit.
func (n *Node) Event(about *corev1.Pod, eventType, reason, message string) {
	if eventType != corev1.EventTypeNormal {
		n.RecordEvent(about, eventType, reason, message)
		return
	}
	e := events.Event{About: about, Type: eventType, Reason: reason, Message: message}
	n.mu.Lock()
	n.pending.Events = append(n.pending.Events, e)
	n.mu.Unlock()
	time.AfterFunc(eventDelay, n.wakeLoop)
}

// RecordEvent queues an event about an object, or for nil about the node.
func (n *Node) RecordEvent(about specs.Object, eventType, reason, message string) {
	e := events.Event{About: about, Node: n.name, Type: eventType, Reason: reason, Message: message}
	n.enqueue(func(r *Reports) { r.Events = append(r.Events, e) })
}

// Warn is RecordEvent for a warning.
func (n *Node) Warn(about specs.Object, reason, message string) {
	n.RecordEvent(about, corev1.EventTypeWarning, reason, message)
}

// SetProblem replaces the node's problems for one reason, and records each new message as a warning.
func (n *Node) SetProblem(reason string, messages ...string) {
	for _, message := range n.Problems.Set(reason, messages...) {
		n.Warn(nil, reason, message)
	}
}

// Relabel stores an edit of a pod's labels.
func (n *Node) Relabel(p *corev1.Pod, edit pod.LabelEdit) error {
	return n.Update(func(tx *store.Tx) error {
		record, ok := tx.Get(specs.KeyOf(p))
		if !ok || record.Object.GetUID() != p.UID {
			return nil
		}
		if labels := edit.Apply(record.Object.GetLabels()); !maps.Equal(labels, record.Object.GetLabels()) {
			record.Object = specs.Copy(record.Object)
			record.Object.SetLabels(labels)
			tx.Put(record)
		}
		return nil
	})
}

// SaveTermination implements pod.TerminationStore.
func (n *Node) SaveTermination(p *corev1.Pod, request specs.Termination) error {
	return n.Update(func(tx *store.Tx) error {
		record, ok := tx.Get(specs.KeyOf(p))
		if !ok || record.Object.GetUID() != p.UID {
			return pod.ErrNotFound
		}
		merged := record.Termination.Merge(&request)
		if merged == record.Termination || specs.IsTerminal(record.Object.(*corev1.Pod)) {
			return nil
		}
		record.Object = specs.Copy(record.Object)
		record.Termination = merged
		tx.Put(record)
		return nil
	})
}

// Recover stores a pod that was rebuilt from its containers, and returns once the controllers have seen it.
// A workload that had planned a replacement has then deleted the replacement, before it could be started.
func (n *Node) Recover(ctx context.Context, found *corev1.Pod) error {
	found.Spec.NodeName = cmp.Or(found.Spec.NodeName, n.name)
	if err := recovery.StorePod(n.Store, found); err != nil {
		return err
	}
	done := make(chan struct{})
	n.enqueue(func(r *Reports) { r.waiters = append(r.waiters, done) })
	select {
	case <-done:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Accounted is called once every container has a pod. See recovery.Verify.
func (n *Node) Accounted(exists func(types.UID) bool) error { return recovery.Verify(n.Store, exists) }
