package agent

import (
	"maps"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"berth/agent/internal/health"
	"berth/agent/pod"
	"berth/agent/traffic"
	"berth/specs"
	"berth/store"
)

// node is the agent as pod workers and the router see it. What they report waits here for the
// loop's next round, so that many pods' news share one commit.
type node struct {
	*store.Store
	name string
	mail chan struct{}

	problems health.Problems

	mu sync.Mutex
	inbox
}

// eventPatience is longer than a container takes to start.
const eventPatience = 500 * time.Millisecond

// inbox is what waits for the loop.
type inbox struct {
	reports  map[types.UID]pod.Report
	services map[types.UID]traffic.Report
	events   []event
	waiting  []chan struct{} // to be closed after the round
}

func newInbox() inbox {
	return inbox{reports: map[types.UID]pod.Report{}, services: map[types.UID]traffic.Report{}}
}

func newNode(s *store.Store, name string) *node {
	return &node{Store: s, name: name, mail: make(chan struct{}, 1), inbox: newInbox()}
}

func (n *node) Pods() []specs.Record {
	records, _ := n.List(specs.Pods, "")
	return records
}

func (n *node) Report(report pod.Report) {
	n.post(func() { n.reports[report.UID] = report })
}

// Event lets an ordinary event wait for the report that nearly always follows it, and so share its commit.
func (n *node) Event(about *corev1.Pod, eventType, reason, message string) {
	n.mu.Lock()
	n.events = append(n.events, event{about, eventType, reason, message, n.name})
	n.mu.Unlock()
	if eventType == corev1.EventTypeNormal {
		time.AfterFunc(eventPatience, func() { nudge(n.mail) })
	} else {
		nudge(n.mail)
	}
}

func (n *node) ReportService(report traffic.Report) {
	n.post(func() { n.services[report.UID] = report })
}

func (n *node) Warn(about specs.Object, reason, message string) {
	n.recordEvent(about, corev1.EventTypeWarning, reason, message)
}

func (n *node) recordEvent(about specs.Object, eventType, reason, message string) {
	n.post(func() { n.events = append(n.events, event{about, eventType, reason, message, n.name}) })
}

func (n *node) SetProblem(reason string, messages ...string) {
	for _, message := range n.problems.Set(reason, messages...) {
		n.Warn(nil, reason, message)
	}
}

func (n *node) post(add func()) {
	n.mu.Lock()
	add()
	n.mu.Unlock()
	nudge(n.mail)
}

func nudge(wake chan<- struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}

// collect takes all that is waiting.
func (n *node) collect() inbox {
	n.mu.Lock()
	defer n.mu.Unlock()
	taken := n.inbox
	n.inbox = newInbox()
	return taken
}

// putBack returns what could not be stored. Newer reports win. The events are for the caller to deal with.
func (n *node) putBack(taken inbox) {
	n.mu.Lock()
	defer n.mu.Unlock()
	maps.Copy(taken.reports, n.reports)
	maps.Copy(taken.services, n.services)
	n.reports, n.services, n.waiting = taken.reports, taken.services, append(taken.waiting, n.waiting...)
}

func (n *node) Relabel(p *corev1.Pod, edit pod.LabelEdit) error {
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
