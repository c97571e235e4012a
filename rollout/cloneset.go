package rollout

import (
	"cmp"
	"math"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"

	"berth/specs"
	"berth/specs/kruise"
)

func cloneSetController() controller {
	return controller{
		kind:             specs.CloneSets,
		pass:             nextForCloneSet,
		owns:             specs.Pods,
		batchesReadiness: true,
		progress:         cloneSetProgress,
		checkUpdate:      checkPodsToDelete,
		podRefused:       recordFailedScale,
		rollouts: rollouts{
			history:         specs.ControllerRevisions,
			releaseOf:       releaseByRevisionLabel,
			isUpdated:       hasUpdateRevision,
			updatesEveryPod: cloneSetUpdatesEveryPod,
			describeUpdate:  describeCloneSetUpdate,
			updateRevision:  cloneSetUpdateRevision,
		},
		partition: partition{heldBack: cloneSetHeldBack, promote: promoteCloneSet},
	}
}

// clonePass is one pass of a CloneSet. Unlike a Deployment it owns its pods
// itself, and tells their revisions apart by a label.
type clonePass struct {
	Plan
	view View
	now  specs.Now

	set   *kruise.CloneSet // a copy, which the pass edits
	marks specs.Marks
	pods  []Pod // the active pods, as the pass found them

	history revisionHistory
	update  *appsv1.ControllerRevision // the revision of its template
	current *appsv1.ControllerRevision // the last revision that all its pods had

	unattended *revisionRollout
}

func nextForCloneSet(view View, record specs.Record, maxPods int, now specs.Now) Plan {
	stored := record.Object.(*kruise.CloneSet)
	if stored.DeletionTimestamp != nil {
		return Plan{}
	}
	p := &clonePass{view: view, now: now, set: stored.DeepCopy(), marks: record.Marks}
	p.pods = podsIn(p.claim(view, p.set, specs.Pods, isActive))
	p.resolveRevisions()
	p.unattended = p.newRevisionRollout(p.set, &p.marks, p.history, p.pods, p.isNew, now)
	p.unattended.awaitImages()
	// A pass scales or updates, never both. Its changes wake the next pass, which counts them in the status.
	var failure cloneFailure
	if !p.continueInPlace() {
		b := p.budget()
		before := len(p.Steps)
		failure = p.scale(b, maxPods)
		if len(p.Steps) == before && failure.kind == "" {
			failure = p.updatePods(b)
		}
	}
	p.deleteOldEvicted(view, p.set, now)
	p.forgetDeletedPods()
	p.trimHistory()
	event := p.writeStatus(failure)
	statusChanged := !equality.Semantic.DeepEqual(p.set.Status, stored.Status)
	if statusChanged || p.marks != record.Marks || p.set.Generation != stored.Generation {
		p.add(Update, specs.Record{Object: p.set, Marks: p.marks}, event)
	}
	return p.Plan
}

// cloneFailure is a step that could not be taken, as the type and the message of a condition.
type cloneFailure struct{ kind, message string }

func (p *clonePass) isNew(pod Pod) bool { return pod.Labels[kruise.RevisionLabel] == p.update.Name }

func (p *clonePass) isOld(pod Pod) bool { return !p.isNew(pod) }

// isMarked reports whether a pod is due to be replaced.
func (p *clonePass) isMarked(pod Pod) bool {
	_, labelled := pod.Labels[kruise.DeleteLabel]
	return labelled || slices.Contains(p.set.Spec.ScaleStrategy.PodsToDelete, pod.Name)
}

func (p *clonePass) isAvailable(pod Pod) bool {
	wait := p.set.Spec.MinReadySeconds
	return pod.runningAndReady() && (wait == 0 || pod.availableAt(wait) < p.now.Elapsed)
}

func (p *clonePass) isUnavailable(pod Pod) bool { return !p.isAvailable(pod) }

