package rollout

import (
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"berth/specs"
)

// These rules are for a store that knows less than the containers do: one that was lost, or
// replaced by an earlier state. Its workloads are held, the pods that it lacks are recovered,
// and then Verify has its say.

// IsHeld reports whether an object, or the workload that controls it, is to be left as it is until it is applied again.
func IsHeld(view View, record specs.Record) bool {
	if key, _, owned := specs.OwnerOf(record.Object); owned && !record.Held {
		record, _ = view.Get(key)
	}
	return record.Held && record.Object.GetDeletionTimestamp() == nil
}

func topWorkloads(view View) (all []specs.Record) {
	for _, kind := range specs.KindsWith((*specs.Kind).HasPodTemplate) {
		all = append(all, view.List(kind, "")...)
	}
	return slices.DeleteFunc(all, func(r specs.Record) bool { return metav1.GetControllerOfNoCopy(r.Object) != nil })
}

func held(record specs.Record, held bool) Step {
	record.Object, record.Held = specs.Copy(record.Object), held
	return Step{Verb: Update, Record: record}
}

// HoldAll plans a hold on every workload.
func HoldAll(view View) (steps []Step) {
	for _, record := range topWorkloads(view) {
		steps = append(steps, held(record, true))
	}
	return steps
}

// Verify squares the held workloads with the pods that exist, and releases them. If cautious, it
// keeps holding those whose pods show that they have changed since: they have another revision, or are too many.
// Each step that keeps a hold has an event for its own object.
func Verify(view View, exists func(pod types.UID) bool, cautious bool, now specs.Now) (steps []Step) {
	for _, record := range topWorkloads(view) {
		if !record.Held {
			continue
		}
		c := controllerFor(record.Object)
		found := recoveredFor(view, record.Object)
		owners, count := []specs.Record{record}, len(found)
		if c.owns != specs.Pods {
			owners = view.Owned(record.Object.GetUID())
		}
		for _, owner := range owners {
			living := len(recoveredFor(view, owner.Object))
			for _, pod := range podsIn(view.Owned(owner.Object.GetUID())) {
				if !exists(pod.UID) {
					steps = append(steps, Step{Verb: Remove, Record: specs.Record{Object: pod.Pod}})
				} else if pod.DeletionTimestamp == nil && !specs.IsTerminal(pod.Pod) {
					living, count = living+1, count+1
				}
			}
			if s, ok := owner.Object.(*appsv1.ReplicaSet); ok && s != record.Object && int(*s.Spec.Replicas) != living {
				s = s.DeepCopy()
				s.Spec.Replicas, s.Generation = new(int32(living)), s.Generation+1
				steps = append(steps, Step{Verb: Update, Record: specs.Record{Object: s, Marks: owner.Marks}})
			}
		}
		tooMany := len(found) > 0 && count > int(specs.PodCountsOf(record.Object).Desired)
		behind := tooMany || slices.ContainsFunc(found, func(pod Pod) bool { return !isUpdated(pod.Pod, record.Object) })
		record.Progressed = now.Elapsed // the pods may have long been ready
		step := held(record, behind && cautious)
		if step.Record.Held {
			step.Event = Event{Warning: true, Reason: HeldReason, Message: heldMessage}
		}
		if step.Record.Held && c.showHold != nil {
			c.showHold(step.Record.Object)
		}
		steps = append(steps, step)
	}
	return steps
}

// HeldReason is that of the event on a workload that is held, and the type of a Deployment's condition.
const HeldReason = "Held"

const heldMessage = "The store's copy is older than its running pods, so they are left as they are; apply it again"

// recoveredFor returns the living pods that were rebuilt from their containers, have no owner yet, and
// match a workload's selector.
func recoveredFor(view View, workload specs.Object) []Pod {
	selector := specs.SelectorOf(workload)
	return slices.DeleteFunc(podsIn(view.Ownerless(specs.Pods, workload.GetNamespace())), func(pod Pod) bool {
		return !pod.Recovered || pod.DeletionTimestamp != nil || specs.IsTerminal(pod.Pod) || !selector.Matches(labels.Set(pod.Labels))
	})
}

// isUpdated reports whether a pod is of a workload's present template. Without revisions, only the images can tell.
func isUpdated(pod *corev1.Pod, workload specs.Object) bool {
	if byRevision := controllerFor(workload).isUpdated; byRevision != nil {
		return byRevision(pod, workload)
	}
	spec, _, _ := specs.PodSpecOf(workload)
	return slices.EqualFunc(pod.Spec.Containers, spec.Containers, func(a, b corev1.Container) bool { return a.Image == b.Image })
}
