package rollout

import (
	"fmt"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"berth/specs"
)

// countStatus counts nodes, not pods. The node is judged by its oldest pod, even if that is terminating.
func (p *daemonPass) countStatus(selected bool) {
	one := func(holds bool) int32 {
		if holds {
			return 1
		}
		return 0
	}
	scheduled := selected && len(p.pods) > 0
	available := scheduled && p.isAvailable(p.pods[0])
	p.set.Status = appsv1.DaemonSetStatus{
		ObservedGeneration:     p.set.Generation,
		DesiredNumberScheduled: one(selected),
		CurrentNumberScheduled: one(scheduled),
		UpdatedNumberScheduled: one(scheduled && p.isUpdated(p.pods[0])),
		NumberReady:            one(scheduled && p.pods[0].ready()),
		NumberAvailable:        one(available),
		NumberUnavailable:      one(selected && !available),
		NumberMisscheduled:     one(!selected && len(p.pods) > 0),
		CollisionCount:         p.set.Status.CollisionCount,
		Conditions:             p.set.Status.Conditions,
	}
	for _, pod := range p.pods {
		if pod.ready() && !p.isAvailable(pod) {
			p.recheckAt(pod.availableAt(p.set.Spec.MinReadySeconds))
		}
	}
}

func daemonSetProgress(obj specs.Object, _ int64) (message string, done bool, err error) {
	ds := obj.(*appsv1.DaemonSet)
	s := ds.Status
	if err := heldError(ds, s.ObservedGeneration); err != nil {
		return "", false, err
	}
	if s.ObservedGeneration < ds.Generation {
		return "Waiting for daemon set spec update to be observed...", false, nil
	}
	subject := fmt.Sprintf("daemon set %q", ds.Name)
	if message, err := unattendedProgress(ds, subject); message != "" || err != nil {
		return message, false, err
	}
	switch outdated := s.UpdatedNumberScheduled < s.DesiredNumberScheduled; {
	case outdated && s.CurrentNumberScheduled > 0 && specs.UpdatesOnDelete(ds):
		return subject + " keeps its old pod until that is deleted", true, nil
	case outdated:
		message = fmt.Sprintf("%d out of %d new pods have been updated...",
			s.UpdatedNumberScheduled, s.DesiredNumberScheduled)
	case s.NumberAvailable < s.DesiredNumberScheduled:
		message = fmt.Sprintf("%d of %d updated pods are available...", s.NumberAvailable, s.DesiredNumberScheduled)
	default:
		return subject + " successfully rolled out", true, nil
	}
	return "Waiting for " + subject + " rollout to finish: " + message, false, nil
}

func daemonSetHash(ds *appsv1.DaemonSet) string {
	return specs.TemplateHash(&ds.Spec.Template, ptr.Deref(ds.Status.CollisionCount, 0))
}

func hasDaemonSetHash(pod *corev1.Pod, ds specs.Object) bool {
	return pod.Labels[daemonHashLabel] == daemonSetHash(ds.(*appsv1.DaemonSet))
}

func daemonSetReleaseOf(pod *corev1.Pod, ds specs.Object) (string, bool) {
	return ds.GetName() + "-" + pod.Labels[daemonHashLabel], metav1.IsControlledBy(pod, ds)
}

func daemonSetUpdateRevision(obj specs.Object) (name string, known bool) {
	ds := obj.(*appsv1.DaemonSet)
	return ds.Name + "-" + daemonSetHash(ds), ds.Status.ObservedGeneration >= ds.Generation
}

func describeDaemonSetUpdate(ds specs.Object, _ *corev1.PodTemplateSpec) string {
	if specs.UpdatesOnDelete(ds) {
		return "replaced only as they are deleted"
	}
	return "replaced"
}
