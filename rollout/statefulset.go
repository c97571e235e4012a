package rollout

import (
	"cmp"
	"maps"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"

	"berth/specs"
)

func statefulSetController() controller {
	return controller{
		kind:         specs.StatefulSets,
		pass:         nextForStatefulSet,
		owns:         specs.Pods,
		progress:     statefulSetProgress,
		checkUpdate:  checkRestore,
		markRestored: retainClaims,
		rollouts: rollouts{
			history:           specs.ControllerRevisions,
			revisionHashLabel: "controller.kubernetes.io/hash",
			releaseOf:         releaseByRevisionLabel,
			isUpdated:         hasStatefulSetUpdateRevision,
			updatesEveryPod:   statefulSetUpdatesEveryPod,
			describeUpdate:    describeStatefulSetUpdate,
			updateRevision:    statefulSetUpdateRevision,
		},
		partition: partition{heldBack: statefulSetHeldBack, promote: promoteStatefulSet},
	}
}

// statefulPass is one pass of a StatefulSet.
//
// A pod's name is its ordinal, and a pod's record stays until its containers are gone. So no pod is made
// for an ordinal while another of that ordinal may still run.
type statefulPass struct {
	Plan
	view View
	now  specs.Now

	set   *appsv1.StatefulSet // a copy, whose status the pass edits
	marks specs.Marks
	// The ordinals from first up to end are wanted. A pod with another is surplus.
	first, end int64
	pods       map[int64]Pod // by ordinal, as the pass found them
	surplus    []int64       // lowest first
	// renamed has the pods that were recovered under another name, since theirs was taken.
	renamed map[int64]Pod
	room    int // for new pods

	history revisionHistory
	update  *appsv1.ControllerRevision // that of its template
	current *appsv1.ControllerRevision // the one that all its pods last had

	unattended *revisionRollout

	// obstacle is the first reason for which a pod could not be created.
	obstacle string
}

func nextForStatefulSet(view View, record specs.Record, maxPods int, now specs.Now) Plan {
	stored := record.Object.(*appsv1.StatefulSet)
	if stored.DeletionTimestamp != nil {
		return Plan{}
	}
	p := &statefulPass{view: view, now: now, set: stored.DeepCopy(), marks: record.Marks}
	if ordinals := p.set.Spec.Ordinals; ordinals != nil {
		p.first = int64(ordinals.Start)
	}
	p.end = p.first + int64(*p.set.Spec.Replicas)
	unattended{p.set, &p.marks, now}.syncRestore()
	p.findPods()
	p.findRecoveredPods()
	p.room = RoomFor(view, int(*p.set.Spec.Replicas)-len(p.pods)+len(p.surplus), maxPods)
	p.resolveRevisions()
	pods := slices.Collect(maps.Values(p.pods))
	p.unattended = p.newRevisionRollout(p.set, &p.marks, p.history, pods, p.isUpdated, now)
	p.unattended.awaitImages()
	p.unattended.awaitSnapshots()
	p.createMissingClaims()
	if p.removeStuckPods() && p.fill() && p.shrink() {
		p.updatePods()
	}
	p.releaseRetainedClaims()
	p.trimHistory()
	p.writeStatus()
	event := p.unattended.syncProgress(rolloutGoal{isAvailable: p.isAvailable, partition: partitionOf(p.set)})
	statusChanged := !equality.Semantic.DeepEqual(p.set.Status, stored.Status)
	if statusChanged || p.marks != record.Marks || !maps.Equal(p.set.Annotations, stored.Annotations) {
		p.add(Update, specs.Record{Object: p.set, Marks: p.marks}, cmp.Or(event, p.obstacleEvent()))
	}
	return p.Plan
}

func (p *statefulPass) isOrdered() bool {
	return p.set.Spec.PodManagementPolicy != appsv1.ParallelPodManagement
}

func (p *statefulPass) isWanted(ordinal int64) bool { return p.first <= ordinal && ordinal < p.end }

func (p *statefulPass) isAvailable(pod Pod) bool {
	return pod.runningAndReady() && pod.availableAt(p.set.Spec.MinReadySeconds) <= p.now.Elapsed
}

// isHealthy reports whether the set may go on past a pod.
func (p *statefulPass) isHealthy(pod Pod) bool {
	return pod.DeletionTimestamp == nil && p.isAvailable(pod)
}

