package rollout

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"berth/specs"
)

// These rules are for a store that is behind the containers, because it was lost or replaced by an earlier state. The
// agent holds its workloads with HoldAll, recovers the pods that the store lacks, and then calls Verify.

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

func setHeld(record specs.Record, held bool) Step {
	record.Object = specs.Copy(record.Object)
	record.Held = held
	return Step{Verb: Update, Record: record}
}

// HoldAll plans a hold on every workload. It also takes back what retention policies had decided: those were
// requests about the data of that time.
func HoldAll(view View) (steps []Step) {
	for _, record := range topWorkloads(view) {
		if mark := controllerFor(record.Object).markRestored; mark != nil {
			mark(&record.Marks)
		}
		steps = append(steps, setHeld(record, true))
	}
	for _, claim := range view.List(specs.Claims, "") {
		if _, owner, owned := specs.OwnerOf(claim.Object); owned {
			steps = append(steps, Step{Verb: Update, Record: withoutOwner(claim, owner)})
		}
	}
	return steps
}

// Verify compares the held workloads with the pods that exist, corrects their records, and releases them.
// If cautious, it keeps holding a workload whose pods show that it has changed since the store was written: they
// have another revision, or are too many. Each step that keeps a hold has an event for its own object.
func Verify(view View, exists func(pod types.UID) bool, cautious bool, now specs.Now) []Step {
	var plan Plan
	for _, record := range topWorkloads(view) {
		if !record.Held {
			continue
		}
		workload := record.Object
		recovered := recoveredFor(view, workload)
		count := len(recovered) + plan.verifyPods(view, workload, exists)
		tooMany := len(recovered) > 0 && count > int(specs.PodCountsOf(workload).Desired)
		outdated := slices.ContainsFunc(recovered, func(pod Pod) bool { return !isUpdated(pod.Pod, workload) })

		record.Progressed = now.Elapsed // the pods may have long been ready
		step := setHeld(record, cautious && (tooMany || outdated))
		if step.Record.Held {
			step.Event = Event{Warning: true, Reason: HeldReason, Message: heldMessage}
			if show := controllerFor(workload).showHold; show != nil {
				show(step.Record.Object)
			}
		}
		plan.Steps = append(plan.Steps, step)
	}
	return plan.Steps
}

// verifyPods removes the records of a workload's pods that no longer exist, and counts the active pods that are left.
// It does the same for the workloads that this one owns, and scales each of them to the pods that it has.
func (p *Plan) verifyPods(view View, workload specs.Object, exists func(pod types.UID) bool) (active int) {
	for _, owned := range view.Owned(workload.GetUID()) {
		switch obj := owned.Object; {
		case specs.KindOf(obj) != OwnedKind(workload):
		case specs.KindOf(obj).HasPodTemplate():
			pods := p.verifyPods(view, obj, exists)
			p.scaleTo(owned, pods+len(recoveredFor(view, obj)))
			active += pods
		case controllerFor(workload).countsPods && specs.IsTerminal(obj.(*corev1.Pod)): // it is kept without containers
		case !exists(obj.GetUID()):
			p.add(Remove, specs.Record{Object: obj}, Event{})
		case isActive(obj):
			active++
		}
	}
	return active
}

// scaleTo sets the replicas of a workload, if it has any.
func (p *Plan) scaleTo(record specs.Record, pods int) {
	record.Object = specs.Copy(record.Object)
	replicas, ok := specs.ReplicasOf(record.Object)
	if !ok || int(*replicas) == pods {
		return
	}
	*replicas = int32(pods)
	record.Object.SetGeneration(record.Object.GetGeneration() + 1)
	p.add(Update, record, Event{})
}

// HeldReason is the reason of the event on a held workload, and the type of its condition if it has one.
const HeldReason = "Held"

const heldMessage = "The store's copy is older than its running pods, so they are left as they are; apply it again"

// recoveredFor returns the active pods that were rebuilt from their containers, have no owner yet, and
// match a workload's selector.
func recoveredFor(view View, workload specs.Object) []Pod {
	selector := specs.SelectorOf(workload)
	return slices.DeleteFunc(podsIn(view.Ownerless(specs.Pods, workload.GetNamespace())), func(pod Pod) bool {
		return !pod.Recovered || !isActive(pod.Pod) || !selector.Matches(labels.Set(pod.Labels))
	})
}

// isUpdated reports whether a pod is of a workload's present template. Without revisions, only the images can tell.
func isUpdated(pod *corev1.Pod, workload specs.Object) bool {
	if byRevision := controllerFor(workload).isUpdated; byRevision != nil {
		return byRevision(pod, workload)
	}
	spec, _, _ := specs.PodSpecOf(workload)
	sameImage := func(a, b corev1.Container) bool { return a.Image == b.Image }
	return slices.EqualFunc(pod.Spec.Containers, spec.Containers, sameImage)
}
