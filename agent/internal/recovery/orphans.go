package recovery

import (
	"context"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"berth/agent/internal/changefeed"
	"berth/specs"
	"berth/store"
)

// Reporter publishes the node's problems.
type Reporter interface {
	SetProblem(reason string, messages ...string)
}

// Orphans reports the pods that a workload made, and whose workload a restore or a lost store has taken away.
type Orphans struct {
	store    *store.Store
	reporter Reporter
	messages map[specs.Key]string
}

// NewOrphans returns a report with no pods in it.
func NewOrphans(objects *store.Store, reporter Reporter) *Orphans {
	return &Orphans{store: objects, reporter: reporter, messages: map[specs.Key]string{}}
}

const orphanMessage = "pod/%s -n %s was found running with no owner in the store, so nothing would replace it; " +
	"apply its workload again, or delete the pod"

// Notify implements changefeed.Subscriber.
func (o *Orphans) Notify(_ context.Context, batch changefeed.Batch) {
	before := maps.Clone(o.messages)
	batch.Each(func(change store.Change) {
		key := change.Key
		if key.Kind != specs.Pods {
			return
		}
		delete(o.messages, key)
		if record, ok := o.store.Get(key); ok && isOrphan(record) {
			o.messages[key] = fmt.Sprintf(orphanMessage, key.Name, key.Namespace)
		}
	})
	if !maps.Equal(before, o.messages) {
		o.reporter.SetProblem("OrphanedPods", slices.Sorted(maps.Values(o.messages))...)
	}
}

func isOrphan(record specs.Record) bool {
	pod := record.Object
	madeByWorkload := pod.GetGenerateName() != ""
	ownerless := metav1.GetControllerOfNoCopy(pod) == nil
	running := pod.GetDeletionTimestamp() == nil && !specs.IsTerminal(pod.(*corev1.Pod))
	return record.Recovered && madeByWorkload && ownerless && running
}
