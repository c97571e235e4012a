package rollout

import (
	"cmp"
	"maps"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"berth/specs"
	"berth/specs/kruise"
)

func revisionIn(record specs.Record) *appsv1.ControllerRevision {
	return record.Object.(*appsv1.ControllerRevision)
}

// revision returns the revision with a name, or nil if the history has none.
func (p *clonePass) revision(name string) *appsv1.ControllerRevision {
	if i := slices.IndexFunc(p.history, func(r specs.Record) bool { return r.Object.GetName() == name }); i >= 0 {
		return revisionIn(p.history[i])
	}
	return nil
}

// resolveRevisions finds or makes the revision of the set's template, and puts it at the
// head of the history. Going back to a template thus reuses its name with a new number.
func (p *clonePass) resolveRevisions() {
	slices.SortStableFunc(p.history, func(a, b specs.Record) int { return cmp.Compare(revisionIn(b).Revision, revisionIn(a).Revision) })
	next := int64(1)
	if len(p.history) > 0 {
		next = revisionIn(p.history[0]).Revision + 1
	}
	p.set.Status.CollisionCount = cmp.Or(p.set.Status.CollisionCount, new(int32(0)))
	at := slices.IndexFunc(p.history, func(r specs.Record) bool {
		return equality.Semantic.DeepEqual(specs.TemplateOf(revisionIn(r)), &p.set.Spec.Template)
	})
	verb, record := Update, specs.Record{}
	if at < 0 {
		verb, record.Object = Create, p.newRevision()
	} else {
		record = p.history[at]
		p.history = slices.Delete(p.history, at, at+1)
	}
	update := *revisionIn(record)
	update.Annotations = cloneForEdit(update.Annotations)
	copyAnnotations(update.Annotations, p.set.Annotations)
	if at != 0 {
		update.Revision = next
	}
	if at != 0 || !maps.Equal(update.Annotations, record.Object.GetAnnotations()) {
		record.Object = &update
		p.add(verb, record, Event{})
	}
	p.history = slices.Insert(p.history, 0, record)
	p.update = &update
	p.current = cmp.Or(p.revision(p.set.Status.CurrentRevision), p.update)
}

func (p *clonePass) newRevision() *appsv1.ControllerRevision {
	revision := specs.NewRevision(&p.set.Spec.Template)
	revision.ObjectMeta = metav1.ObjectMeta{
		Namespace: p.set.Namespace, Labels: maps.Clone(p.set.Spec.Template.Labels), OwnerReferences: controlledBy(p.set),
	}
	for collisions := p.set.Status.CollisionCount; ; *collisions++ {
		revision.Name = p.set.Name + "-" + specs.TemplateHash(&p.set.Spec.Template, *collisions)
		if _, taken := p.view.Get(specs.KeyOf(revision)); !taken {
			return revision
		}
	}
}

// trimHistory keeps the revisions that are in use, and the newest of the rest up to the limit.
func (p *clonePass) trimHistory() {
	inUse := map[string]bool{p.update.Name: true, p.current.Name: true}
	for _, pod := range p.pods {
		inUse[pod.Labels[kruise.RevisionLabel]], inUse[pod.Annotations[kruise.GraceAnnotation]] = true, true
	}
	spare := *p.set.Spec.RevisionHistoryLimit
	for _, record := range p.history {
		if inUse[record.Object.GetName()] {
			continue
		}
		spare--
		if spare < 0 {
			p.add(Remove, record, Event{})
		}
	}
}

func cloneSetReleaseOf(pod *corev1.Pod, set specs.Object) (string, bool) {
	return pod.Labels[kruise.RevisionLabel], metav1.IsControlledBy(pod, set)
}

func hasUpdateRevision(pod *corev1.Pod, set specs.Object) bool {
	return pod.Labels[appsv1.ControllerRevisionHashLabelKey] == set.(*kruise.CloneSet).Status.UpdateRevision
}

func cloneSetUpdateRevision(obj specs.Object) (name string, known bool) {
	set := obj.(*kruise.CloneSet)
	return set.Status.UpdateRevision, set.Status.ObservedGeneration >= set.Generation
}
