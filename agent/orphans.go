package agent

import (
	"fmt"
	"maps"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"berth/specs"
	"berth/store"
)

// orphans reports the pods that a workload made and that have been left without one, by a restore or a lost store.
type orphans struct {
	node     *node
	messages map[specs.Key]string
}

func (o *orphans) changed(changes []store.Change) {
	before := maps.Clone(o.messages)
	for _, change := range changes {
		if change.Key.Kind != specs.Pods {
			continue
		}
		key := change.Key
		delete(o.messages, key)
		if record, ok := o.node.Get(key); ok && isOrphan(record) {
			o.messages[key] = fmt.Sprintf("pod/%s -n %s was found running with no owner in the store, so nothing would replace it; "+
				"apply its workload again, or delete the pod", key.Name, key.Namespace)
		}
	}
	if !maps.Equal(before, o.messages) {
		o.node.SetProblem("OrphanedPods", slices.Sorted(maps.Values(o.messages))...)
	}
}

func isOrphan(pod specs.Record) bool {
	obj := pod.Object
	return pod.Recovered && obj.GetGenerateName() != "" && metav1.GetControllerOfNoCopy(obj) == nil && obj.GetDeletionTimestamp() == nil
}
