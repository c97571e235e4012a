package rollout

import (
	"fmt"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"berth/specs"
)

// writeStatus counts the pods as the pass found them. Its steps wake the next pass, which counts those.
func (p *statefulPass) writeStatus() {
	status := appsv1.StatefulSetStatus{
		ObservedGeneration: p.set.Generation,
		CollisionCount:     p.set.Status.CollisionCount,
		Conditions:         p.set.Status.Conditions,
		CurrentRevision:    p.current.Name,
		UpdateRevision:     p.update.Name,
		Replicas:           int32(len(p.pods)),
	}
	for _, pod := range p.pods {
		switch {
		case p.isAvailable(pod):
			status.ReadyReplicas++
			status.AvailableReplicas++
		case pod.runningAndReady():
			status.ReadyReplicas++
			p.recheckAt(pod.availableAt(p.set.Spec.MinReadySeconds))
		}
		if pod.DeletionTimestamp != nil {
			continue
		}
		if revisionOfPod(pod.Pod) == p.current.Name {
			status.CurrentReplicas++
		}
		if revisionOfPod(pod.Pod) == p.update.Name {
			status.UpdatedReplicas++
		}
	}
	replicas := *p.set.Spec.Replicas
	complete := status.Replicas == replicas && status.ReadyReplicas == replicas && status.UpdatedReplicas == replicas
	if complete && rollsByItself(p.set) {
		status.CurrentRevision, status.CurrentReplicas = status.UpdateRevision, status.UpdatedReplicas
	}
	p.set.Status = status
}

// statefulSetProgress has kubectl's messages. kubectl has none for OnDelete, which "apply --wait" needs.
func statefulSetProgress(obj specs.Object, _ int64) (message string, done bool, err error) {
	set := obj.(*appsv1.StatefulSet)
	s, replicas := set.Status, *set.Spec.Replicas
	hasPartition, toUpdate := set.Spec.UpdateStrategy.RollingUpdate != nil, replicas-partitionOf(set)
	message, err = unattendedProgress(set, fmt.Sprintf("statefulset %q", set.Name))
	switch {
	case s.ObservedGeneration < set.Generation:
		return "Waiting for statefulset spec update to be observed...", false, nil
	case message != "" || err != nil:
		return message, false, err
	case s.ReadyReplicas < replicas:
		return fmt.Sprintf("Waiting for %d pods to be ready...", replicas-s.ReadyReplicas), false, nil
	case !rollsByItself(set):
		const format = "statefulset %q has %d of %d pods updated; the others are updated when they are deleted"
		return fmt.Sprintf(format, set.Name, s.UpdatedReplicas, s.Replicas), true, nil
	case hasPartition && s.UpdatedReplicas < toUpdate:
		const format = "Waiting for partitioned roll out to finish: %d out of %d new pods have been updated..."
		return fmt.Sprintf(format, s.UpdatedReplicas, toUpdate), false, nil
	case hasPartition:
		const format = "partitioned roll out complete: %d new pods have been updated..."
		return fmt.Sprintf(format, s.UpdatedReplicas), true, nil
	case s.UpdateRevision != s.CurrentRevision:
		const format = "waiting for statefulset rolling update to complete %d pods at revision %s..."
		return fmt.Sprintf(format, s.UpdatedReplicas, s.UpdateRevision), false, nil
	}
	const format = "statefulset rolling update complete %d pods at revision %s..."
	return fmt.Sprintf(format, s.CurrentReplicas, s.CurrentRevision), true, nil
}

func hasStatefulSetUpdateRevision(pod *corev1.Pod, set specs.Object) bool {
	return revisionOfPod(pod) == set.(*appsv1.StatefulSet).Status.UpdateRevision
}

func statefulSetUpdateRevision(obj specs.Object) (name string, known bool) {
	set := obj.(*appsv1.StatefulSet)
	return set.Status.UpdateRevision, set.Status.ObservedGeneration >= set.Generation
}
