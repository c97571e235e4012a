package agent_test

import (
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"berth/specs"
)

type recordedDaemonSet struct {
	ObservedGeneration                                                     int64
	DesiredNumberScheduled, CurrentNumberScheduled, UpdatedNumberScheduled int32
	NumberReady, NumberAvailable, NumberUnavailable                        int32
	NumberMisscheduled, CollisionCount                                     int32
	Conditions                                                             recordedConditions
}

func replayDaemonSet(h *host, rec recording) {
	r := patchReplay[recordedDaemonSet]{
		replay:        newReplay(h, specs.DaemonSets),
		placeTemplate: withSelector,
		status:        daemonSetStatus,
		describePod:   func(p *corev1.Pod) recordedPod { return recordedPod{Template: versionOf(p.Spec)} },
	}
	r.run(rec)
}

func daemonSetStatus(obj specs.Object) recordedDaemonSet {
	s := obj.(*appsv1.DaemonSet).Status
	return recordedDaemonSet{
		ObservedGeneration:     s.ObservedGeneration,
		DesiredNumberScheduled: s.DesiredNumberScheduled,
		CurrentNumberScheduled: s.CurrentNumberScheduled,
		UpdatedNumberScheduled: s.UpdatedNumberScheduled,
		NumberReady:            s.NumberReady,
		NumberAvailable:        s.NumberAvailable,
		NumberUnavailable:      s.NumberUnavailable,
		NumberMisscheduled:     s.NumberMisscheduled,
		CollisionCount:         ptr.Deref(s.CollisionCount, 0),
		Conditions:             conditionsOf(obj),
	}
}
