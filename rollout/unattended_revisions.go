package rollout

import (
	"cmp"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"berth/specs"
)

// revisionRollout applies the unattended rules, and a progress deadline, to one pass of a workload that owns its pods
// and keeps its history in ControllerRevisions. Without a deadline or an annotation, it changes no pod and no status.
//
// The pass calls awaitImages before it touches a pod, and syncProgress last.
type revisionRollout struct {
	unattended
	plan         *Plan
	history      revisionHistory
	updated, old []Pod // the active pods

	// blocked says that no pod may be updated yet, and that new ones are of an old revision.
	blocked bool
	// returning says that no release has been made since a rollback. No partition then holds a pod back.
	returning bool
}

func (p *Plan) newRevisionRollout(
	workload specs.Object, marks *specs.Marks, history revisionHistory,
	pods []Pod, isUpdated func(Pod) bool, now specs.Now,
) *revisionRollout {
	r := &revisionRollout{unattended: unattended{workload, marks, now}, plan: p, history: history}
	oldestFirst := func(a, b Pod) int { return cmp.Compare(a.Sequence, b.Sequence) }
	r.updated, r.old = activeByRevision(slices.SortedFunc(slices.Values(pods), oldestFirst), isUpdated)
	r.forgetRollback()
	if marks.RolledBack != workload.GetGeneration() && marks.Completed != history.newest().Name {
		marks.RolledBack = 0
	}
	r.returning = marks.RolledBack != 0
	return r
}

func activeByRevision(pods []Pod, isUpdated func(Pod) bool) (updated, old []Pod) {
	for _, pod := range pods {
		switch {
		case !isActive(pod.Pod):
		case isUpdated(pod):
			updated = append(updated, pod)
		default:
			old = append(old, pod)
		}
	}
	return updated, old
}

// awaitImages sets blocked. Once begun, the wait outlasts the old pods, which are replaced by their like.
// Under OnDelete the images are only fetched ahead: whoever deletes a pod asks for the new one.
func (r *revisionRollout) awaitImages() {
	update := r.history.newest().Name
	begun := r.marks.Pulling == update && awaitsImages(r.workload) && len(r.history) > 1
	wantsPods := specs.PodCountsOf(r.workload).Desired > 0
	if r.pullsFirst(wantsPods && (len(r.old) > 0 || begun)) {
		r.requestPull(update)
		r.blocked = awaitsImages(r.workload) && !specs.UpdatesOnDelete(r.workload)
	}
}

// awaitSnapshots sets blocked too, while it is not known that the old pods' claims can be copied.
func (r *revisionRollout) awaitSnapshots() {
	waiting := r.awaitSnapshotCheck(r.history.newest().Name, len(r.old) > 0 || r.isHeldForSnapshots())
	r.blocked = r.blocked || waiting && !specs.UpdatesOnDelete(r.workload)
}

// isHeldForSnapshots reports whether a wait has begun. It outlasts the old pods, which are replaced by their like.
func (r *revisionRollout) isHeldForSnapshots() bool {
	return r.marks.Checking == r.history.newest().Name && AwaitsSnapshotCheck(r.workload)
}

// revisionForNewPods is for a kind without a current revision in its status.
func (r *revisionRollout) revisionForNewPods() *appsv1.ControllerRevision {
	if !r.blocked || len(r.history) == 1 {
		return r.history.newest()
	}
	if completed := r.history.named(r.marks.Completed); completed != nil {
		return completed
	}
	return revisionIn(r.history[1])
}

// partition returns how many pods are held back from the update, given the number that the spec holds back.
func (r *revisionRollout) partition(inSpec int32) int32 {
	switch {
	case r.blocked:
		return specs.PodCountsOf(r.workload).Desired
	case r.returning:
		return 0
	}
	return inSpec
}

// isStuck reports whether a pod of the named revision is to be replaced out of turn, because it is not ready
// and its release has been given up.
func (r *revisionRollout) isStuck(pod Pod, revision string) bool {
	abandoned := revision != r.history.newest().Name && revision != r.marks.Completed
	return r.rollsBack() && !r.blocked && abandoned && !pod.ready()
}

// revisionsNeeded names the revisions that the history limit must spare, whether a pod has them or not.
func (r *revisionRollout) revisionsNeeded() map[string]bool {
	needed := map[string]bool{r.history.newest().Name: true, r.revisionForNewPods().Name: true}
	if r.rollsBack() {
		needed[r.marks.Completed] = true
	}
	return needed
}

// rolloutGoal is what a kind adds to the definition of its progress.
type rolloutGoal struct {
	isAvailable func(Pod) bool
	// partition is the number of pods that the spec holds back.
	partition int32
	// fixedDeadline has the deadline run whenever the goal is not met, and be extended by nothing but a new revision.
	fixedDeadline bool
}

