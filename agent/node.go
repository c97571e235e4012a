package agent

import (
	"maps"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"berth/agent/pod"
	"berth/specs"
	"berth/store"
)

// node is the agent as pod workers see it. What they report waits here for the
// loop's next round, so that many pods' news share one commit.
type node struct {
	*store.Store
	mail chan struct{}

	mu      sync.Mutex
	reports map[types.UID]pod.Report
	events  []event
}

func newNode(s *store.Store) *node {
	return &node{Store: s, mail: make(chan struct{}, 1), reports: map[types.UID]pod.Report{}}
}

func (n *node) Pods() []specs.Record {
	records, _ := n.List(specs.Pods, "")
	return records
}

func (n *node) Report(report pod.Report) {
	n.post(func() { n.reports[report.UID] = report })
}

func (n *node) Event(about *corev1.Pod, eventType, reason, message string) {
	n.post(func() { n.events = append(n.events, event{about, eventType, reason, message}) })
}

func (n *node) post(add func()) {
	n.mu.Lock()
	add()
	n.mu.Unlock()
	select {
	case n.mail <- struct{}{}:
	default:
	}
}

// collect takes all that is waiting.
func (n *node) collect() ([]pod.Report, []event) {
	n.mu.Lock()
	defer n.mu.Unlock()
	reports := slices.SortedFunc(maps.Values(n.reports), func(a, b pod.Report) int { return a.Key.Compare(b.Key) })
	events := n.events
	n.reports, n.events = map[types.UID]pod.Report{}, nil
	return reports, events
}

// putBack returns reports that could not be stored, unless newer ones have come.
func (n *node) putBack(reports []pod.Report) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, report := range reports {
		if _, newer := n.reports[report.UID]; !newer {
			n.reports[report.UID] = report
		}
	}
}

func (n *node) Recover(found *corev1.Pod) error {
	return n.Update(func(tx *store.Tx) error {
		if _, taken := tx.Get(specs.KeyOf(found)); taken { // by a pod that was applied while containerd was away
			found.Name = tx.FreeName(specs.KeyOf(found), found.Name+"-recovered-")
		}
		tx.Create(specs.Record{Object: found})
		return nil
	})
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
