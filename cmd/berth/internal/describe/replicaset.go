package describe

import (
	"fmt"

	"berth/specs"
)

// replicaSet describes a ReplicaSet or a ReplicationController.
func (w writer) replicaSet(obj specs.Object, pods []specs.Object) {
	counts := specs.PodCountsOf(obj)
	template, _ := specs.PodTemplateOf(obj)
	w.field("Replicas", fmt.Sprintf("%d current / %d desired", counts.Current, counts.Desired))
	w.podCounts(pods)
	w.template(template)
	w.conditions(obj, "Type", "Status", "Reason")
}
