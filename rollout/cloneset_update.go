package rollout

import (
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"berth/specs"
	"berth/specs/kruise"
)

// updatePods moves old pods to the update revision. A broken old pod is taken
// even when the budget is spent, but broken new pods halt the rollout.
func (p *clonePass) updatePods(b cloneBudget) cloneFailure {
	policy, params := p.set.Rolling()
	if p.set.Spec.UpdateStrategy.Type == kruise.OnDeleteType || params.Paused || b.toUpdate == 0 {
		return cloneFailure{}
	}
	old := p.filter(p.isOld, func(pod Pod) bool { return !kruise.InGrace(pod.Pod) })
	slices.SortFunc(old, cloneOrder(false, p.isAvailable))
	unavailable := p.countPods(p.isUnavailable)
	unavailableNew := p.countPods(p.isUnavailable, p.isNew)
	for _, pod := range old[:min(b.toUpdate, len(old))] {
		if p.isAvailable(pod) {
			unavailable++
			if unavailable > b.unavailable {
				break
			}
		}
		unavailableNew++
		if unavailableNew > b.unavailable {
			break
		}
		switch {
		case policy != kruise.ReCreate && p.fitsInPlace(pod):
			p.beginInPlace(pod)
		case policy == kruise.InPlaceOnly:
			return cloneFailure{kruise.FailedUpdate, fmt.Sprintf(
				"pod %s cannot be updated in place, because its revision is unknown "+
					"or differs in more than images; delete the pod, or use InPlaceIfPossible", pod.Name)}
		default:
			p.mark(pod)
		}
	}
	return cloneFailure{}
}

// edit plans a change to a pod.
func (p *clonePass) edit(pod Pod, event Event, change func(*Pod)) {
	pod.Pod = pod.DeepCopy()
	change(&pod)
	p.add(Update, specs.Record{Object: pod.Pod, Marks: pod.Marks}, event)
}

// mark labels a pod for later passes to replace. Neither a pause nor a rollback removes the label.
func (p *clonePass) mark(pod Pod) {
	if _, marked := pod.Labels[kruise.DeleteLabel]; !marked {
		event := Event{Reason: "SuccessfulUpdatePodReCreate", Message: "Marked for replacement: ", Named: true}
		p.edit(pod, event, func(pod *Pod) {
			metav1.SetMetaDataLabel(&pod.ObjectMeta, kruise.DeleteLabel, "true")
		})
	}
}

func (p *clonePass) fitsInPlace(pod Pod) bool {
	own := p.history.named(pod.Labels[kruise.RevisionLabel])
	if own == nil {
		return false
	}
	was, is := specs.TemplateOf(own), &p.set.Spec.Template
	// An init container would not run again, to read its ConfigMaps and Secrets anew.
	stale := was.Annotations[specs.ConfigHashAnnotation] != is.Annotations[specs.ConfigHashAnnotation] &&
		slices.ContainsFunc(is.Spec.InitContainers, func(c corev1.Container) bool {
			return !specs.IsSidecar(&c) && len(specs.ConfigOfContainer(p.set.Namespace, &is.Spec, &c)) > 0
		})
	return !stale && specs.DifferOnlyInImages(&was.Spec, &is.Spec)
}

// An in-place update has three steps. Each is one write to the pod's record, so
// an agent that is killed between two of them, or during a restart, carries on.
//
//  1. The pod takes the new revision's labels, and from then on counts as new and
//     unavailable. GraceAnnotation has its worker close its readiness gate.
//  2. After the grace period it takes the new images and metadata. Its worker
//     restarts the containers that changed, and then opens the gate.
//  3. It is Normal again.
func (p *clonePass) beginInPlace(pod Pod) {
	event := Event{Reason: "SuccessfulUpdatePodInPlace", Message: "Updating in place: ", Named: true}
	p.edit(pod, event, func(pod *Pod) {
		metav1.SetMetaDataAnnotation(&pod.ObjectMeta, kruise.GraceAnnotation, pod.Labels[kruise.RevisionLabel])
		setRevisionLabels(pod.Pod, p.update.Name, kruise.StateUpdating)
		pod.Progressed = p.now.Elapsed
	})
}

