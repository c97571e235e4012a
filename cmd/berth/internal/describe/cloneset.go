package describe

import (
	"fmt"
	"strings"

	"berth/specs"
	"berth/specs/kruise"
)

func (w writer) cloneSet(set *kruise.CloneSet, pods []specs.Object) {
	s := set.Status
	w.field("Replicas", fmt.Sprintf("%d desired | %d updated | %d total | %d ready | %d available",
		*set.Spec.Replicas, s.UpdatedReplicas, s.Replicas, s.ReadyReplicas, s.AvailableReplicas))
	w.podCounts(pods)
	w.field("StrategyType", set.Spec.UpdateStrategy.Type)
	w.field("MinReadySeconds", fmt.Sprint(set.Spec.MinReadySeconds))
	if policy, rolling := set.Rolling(); rolling != nil {
		w.field("PodUpdatePolicy", string(policy))
		w.field("RollingUpdateStrategy", rollingLimits(rolling.MaxUnavailable, rolling.MaxSurge))
		w.field("Partition", fmt.Sprintf("%s (lets %d of %d pods be updated)",
			rolling.Partition, s.ExpectedUpdatedReplicas, *set.Spec.Replicas))
		w.field("Paused", fmt.Sprint(rolling.Paused))
	}
	w.optional("PodsToDelete", strings.Join(set.Spec.ScaleStrategy.PodsToDelete, ", "))
	w.field("CurrentRevision", s.CurrentRevision)
	w.field("UpdateRevision", s.UpdateRevision)
	w.template(&set.Spec.Template)
	w.conditions(set, "Type", "Status", "Reason", "Message")
}
