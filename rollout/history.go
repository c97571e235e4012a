package rollout

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"berth/specs"
)

// controllerRevisionController has no pass. The workloads that keep their history in ControllerRevisions
// write them, with syncRevisions and trimRevisions.
func controllerRevisionController() controller {
	return controller{kind: specs.ControllerRevisions, readRevision: readControllerRevision}
}

func readControllerRevision(obj specs.Object) (int64, corev1.PodTemplateSpec) {
	revision := obj.(*appsv1.ControllerRevision)
	return revision.Revision, *specs.TemplateOf(revision)
}

// revisionHistory is a workload's ControllerRevisions, newest first.
type revisionHistory []specs.Record

func revisionIn(record specs.Record) *appsv1.ControllerRevision {
	return record.Object.(*appsv1.ControllerRevision)
}

func (h revisionHistory) newest() *appsv1.ControllerRevision { return revisionIn(h[0]) }

// named returns the revision with a name, or nil.
func (h revisionHistory) named(name string) *appsv1.ControllerRevision {
	if i := slices.IndexFunc(h, func(r specs.Record) bool { return r.Object.GetName() == name }); i >= 0 {
		return revisionIn(h[i])
	}
	return nil
}

// syncRevisions claims a workload's revisions, finds or creates the one with its template, and makes that the
// newest. Going back to a template thus reuses its name with a new number. A name that is taken raises collisions.
func (p *Plan) syncRevisions(view View, workload specs.Object, collisions *int32) revisionHistory {
	history := revisionHistory(p.claim(view, workload, specs.ControllerRevisions, anyObject))
	slices.SortStableFunc(history, func(a, b specs.Record) int {
		return cmp.Compare(revisionIn(b).Revision, revisionIn(a).Revision)
	})
	next := int64(1)
	if len(history) > 0 {
		next = history.newest().Revision + 1
	}

	template, _ := specs.PodTemplateOf(workload)
	at := slices.IndexFunc(history, func(r specs.Record) bool {
		return equality.Semantic.DeepEqual(specs.TemplateOf(revisionIn(r)), template)
	})
	var record specs.Record
	verb := Update
	if at < 0 {
		verb = Create
		record.Object = newRevision(view, workload, collisions)
	} else {
		record = history[at]
		history = slices.Delete(history, at, at+1)
	}

	update := *revisionIn(record)
	update.Annotations = cloneForEdit(update.Annotations)
	copyAnnotations(update.Annotations, workload.GetAnnotations())
	if at != 0 {
		update.Revision = next
	}
	if at != 0 || !maps.Equal(update.Annotations, record.Object.GetAnnotations()) {
		record.Object = &update
		p.add(verb, record, Event{})
	}
	return slices.Insert(history, 0, record)
}

func newRevision(view View, workload specs.Object, collisions *int32) *appsv1.ControllerRevision {
	template, _ := specs.PodTemplateOf(workload)
	revision := specs.NewRevision(template)
	revision.ObjectMeta = metav1.ObjectMeta{
		Namespace:       workload.GetNamespace(),
		Labels:          cloneForEdit(template.Labels),
		OwnerReferences: controlledBy(workload),
	}
	for {
		hash := specs.TemplateHash(template, *collisions)
		revision.Name = workload.GetName() + "-" + hash
		if label := controllerFor(workload).revisionHashLabel; label != "" {
			revision.Labels[label] = hash
		}
		if _, taken := view.Get(specs.KeyOf(revision)); !taken {
			return revision
		}
		*collisions++
	}
}

// revisionHash returns the hash that ends a revision's name.
func revisionHash(name string) string { return name[strings.LastIndexByte(name, '-')+1:] }

// trimRevisions keeps the revisions that are in use, by name, and the newest of the rest up to the limit.
func (p *Plan) trimRevisions(history revisionHistory, inUse map[string]bool, limit int32) {
	for _, record := range history {
		if inUse[record.Object.GetName()] {
			continue
		}
		limit--
		if limit < 0 {
			p.add(Remove, record, Event{})
		}
	}
}

// releaseByRevisionLabel is releaseOf for a workload that labels its pods with their revision's name.
func releaseByRevisionLabel(pod *corev1.Pod, workload specs.Object) (string, bool) {
	return pod.Labels[appsv1.ControllerRevisionHashLabelKey], metav1.IsControlledBy(pod, workload)
}
