package agent_test

import (
	"encoding/json"
	"fmt"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"berth/specs"
)

type recordedStatefulSet struct {
	ObservedGeneration                               int64
	Replicas, ReadyReplicas, AvailableReplicas       int32
	CurrentReplicas, UpdatedReplicas, CollisionCount int32
	CurrentRevision, UpdateRevision                  string
	Conditions                                       recordedConditions
}

func replayStatefulSet(h *host, rec recording) {
	r := patchReplay[recordedStatefulSet]{replay: newReplay(h, specs.StatefulSets), placeTemplate: withSelector}
	r.status = r.statefulSetStatus
	r.describePod = func(p *corev1.Pod) recordedPod {
		return recordedPod{Ordinal: json.Number(fmt.Sprint(r.suffixOf(p.Name))), Template: versionOf(p.Spec)}
	}
	r.observeOthers = func(got *patchOutcome[recordedStatefulSet]) {
		for _, claim := range all[*corev1.PersistentVolumeClaim](h, specs.Claims) {
			ordinal := r.suffixOf(claim.Name)
			equal(h, "a claim's name", claim.Name, fmt.Sprint("data-w-", ordinal))
			got.Claims = append(got.Claims, ordinal)
		}
	}
	r.run(rec)
}

func (r replay) statefulSetStatus(obj specs.Object) recordedStatefulSet {
	templateOf := func(revision string) string {
		record, exists := r.Store.Get(key(specs.ControllerRevisions, revision))
		if !exists {
			return ""
		}
		return versionOf(specs.TemplateOf(record.Object.(*appsv1.ControllerRevision)).Spec)
	}
	s := obj.(*appsv1.StatefulSet).Status
	return recordedStatefulSet{
		ObservedGeneration: s.ObservedGeneration,
		Replicas:           s.Replicas,
		ReadyReplicas:      s.ReadyReplicas,
		AvailableReplicas:  s.AvailableReplicas,
		CurrentReplicas:    s.CurrentReplicas,
		UpdatedReplicas:    s.UpdatedReplicas,
		CollisionCount:     ptr.Deref(s.CollisionCount, 0),
		CurrentRevision:    templateOf(s.CurrentRevision),
		UpdateRevision:     templateOf(s.UpdateRevision),
		Conditions:         conditionsOf(obj),
	}
}