// syncProgress remembers a revision that has completed, and keeps the Progressing condition of a workload that has a
// deadline. When that passes it rolls back, if it may, and returns an event.
func (r *revisionRollout) syncProgress(goal rolloutGoal) Event {
	update := r.history.newest()
	if desired := specs.PodCountsOf(r.workload).Desired; desired > 0 && r.isComplete(goal) {
		r.marks.Completed = update.Name
	}
	if _, hasDeadline := specs.ProgressDeadlineOf(r.workload); !hasDeadline {
		specs.RemoveCondition(r.workload, string(progressing))
		return Event{}
	}
	if v, message := r.atRest(goal); v.reason != "" {
		setCondition(r.workload, progressing, v, message, r.now)
		return Event{}
	}
	updating := r.progressState("Updated")
	was, _ := conditionOf(r.workload, progressing)
	if r.advanced(goal, was != updating && was != progressTimedOut) {
		r.marks.Progressed, was = r.now.Elapsed, updating
	}
	if was == updating && r.now.Elapsed <= r.deadline() {
		r.plan.recheckAt(r.deadline() + 1)
		setCondition(r.workload, progressing, updating, "Pods are being updated to revision "+update.Name+".", r.now)
		return Event{}
	}
	message := "The update to revision " + update.Name + " has missed its progress deadline."
	if !setCondition(r.workload, progressing, progressTimedOut, message, r.now) {
		return Event{}
	}
	timedOut := Event{Warning: true, Reason: progressTimedOut.reason, Message: message}
	good := r.history.named(r.marks.Completed)
	if good == nil {
		return timedOut
	}
	return r.rollBack(Release{Revision: good.Revision, Template: *specs.TemplateOf(good)}, r.updated, timedOut)
}

// progressState returns a true Progressing condition, whose reason begins with the kind, as in "CloneSetAvailable".
func (r *revisionRollout) progressState(state string) conditionState {
	return conditionState{corev1.ConditionTrue, specs.KindOf(r.workload).Kind + state}
}

func (r *revisionRollout) countUpdated(holds func(Pod) bool) int32 {
	return int32(len(podsWhere(r.updated, holds)))
}

func (r *revisionRollout) isComplete(goal rolloutGoal) bool {
	desired := specs.PodCountsOf(r.workload).Desired
	return len(r.old) == 0 && len(r.updated) == int(desired) && r.countUpdated(goal.isAvailable) == desired
}

// atRest returns the Progressing condition of a rollout that has gone as far as it is meant to, or nothing.
func (r *revisionRollout) atRest(goal rolloutGoal) (conditionState, string) {
	if r.returning {
		goal.partition = 0
	}
	was, _ := conditionOf(r.workload, progressing)
	// Scaling or losing pods after a finished rollout starts no deadline.
	staysComplete := was == r.progressState("Available") && len(r.old) == 0 &&
		r.marks.Completed == r.history.newest().Name
	switch desired := specs.PodCountsOf(r.workload).Desired; {
	case r.isComplete(goal):
		return r.progressState("Available"), "All pods are updated and available."
	case staysComplete && !goal.fixedDeadline:
		return conditionOf(r.workload, progressing)
	case specs.IsPaused(r.workload):
		return r.progressState("Paused"), "The update is paused."
	case goal.partition > 0 && r.countUpdated(goal.isAvailable) >= desired-goal.partition:
		return conditionState{corev1.ConditionTrue, "ProgressPartitionAvailable"},
			"The pods that the partition lets through are updated and available."
	case specs.UpdatesOnDelete(r.workload) && !goal.fixedDeadline:
		return r.progressState("OnDelete"), "Pods are updated only as they are deleted."
	}
	return conditionState{}, ""
}

// advanced reports whether the deadline starts again: for a new spec, or because the rollout has come further than
// ever before. A crashing pod that turns ready again is thus no progress.
func (r *revisionRollout) advanced(goal rolloutGoal, wasAtRest bool) bool {
	epoch := r.workload.GetGeneration()
	score := int32(len(r.updated)-len(r.old)) + r.countUpdated(Pod.ready) + r.countUpdated(goal.isAvailable)
	if goal.fixedDeadline {
		epoch, score = r.history.newest().Revision, 0
	}
	if !wasAtRest && epoch == r.marks.PeakOf && score <= r.marks.Peak {
		return false
	}
	r.marks.Peak, r.marks.PeakOf = score, epoch
	return true
}

// restartRevisionDeadline has the next pass count as an advance.
func restartRevisionDeadline(u unattended) { u.marks.PeakOf = 0 }
