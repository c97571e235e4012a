package rollout

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"berth/specs"
	"berth/specs/kruise"
)

// scale does the first of these that applies: create missing pods, delete marked pods, delete surplus pods.
func (p *clonePass) scale(b cloneBudget, maxPods int) cloneFailure {
	inOrder := func(tests ...func(Pod) bool) []Pod {
		return slices.SortedFunc(slices.Values(p.filter(tests...)), cloneOrder(true, p.isAvailable))
	}
	switch excess := len(p.pods) - b.wanted; {
	case excess < 0:
		return p.grow(b, -excess, maxPods)
	case p.countPods(p.isMarked) > 0:
		p.deleteWithin(b, inOrder(p.isMarked))
	case excess > 0:
		old, updated := inOrder(p.isOld), inOrder(p.isNew)
		fromOld := min(excess, max(len(old)-b.wantedOld, 0))
		p.deleteWithin(b, slices.Concat(old[:fromOld], updated[:min(excess-fromOld, len(updated))]))
	}
	return cloneFailure{}
}

// grow creates old pods until the partition has its number, and new pods after that.
func (p *clonePass) grow(b cloneBudget, missing, maxPods int) cloneFailure {
	if limit := p.set.Spec.ScaleStrategy.MaxUnavailable; limit != nil {
		missing = min(missing, int(scaledValue(*limit, int64(*p.set.Spec.Replicas), math.Ceil))-b.alreadyUnavailable)
	}
	room := RoomFor(p.view, missing, maxPods)
	n := min(room, burst)
	old := min(n, max(b.wantedOld-p.countPods(p.isOld), 0))
	taken := map[string]bool{}
	p.createClones(p.current, old, taken)
	p.createClones(p.update, n-old, taken)
	if missing > room {
		p.recheckAt(p.now.Elapsed + nodeFullRetry)
		return cloneFailure{kruise.FailedScale, nodeFull}
	}
	// A failure stays until the pods exist: the pass cannot know whether those that it plans will be admitted.
	if stored := p.set.Status.Condition(kruise.FailedScale); n > 0 && stored.Message != "" {
		return cloneFailure{kruise.FailedScale, stored.Message}
	}
	return cloneFailure{}
}

func (p *clonePass) createClones(revision *appsv1.ControllerRevision, n int, taken map[string]bool) {
	if n == 0 {
		return
	}
	template := specs.TemplateOf(revision)
	gate := corev1.PodReadinessGate{ConditionType: kruise.InPlaceGate}
	if !slices.Contains(template.Spec.ReadinessGates, gate) {
		template.Spec.ReadinessGates = append(template.Spec.ReadinessGates, gate)
	}
	for range n {
		pod := newPod(p.set, template)
		id := p.freeID(taken)
		pod.Name = p.set.Name + "-" + id
		metav1.SetMetaDataLabel(&pod.ObjectMeta, kruise.InstanceLabel, id)
		setRevisionLabels(pod, revision.Name, kruise.StateNormal)
		p.addNewPod(pod)
	}
}

// freeID chooses the suffix of a pod's name. The store cannot generate it, because a label repeats it.
func (p *clonePass) freeID(taken map[string]bool) string {
	for try := len(taken); ; try++ {
		id := specs.Digest(fmt.Sprintln(p.set.UID, p.set.ResourceVersion, p.now.Elapsed, try), 5)
		_, exists := p.view.Get(specs.Pods.Key(p.set.Namespace, p.set.Name+"-"+id))
		if !exists && !taken[id] {
			taken[id] = true
			return id
		}
	}
}

func setRevisionLabels(pod *corev1.Pod, revision, state string) {
	metav1.SetMetaDataLabel(&pod.ObjectMeta, kruise.RevisionLabel, revision)
	pod.Labels[kruise.HashLabel] = revisionHash(revision)
	pod.Labels[kruise.StateLabel] = state
}

// deleteWithin deletes the pods that are not ready, and as many ready ones as the
// budget allows. No other pod goes in the place of one that is spared.
func (p *clonePass) deleteWithin(b cloneBudget, victims []Pod) {
	allowed := b.unavailable - b.alreadyUnavailable
	for _, pod := range victims {
		if pod.runningAndReady() {
			allowed--
			if allowed < 0 {
				continue
			}
		}
		p.deletePod(pod, p.now)
	}
}

// forgetDeletedPods removes the pods that are no longer active from podsToDelete.
func (p *clonePass) forgetDeletedPods() {
	listed := &p.set.Spec.ScaleStrategy.PodsToDelete
	before := len(*listed)
	*listed = slices.DeleteFunc(*listed, func(name string) bool {
		return !slices.ContainsFunc(p.pods, func(pod Pod) bool { return pod.Name == name })
	})
	if len(*listed) < before {
		p.set.Generation++
	}
}

// checkPodsToDelete refuses a CloneSet that newly lists a pod which it could not
// delete. old is the stored object that next replaces, or nil.
func checkPodsToDelete(view View, next, old specs.Object) (errs field.ErrorList) {
	set := next.(*kruise.CloneSet)
	was, _ := old.(*kruise.CloneSet)
	for i, name := range set.Spec.ScaleStrategy.PodsToDelete {
		why := ""
		switch pod, exists := view.Get(specs.Key{Kind: specs.Pods, Namespace: set.Namespace, Name: name}); {
		case was != nil && slices.Contains(was.Spec.ScaleStrategy.PodsToDelete, name):
		case !exists:
			why = "there is no such pod; if it has been deleted, take it off the list"
		case pod.Object.GetDeletionTimestamp() != nil:
			why = "this pod is being deleted already; take it off the list"
		case !metav1.IsControlledBy(pod.Object, set):
			why = "this pod does not belong to the CloneSet"
		}
		if why != "" {
			errs = append(errs, field.Invalid(specs.PodsToDeletePath.Index(i), name, why))
		}
	}
	return errs
}

// cloneOrder sorts a CloneSet's pods in the order in which it updates or deletes them. For deleting, it has the
// criteria of deletionOrder, and availability too. It compares times by the second. Where Kruise leaves a tie to
// chance, it compares names.
func cloneOrder(deleting bool, available func(Pod) bool) func(a, b Pod) int {
	later := func(a, b time.Duration) int { return cmp.Compare(b.Truncate(time.Second), a.Truncate(time.Second)) }
	return func(a, b Pod) int {
		var unavailable, cost, readySince int
		if deleting {
			unavailable = falseFirst(available(a), available(b))
			cost = cmp.Compare(a.deletionCost(), b.deletionCost())
		}
		if a.runningAndReady() && b.runningAndReady() {
			readySince = later(a.Ready, b.Ready)
		}
		return cmp.Or(
			cmp.Compare(a.phaseRank(), b.phaseRank()),
			unavailable,
			falseFirst(a.runningAndReady(), b.runningAndReady()),
			cost,
			readySince,
			cmp.Compare(b.mostRestarts(), a.mostRestarts()),
			later(a.Created, b.Created),
			cmp.Compare(a.Name, b.Name),
		)
	}
}