// continueInPlace takes the second and third steps where they are due, paused or not, and reports whether it took any.
func (p *clonePass) continueInPlace() bool {
	var grace int32
	if _, params := p.set.Rolling(); params != nil {
		grace = params.InPlaceUpdateStrategy.GracePeriodSeconds
	}
	before := len(p.Steps)
	for _, pod := range p.pods {
		switch end := pod.Progressed + seconds(grace); {
		case !kruise.IsUpdating(pod.Pod):
		case kruise.InGrace(pod.Pod) && p.now.Elapsed < end:
			p.recheckAt(end)
		case kruise.InGrace(pod.Pod):
			p.edit(pod, Event{}, p.applyTemplate)
		case pod.Status.ObservedGeneration >= pod.Generation &&
			specs.PodCondition(pod.Pod, kruise.InPlaceGate).Status != corev1.ConditionFalse:
			p.edit(pod, Event{}, func(pod *Pod) {
				metav1.SetMetaDataLabel(&pod.ObjectMeta, kruise.StateLabel, kruise.StateNormal)
			})
		}
	}
	return len(p.Steps) > before
}

// applyTemplate gives a pod the images and metadata of the revision that its label names.
// Labels and annotations that did not come from a template stay.
func (p *clonePass) applyTemplate(pod *Pod) {
	from, to := pod.Annotations[kruise.GraceAnnotation], pod.Labels[kruise.RevisionLabel]
	if p.history.named(to) == nil { // it was deleted meanwhile, so the pod stays what it was
		delete(pod.Annotations, kruise.GraceAnnotation)
		setRevisionLabels(pod.Pod, from, kruise.StateNormal)
		return
	}
	old := &corev1.PodTemplateSpec{}
	next := specs.TemplateOf(p.history.named(to))
	if p.history.named(from) != nil {
		old = specs.TemplateOf(p.history.named(from))
	}
	applyMapChanges(pod.Labels, old.Labels, next.Labels)
	applyMapChanges(pod.Annotations, old.Annotations, next.Annotations)
	delete(pod.Annotations, kruise.GraceAnnotation)
	setRevisionLabels(pod.Pod, to, kruise.StateUpdating)
	for i, container := range pod.Spec.Containers {
		sameName := func(c corev1.Container) bool { return c.Name == container.Name }
		if j := slices.IndexFunc(next.Spec.Containers, sameName); j >= 0 {
			pod.Spec.Containers[i].Image = next.Spec.Containers[j].Image
		}
	}
	pod.Generation++
}

// applyMapChanges makes in a map the changes that lead from old to next.
func applyMapChanges(m, old, next map[string]string) {
	maps.DeleteFunc(m, func(key, _ string) bool {
		_, was := old[key]
		_, is := next[key]
		return was && !is
	})
	for key, value := range next {
		if had, ok := old[key]; !ok || had != value {
			m[key] = value
		}
	}
}

func describeCloneSetUpdate(obj specs.Object, old *corev1.PodTemplateSpec) string {
	set := obj.(*kruise.CloneSet)
	how := "replaced"
	switch policy, _ := set.Rolling(); {
	case set.Spec.UpdateStrategy.Type == kruise.OnDeleteType:
		return "replaced only as they are deleted"
	case policy != kruise.ReCreate && specs.DifferOnlyInImages(&old.Spec, &set.Spec.Template.Spec):
		how = "updated in place"
	case policy == kruise.InPlaceOnly:
		return "left as they are, because more than images changes and the policy is InPlaceOnly"
	}
	if kept := keptOld(set); kept > 0 {
		how += fmt.Sprintf(", but for %d that the partition holds back", kept)
	}
	return how
}
