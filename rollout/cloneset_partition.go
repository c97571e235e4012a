package rollout

import (
	"math"

	"k8s.io/apimachinery/pkg/util/intstr"

	"berth/specs"
	"berth/specs/kruise"
)

func promoteCloneSet(workload specs.Object, partition intstr.IntOrString) (specs.Object, error) {
	set := workload.(*kruise.CloneSet).DeepCopy()
	_, params := set.Rolling()
	if params == nil {
		return nil, errNoPartition(set)
	}
	if kept, wanted := keptOld(set), KeptOld(partition, *set.Spec.Replicas); wanted > kept {
		return nil, errRaisesPartition(set, partition, kept, wanted)
	}
	params.Partition = &partition
	return set, nil
}

// KeptOld returns the number of pods that a partition leaves on older revisions.
//
// A percentage rounds up, so any above 0 keeps a pod. Below 100 it also lets one be updated, if there are two.
func KeptOld(partition intstr.IntOrString, replicas int32) int32 {
	kept := scaledValue(partition, int64(replicas), math.Ceil)
	if partition.Type == intstr.String && partition.StrVal != "100%" && replicas > 1 && kept == int64(replicas) {
		kept--
	}
	return int32(min(kept, int64(replicas)))
}

func keptOld(set *kruise.CloneSet) int32 {
	if _, params := set.Rolling(); params != nil && params.Partition != nil {
		return KeptOld(*params.Partition, *set.Spec.Replicas)
	}
	return 0
}

func cloneSetHeldBack(obj specs.Object) (kept, old, updated int32) {
	set := obj.(*kruise.CloneSet)
	return keptOld(set), set.Status.Replicas - set.Status.UpdatedReplicas, set.Status.UpdatedReplicas
}

func cloneSetUpdatesEveryPod(obj specs.Object) bool {
	set := obj.(*kruise.CloneSet)
	return set.Spec.UpdateStrategy.Type != kruise.OnDeleteType &&
		set.Status.ExpectedUpdatedReplicas >= *set.Spec.Replicas
}
