package describe

import (
	"fmt"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"berth/rollout"
	"berth/specs"
)

func (w writer) deployment(d *appsv1.Deployment, sets []specs.Object) {
	s := d.Status
	w.field("Replicas", fmt.Sprintf("%d desired | %d updated | %d total | %d available | %d unavailable",
		*d.Spec.Replicas, s.UpdatedReplicas, s.Replicas, s.AvailableReplicas, s.UnavailableReplicas))
	w.field("StrategyType", string(d.Spec.Strategy.Type))
	w.field("MinReadySeconds", fmt.Sprint(d.Spec.MinReadySeconds))
	if rolling := d.Spec.Strategy.RollingUpdate; rolling != nil {
		w.field("RollingUpdateStrategy", rollingLimits(rolling.MaxUnavailable, rolling.MaxSurge))
	}
	w.template(&d.Spec.Template)
	w.conditions(d, "Type", "Status", "Reason")

	var old []string
	current := ""
	for _, obj := range sets {
		set := obj.(*appsv1.ReplicaSet)
		summary := fmt.Sprintf("%s (%d/%d replicas created)", set.Name, set.Status.Replicas, *set.Spec.Replicas)
		if current == "" && rollout.SameTemplate(set.Spec.Template, d.Spec.Template) {
			current = summary
		} else {
			old = append(old, summary)
		}
	}
	w.field("OldReplicaSets", strings.Join(old, ", "))
	w.field("NewReplicaSet", current)
}

func rollingLimits(maxUnavailable, maxSurge *intstr.IntOrString) string {
	return fmt.Sprintf("%s max unavailable, %s max surge", maxUnavailable, maxSurge)
}
