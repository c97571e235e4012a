package describe

import (
	"fmt"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"berth/specs"
)

func (w writer) statefulSet(set *appsv1.StatefulSet, dependents []specs.Object) {
	spec, s := set.Spec, set.Status
	w.field("Replicas", fmt.Sprintf("%d desired | %d total | %d updated | %d ready | %d available",
		*spec.Replicas, s.Replicas, s.UpdatedReplicas, s.ReadyReplicas, s.AvailableReplicas))
	if spec.Ordinals != nil {
		w.field("First Ordinal", fmt.Sprint(spec.Ordinals.Start))
	}
	w.field("Service Name", spec.ServiceName)
	w.field("Pod Management Policy", string(spec.PodManagementPolicy))
	w.field("Update Strategy", string(spec.UpdateStrategy.Type))
	if rolling := spec.UpdateStrategy.RollingUpdate; rolling != nil {
		optionalValue(w.indented(), "Partition", rolling.Partition)
	}
	w.field("MinReadySeconds", fmt.Sprint(spec.MinReadySeconds))
	w.field("CurrentRevision", s.CurrentRevision)
	w.field("UpdateRevision", s.UpdateRevision)
	w.podCounts(dependents)
	w.template(&spec.Template)
	w.claimTemplates(spec.VolumeClaimTemplates)
	if policy := spec.PersistentVolumeClaimRetentionPolicy; policy != nil && len(spec.VolumeClaimTemplates) > 0 {
		w.field("Claim Retention",
			fmt.Sprintf("%s when deleted, %s when scaled", policy.WhenDeleted, policy.WhenScaled))
	}
	w.conditions(set, "Type", "Status", "Reason", "Message")
}

func (w writer) claimTemplates(claims []corev1.PersistentVolumeClaim) {
	if len(claims) == 0 {
		w.field("Volume Claims", "")
		return
	}
	inner := w.section("Volume Claims")
	for _, claim := range claims {
		var modes []string
		for _, mode := range claim.Spec.AccessModes {
			modes = append(modes, string(mode))
		}
		inner.field("Name", claim.Name)
		inner.field("StorageClass", ptr.Deref(claim.Spec.StorageClassName, ""))
		inner.pairs("Labels", "=", claim.Labels)
		inner.pairs("Annotations", ": ", claim.Annotations)
		inner.field("Capacity", claim.Spec.Resources.Requests.Storage().String())
		inner.field("Access Modes", "["+strings.Join(modes, " ")+"]")
	}
}