// filter returns the pods that pass all the tests.
func (p *clonePass) filter(tests ...func(Pod) bool) []Pod {
	return slices.DeleteFunc(slices.Clone(p.pods), func(pod Pod) bool {
		return slices.ContainsFunc(tests, func(passes func(Pod) bool) bool { return !passes(pod) })
	})
}

func (p *clonePass) countPods(tests ...func(Pod) bool) int { return len(p.filter(tests...)) }

// cloneBudget is the targets and the limits of one pass, in pods.
type cloneBudget struct {
	toUpdate           int // old pods that the partition does not hold back
	wanted             int // the replicas, plus the surge that is needed now
	wantedOld          int
	alreadyUnavailable int // unavailable pods, leaving out those that are to be replaced anyway
	unavailable        int // how many may be unavailable; each extra pod allows one more
}

// budget does the arithmetic. With 5 available old pods, a partition of 99%, a
// maxSurge of 2 and a maxUnavailable of 0: 4 are kept, so 1 is to be updated and
// the surge is 1, not 2. Once that pod exists, 5 are wanted again and 1 may be
// unavailable. The new pod is that one, so no old pod goes until it is available.
func (p *clonePass) budget() cloneBudget {
	replicas := int(*p.set.Spec.Replicas)
	kept := int(p.unattended.partition(keptOld(p.set)))
	maxSurge := 0
	maxUnavailable := replicas / 5
	if _, params := p.set.Rolling(); params != nil {
		if !params.Paused {
			maxSurge = int(scaledValue(*params.MaxSurge, int64(replicas), math.Ceil))
		}
		round := math.Floor
		if maxSurge == 0 {
			round = math.Ceil
		}
		scaled := scaledValue(*params.MaxUnavailable, int64(replicas), round)
		maxUnavailable = int(min(scaled, math.MaxInt32/2)) // an int may have 32 bits
	}
	b := cloneBudget{
		toUpdate:           max(min(p.countPods(p.isOld)-kept, replicas-kept-p.countPods(p.isNew)), 0),
		alreadyUnavailable: p.countPods(p.isUnavailable) - p.countPods(p.isUnavailable, p.isMarked),
		unavailable:        maxUnavailable + len(p.pods) - replicas,
		wantedOld:          kept,
	}
	marked := p.countPods(p.isMarked)
	needReplacement := min(max(b.alreadyUnavailable+marked-maxUnavailable, 0), marked)
	surge := min(maxSurge, max(b.toUpdate, needReplacement))
	b.wanted = replicas + surge
	if needReplacement >= b.toUpdate {
		b.wantedOld += min(surge, max(needReplacement-p.countPods(p.isMarked, p.isNew), 0))
	}
	return b
}

// runningAndReady is a CloneSet's stricter test of readiness. An in-place update makes a pod unready from the moment
// that it is planned, before the pod's status can show it.
func (p Pod) runningAndReady() bool {
	return p.Status.Phase == corev1.PodRunning && p.ready() && !kruise.IsUpdating(p.Pod)
}

// resolveRevisions finds or creates the update revision, and finds the current one.
func (p *clonePass) resolveRevisions() {
	status := &p.set.Status
	status.CollisionCount = cmp.Or(status.CollisionCount, new(int32(0)))
	p.history = p.syncRevisions(p.view, p.set, status.CollisionCount)
	p.update = p.history.newest()
	p.current = cmp.Or(p.history.named(status.CurrentRevision), p.update)
}

// trimHistory applies the revisionHistoryLimit to the revisions that no pod or status refers to.
func (p *clonePass) trimHistory() {
	inUse := p.unattended.revisionsNeeded()
	inUse[p.current.Name] = true
	for _, pod := range p.pods {
		inUse[pod.Labels[kruise.RevisionLabel]] = true
		inUse[pod.Annotations[kruise.GraceAnnotation]] = true
	}
	p.trimRevisions(p.history, inUse, *p.set.Spec.RevisionHistoryLimit)
}
