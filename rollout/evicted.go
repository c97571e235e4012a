package rollout

import (
	corev1 "k8s.io/api/core/v1"

	"berth/specs"
)

// keptEvicted is how many evicted pods a set keeps for inspection. One whose pods always overfill their volume makes
// another every few seconds, each with its record and its logs.
const keptEvicted = 5

// deleteOldEvicted deletes all but the latest of a set's evicted pods.
func (p *Plan) deleteOldEvicted(view View, set specs.Object, now specs.Now) {
	var evicted []Pod
	for _, record := range view.Owned(set.GetUID()) {
		if pod, ok := record.Object.(*corev1.Pod); ok && pod.Status.Reason == specs.ReasonEvicted {
			evicted = append(evicted, Pod{pod, record.Marks})
		}
	}
	for _, pod := range evicted[:max(len(evicted)-keptEvicted, 0)] {
		p.deletePodWith(pod, Event{}, now)
	}
}
