package main

import (
	"fmt"
	"strings"

	"berth/specs"
	"berth/specs/kruise"
)

func (p sheet) cloneSet(set *kruise.CloneSet, pods []specs.Object) {
	s := set.Status
	p.field("Replicas", fmt.Sprintf("%d desired | %d updated | %d total | %d ready | %d available",
		*set.Spec.Replicas, s.UpdatedReplicas, s.Replicas, s.ReadyReplicas, s.AvailableReplicas))
	p.podCounts(pods)
	p.field("StrategyType", set.Spec.UpdateStrategy.Type)
	p.field("MinReadySeconds", fmt.Sprint(set.Spec.MinReadySeconds))
	if policy, pace := set.Rolling(); pace != nil {
		p.field("PodUpdatePolicy", string(policy))
		p.field("RollingUpdateStrategy", fmt.Sprintf("%s max unavailable, %s max surge", pace.MaxUnavailable, pace.MaxSurge))
		p.field("Partition", fmt.Sprintf("%s (lets %d of %d pods be updated)", pace.Partition, s.ExpectedUpdatedReplicas, *set.Spec.Replicas))
		p.field("Paused", fmt.Sprint(pace.Paused))
	}
	p.optional("PodsToDelete", strings.Join(set.Spec.ScaleStrategy.PodsToDelete, ", "))
	p.field("CurrentRevision", s.CurrentRevision)
	p.field("UpdateRevision", s.UpdateRevision)
	p.template(&set.Spec.Template)
	var conditions [][]string
	for _, c := range s.Conditions {
		conditions = append(conditions, []string{c.Type, string(c.Status), c.Reason, c.Message})
	}
	p.table("Conditions", []string{"Type", "Status", "Reason", "Message"}, conditions)
}