func (p *statefulPass) isUpdated(pod Pod) bool { return revisionOfPod(pod.Pod) == p.update.Name }

// removeStuckPods deletes the pods of a failed release that would hold up the set for ever, if it has opted in to
// automatic rollback. It reports whether the pass may go on.
func (p *statefulPass) removeStuckPods() (goOn bool) {
	before := len(p.Steps)
	for _, n := range slices.Sorted(maps.Keys(p.pods)) {
		if pod := p.pods[n]; p.unattended.isStuck(pod, revisionOfPod(pod.Pod)) && n >= p.firstToUpdate() {
			p.removePod(pod)
		}
	}
	return len(p.Steps) == before
}

// firstToUpdate is the lowest ordinal that is not held back.
func (p *statefulPass) firstToUpdate() int64 {
	return p.first + int64(p.unattended.partition(partitionOf(p.set)))
}

// fill sees to it that each wanted ordinal has a pod, from the lowest up. It reports whether the pass may go on.
func (p *statefulPass) fill() (goOn bool) {
	goOn = true
	for n := p.first; n < p.end && (goOn || !p.isOrdered()); n++ {
		pod, exists := p.pods[n]
		switch {
		case !exists:
			p.createPod(n)
			goOn = false
		case specs.IsTerminal(pod.Pod):
			p.replaceEndedPod(pod)
			goOn = false
		case p.isOrdered() && !p.isHealthy(pod):
			if pod.Status.Phase == corev1.PodPending {
				p.setClaimOwners(n)
			}
			goOn = false
		default:
			p.setClaimOwners(n)
		}
	}
	return goOn
}

// shrink deletes surplus pods, from the highest down. It reports whether the pass may go on.
func (p *statefulPass) shrink() (goOn bool) {
	for _, n := range p.surplus {
		p.setClaimOwners(n)
	}
	if !p.isOrdered() || len(p.surplus) == 0 {
		for _, n := range slices.Backward(p.surplus) {
			p.removePod(p.pods[n])
		}
		return true
	}
	last := len(p.surplus) - 1
	highest := p.pods[p.surplus[last]]
	lowerIsUnhealthy := slices.ContainsFunc(p.surplus[:last], func(n int64) bool { return !p.isHealthy(p.pods[n]) })
	if p.isHealthy(highest) || !lowerIsUnhealthy {
		p.removePod(highest)
	}
	return false
}

// updatePods deletes the highest pod that is not of the update revision, once those above it are healthy.
func (p *statefulPass) updatePods() {
	if !rollsByItself(p.set) {
		return
	}
	for n := p.end - 1; n >= p.firstToUpdate(); n-- {
		pod := p.pods[n]
		if revisionOfPod(pod.Pod) != p.update.Name {
			p.removePod(pod)
			return
		}
		if !p.isHealthy(pod) {
			return
		}
	}
}

// resolveRevisions finds or creates the update revision, and finds the current one.
func (p *statefulPass) resolveRevisions() {
	status := &p.set.Status
	status.CollisionCount = cmp.Or(status.CollisionCount, new(int32(0)))
	p.history = p.syncRevisions(p.view, p.set, status.CollisionCount)
	p.update = p.history.newest()
	p.current = cmp.Or(p.history.named(status.CurrentRevision), p.update)
}

// revisionFor returns the revision that a new pod is made from.
func (p *statefulPass) revisionFor(ordinal int64) *appsv1.ControllerRevision {
	heldBack := partitionOf(p.set)
	// With automatic rollback this would bring back a stuck pod as it was.
	if rollsByItself(p.set) && p.set.Spec.UpdateStrategy.RollingUpdate == nil && !p.unattended.rollsBack() {
		heldBack = p.set.Status.CurrentReplicas
	}
	if ordinal < p.first+int64(p.unattended.partition(heldBack)) {
		return p.current
	}
	return p.update
}

// trimHistory applies the revisionHistoryLimit to the revisions that no pod or status refers to.
func (p *statefulPass) trimHistory() {
	limit := *p.set.Spec.RevisionHistoryLimit
	if limit < 0 { // keeps all
		return
	}
	inUse := p.unattended.revisionsNeeded()
	inUse[p.current.Name] = true
	for _, pod := range p.pods {
		inUse[revisionOfPod(pod.Pod)] = true
	}
	p.trimRevisions(p.history, inUse, limit)
}
