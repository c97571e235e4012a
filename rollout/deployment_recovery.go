package rollout

import (
	"fmt"
	"maps"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"berth/specs"
)

func hasCurrentHash(pod *corev1.Pod, workload specs.Object) bool {
	return pod.Labels[hashLabel] == currentHash(workload.(*appsv1.Deployment))
}

func currentHash(d *appsv1.Deployment) string {
	return specs.TemplateHash(&d.Spec.Template, ptr.Deref(d.Status.CollisionCount, 0))
}

// rebuildSets creates a ReplicaSet for each unknown revision among the recovered pods, and reports whether it created
// any. The pods are then replaced like any old pods; without a set they would run for ever.
func (p *deploymentPass) rebuildSets() (made bool) {
	byHash := map[string][]Pod{}
	for _, pod := range recoveredFor(p.view, p.d) {
		byHash[pod.Labels[hashLabel]] = append(byHash[pod.Labels[hashLabel]], pod)
	}
	for _, hash := range slices.Sorted(maps.Keys(byHash)) {
		name := p.setName(hash)
		sample := byHash[hash][0]
		_, taken := p.view.Get(specs.ReplicaSets.Key(p.d.Namespace, name))
		foreign := sample.GenerateName != name+"-" // a pod of another Deployment, or of none
		if taken || foreign || hash == currentHash(p.d) {
			continue
		}
		s := p.makeSet(name, hash, templateOfReplica(sample), int64(len(byHash[hash])))
		event := Event{Reason: "Recovered", Message: fmt.Sprintf("Rebuilt replica set %s from its running pods", name)}
		p.add(Create, specs.Record{Object: s.ReplicaSet}, event)
		made = true
	}
	return made
}

// templateOfReplica leaves out what a running pod may gain and a ReplicaSet's template may not have.
func templateOfReplica(pod Pod) corev1.PodTemplateSpec {
	template := corev1.PodTemplateSpec{
		ObjectMeta: metav1.ObjectMeta{Labels: pod.Labels, Annotations: pod.Annotations},
		Spec:       pod.Spec,
	}
	template.Spec.EphemeralContainers = nil
	template.Spec.ActiveDeadlineSeconds = nil
	return template
}
