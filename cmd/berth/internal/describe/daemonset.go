package describe

import (
	"fmt"

	appsv1 "k8s.io/api/apps/v1"

	"berth/specs"
)

func (w writer) daemonSet(set *appsv1.DaemonSet, pods []specs.Object) {
	s := set.Status
	w.pairs("Node-Selector", "=", set.Spec.Template.Spec.NodeSelector)
	w.field("Desired Number of Nodes Scheduled", fmt.Sprint(s.DesiredNumberScheduled))
	w.field("Current Number of Nodes Scheduled", fmt.Sprint(s.CurrentNumberScheduled))
	w.field("Number of Nodes Scheduled with Up-to-date Pods", fmt.Sprint(s.UpdatedNumberScheduled))
	w.field("Number of Nodes Scheduled with Available Pods", fmt.Sprint(s.NumberAvailable))
	w.field("Number of Nodes Misscheduled", fmt.Sprint(s.NumberMisscheduled))
	w.field("Update Strategy", string(set.Spec.UpdateStrategy.Type))
	if rolling := set.Spec.UpdateStrategy.RollingUpdate; rolling != nil {
		w.field("RollingUpdateStrategy", rollingLimits(rolling.MaxUnavailable, rolling.MaxSurge))
	}
	w.field("MinReadySeconds", fmt.Sprint(set.Spec.MinReadySeconds))
	w.podCounts(pods)
	w.template(&set.Spec.Template)
	w.conditions(set, "Type", "Status", "Reason", "Message")
}
