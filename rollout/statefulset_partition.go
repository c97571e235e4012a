package rollout

import (
	"fmt"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"berth/specs"
)

func rollsByItself(set *appsv1.StatefulSet) bool {
	return set.Spec.UpdateStrategy.Type == appsv1.RollingUpdateStatefulSetStrategyType
}

// partitionOf returns how many of the lowest ordinals a rolling update leaves alone.
func partitionOf(set *appsv1.StatefulSet) int32 {
	if rolling := set.Spec.UpdateStrategy.RollingUpdate; rolling != nil && rolling.Partition != nil {
		return *rolling.Partition
	}
	return 0
}

func promoteStatefulSet(workload specs.Object, partition intstr.IntOrString) (specs.Object, error) {
	set := workload.(*appsv1.StatefulSet).DeepCopy()
	if !rollsByItself(set) {
		return nil, errNoPartition(set)
	}
	kept, wanted := partitionOf(set), KeptOld(partition, *set.Spec.Replicas)
	if wanted > kept {
		return nil, errRaisesPartition(set, partition, kept, wanted)
	}
	if wanted < kept {
		set.Spec.UpdateStrategy.RollingUpdate.Partition = &wanted
	}
	return set, nil
}

// statefulSetHeldBack counts only the updated pods below the partition, since an undo reaches all the others.
func statefulSetHeldBack(obj specs.Object) (kept, old, updated int32) {
	set := obj.(*appsv1.StatefulSet)
	replicas := *set.Spec.Replicas
	kept = min(partitionOf(set), replicas)
	return kept, set.Status.Replicas - set.Status.UpdatedReplicas, max(set.Status.UpdatedReplicas-(replicas-kept), 0)
}

func statefulSetUpdatesEveryPod(obj specs.Object) bool {
	set := obj.(*appsv1.StatefulSet)
	return rollsByItself(set) && partitionOf(set) == 0
}

func describeStatefulSetUpdate(obj specs.Object, _ *corev1.PodTemplateSpec) string {
	set := obj.(*appsv1.StatefulSet)
	switch kept := partitionOf(set); {
	case !rollsByItself(set):
		return "replaced only as they are deleted"
	case kept > 0:
		return fmt.Sprintf("replaced, but for %d that the partition holds back", kept)
	}
	return "replaced"
}
