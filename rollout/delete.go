package rollout

import (
	"cmp"
	"math"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"berth/specs"
)

// Deletion says how to delete an object. The zero value is Kubernetes' default.
type Deletion struct {
	// Propagation says what becomes of dependents: by default they are deleted afterwards.
	Propagation metav1.DeletionPropagation
	// GraceSeconds replaces a pod's own grace period.
	GraceSeconds *int64
}

// Delete plans the deletion of an object. The last step, if any, is the object's own.
func Delete(view View, record specs.Record, how Deletion, now specs.Now) []Step {
	if pod, ok := record.Object.(*corev1.Pod); ok {
		return terminate(Pod{pod, record.Marks}, how.GraceSeconds, now)
	}
	var plan Plan
	if finalizer := controllerFor(record.Object).finalizer; finalizer != "" {
		return markDeleted(record, finalizer, now)
	}
	switch obj := record.Object; {
	case specs.IsDiagnostic(obj): // it gets no pass that could finish a deletion
	case how.Propagation == metav1.DeletePropagationForeground:
		return markDeleted(record, metav1.FinalizerDeleteDependents, now)
	case how.Propagation == metav1.DeletePropagationOrphan:
		for _, dependent := range view.Owned(obj.GetUID()) {
			// Without their owner, a Service's endpoints would count as a user's, and be routed by.
			if !specs.IsDiagnostic(dependent.Object) {
				plan.add(Update, withoutOwner(dependent, obj.GetUID()), Event{})
			}
		}
	}
	plan.add(Remove, record, Event{})
	return plan.Steps
}

// markDeleted sets an object's deletion timestamp, and the finalizer that says what the deletion waits for.
func markDeleted(record specs.Record, finalizer string, now specs.Now) []Step {
	if record.Object.GetDeletionTimestamp() != nil {
		return nil
	}
	obj := specs.Copy(record.Object)
	obj.SetDeletionTimestamp(new(now.Timestamp()))
	obj.SetFinalizers([]string{finalizer})
	if obj.GetGeneration() > 0 {
		obj.SetGeneration(obj.GetGeneration() + 1)
	}
	if namespace, ok := obj.(*corev1.Namespace); ok {
		namespace.Status.Phase = corev1.NamespaceTerminating
	}
	return []Step{{Verb: Update, Record: specs.Record{Object: obj, Marks: record.Marks}}}
}

// terminate marks a pod as deleted. Deleting it again can only shorten its grace period.
func terminate(pod Pod, graceSeconds *int64, now specs.Now) []Step {
	grace := *cmp.Or(graceSeconds, pod.Spec.TerminationGracePeriodSeconds)
	grace = min(max(grace, 0), math.MaxInt32) // 68 years, which a Duration can still hold
	if given := pod.DeletionGracePeriodSeconds; given != nil && *given <= grace {
		return nil
	}
	if pod.DeletionTimestamp == nil && pod.ready() {
		pod.Unready = now.Elapsed
	}
	deleted := pod.DeepCopy()
	deleted.DeletionGracePeriodSeconds = &grace
	deleted.DeletionTimestamp = new(specs.Timestamp(now.Wall.Add(time.Duration(grace) * time.Second)))
	return []Step{{Verb: Update, Record: specs.Record{Object: deleted, Marks: pod.Marks}}}
}

func hasLostOwner(view View, obj specs.Object) bool {
	key, uid, owned := specs.OwnerOf(obj)
	if !owned {
		return false
	}
	owner, exists := view.Get(key)
	return !exists || owner.Object.GetUID() != uid
}

// collectGarbage deletes an object whose owner is gone, and continues a foreground deletion.
func collectGarbage(view View, record specs.Record, now specs.Now) Plan {
	obj := record.Object
	if obj.GetDeletionTimestamp() == nil && hasLostOwner(view, obj) {
		return Plan{Steps: Delete(view, record, Deletion{}, now)}
	}
	var plan Plan
	if !awaitsDependents(obj) {
		return plan
	}
	dependents := view.Owned(obj.GetUID())
	if len(dependents) == 0 || awaitsOnlyItself(view, obj) {
		plan.add(Remove, record, Event{})
	}
	for _, dependent := range dependents {
		foreground := Deletion{Propagation: metav1.DeletePropagationForeground}
		plan.Steps = append(plan.Steps, Delete(view, dependent, foreground, now)...)
	}
	return plan
}

// awaitsDependents reports whether an object is being deleted in the foreground.
func awaitsDependents(obj specs.Object) bool {
	return obj.GetDeletionTimestamp() != nil && specs.KindOf(obj) != specs.Pods && controllerFor(obj).finalizer == ""
}

// awaitsOnlyItself reports whether an object is in a cycle of owner references whose members have nothing left to
// wait for but each other. An object has one controller, so no other cycle can be reached from it.
func awaitsOnlyItself(view View, obj specs.Object) bool {
	for next := obj; awaitsDependents(next); {
		dependents := view.Owned(next.GetUID())
		if len(dependents) != 1 {
			return false
		}
		next = dependents[0].Object
		if next.GetUID() == obj.GetUID() {
			return true
		}
	}
	return false
}
