package rollout

import (
	"slices"
	"strconv"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"berth/internal/intervals"
	"berth/specs"
)

// How a Job counts its pods. Marks.CountedBy does what Kubernetes' tracking finalizer does.

// AwaitsCount reports whether a pod's owner has yet to see how it ends. Its record must stay until then.
func AwaitsCount(view View, pod specs.Record) bool {
	key, uid, owned := specs.OwnerOf(pod.Object)
	if !owned || !controllerOf(key.Kind).countsPods || pod.CountedBy == uid {
		return false
	}
	owner, exists := view.Get(key)
	return exists && owner.Object.GetUID() == uid && !isFinished(owner.Object.(*batchv1.Job))
}

// nextForPod lets go of a deleted pod that was kept for a Job that is gone. The change wakes its worker.
func nextForPod(view View, record specs.Record, _ int, _ specs.Now) (plan Plan) {
	pod := record.Object.(*corev1.Pod)
	key, uid, owned := specs.OwnerOf(pod)
	wasKept := owned && controllerOf(key.Kind).countsPods && record.CountedBy != uid
	if wasKept && pod.DeletionTimestamp != nil && specs.IsTerminal(pod) && !AwaitsCount(view, record) {
		record.Object, record.CountedBy = pod.DeepCopy(), uid
		plan.add(Update, record, Event{})
	}
	return plan
}

// observe sorts the pods, and adds the new successes to the status.
func (p *jobPass) observe() {
	for _, pod := range p.pods {
		if isActive(pod.Pod) {
			p.active = append(p.active, pod)
		} else if pod.terminating() {
			p.terminating = append(p.terminating, pod)
		}
		switch {
		case p.isCounted(pod) || !p.hasValidIndex(pod):
		case pod.Status.Phase == corev1.PodSucceeded:
			p.succeeded = append(p.succeeded, pod)
		case p.hasFailed(pod):
			p.failed = append(p.failed, pod)
		}
	}
	if p.isIndexed() {
		p.observeIndexes()
	} else {
		p.job.Status.Succeeded += int32(len(p.succeeded))
	}
	if !p.limitsPerIndex() {
		p.updateBackoff()
	}
}

func (p *jobPass) observeIndexes() {
	status := &p.job.Status
	p.completedIndexes = p.withIndexes(status.CompletedIndexes, p.succeeded)
	status.CompletedIndexes = p.completedIndexes.String()
	status.Succeeded = int32(p.completedIndexes.Len())
	if p.limitsPerIndex() {
		p.failedIndexes = p.withIndexes(ptr.Deref(status.FailedIndexes, ""), podsWhere(p.failed, p.failsIndex))
		status.FailedIndexes = new(p.failedIndexes.String())
	}
}

// withIndexes adds some pods' indexes to a list in the status, and drops those that the Job no longer has.
func (p *jobPass) withIndexes(list string, pods []Pod) intervals.Set {
	set, _ := intervals.Parse(list) // an earlier pass wrote it
	return set.With(indexesOf(pods)...).Below(int64(*p.job.Spec.Completions))
}

func indexesOf(pods []Pod) (indexes []intervals.Interval) {
	for _, pod := range pods {
		if index := pod.completionIndex(); index >= 0 {
			indexes = append(indexes, intervals.Interval{First: index, Last: index})
		}
	}
	return indexes
}

// completionIndex is negative for a pod that has none.
func (p Pod) completionIndex() int64 {
	index, err := strconv.ParseInt(p.Annotations[batchv1.JobCompletionIndexAnnotation], 10, 32)
	if err != nil {
		return -1
	}
	return index
}

func (p *jobPass) isIndexed() bool { return *p.job.Spec.CompletionMode == batchv1.IndexedCompletion }

func (p *jobPass) limitsPerIndex() bool { return p.job.Spec.BackoffLimitPerIndex != nil }

// waitsForTermination reports whether a deleted pod keeps its place, and is judged only when it has ended.
func (p *jobPass) waitsForTermination() bool {
	return *p.job.Spec.PodReplacementPolicy == batchv1.Failed
}

func (p *jobPass) isCounted(pod Pod) bool { return pod.CountedBy == p.job.UID }

func (p *jobPass) hasValidIndex(pod Pod) bool {
	if !p.isIndexed() {
		return true
	}
	index := pod.completionIndex()
	return index >= 0 && index < int64(*p.job.Spec.Completions)
}

func (p *jobPass) hasFailed(pod Pod) bool {
	return pod.Status.Phase == corev1.PodFailed || pod.terminating() && !p.waitsForTermination()
}

// countEnded adds the new failures to the status, and marks the pods that are dealt with. Once the Job is ending or
// deleted, that is all of them.
func (p *jobPass) countEnded() {
	_, failing := specs.JobCondition(p.job, batchv1.JobFailureTarget)
	closing := p.isEnding() || p.job.DeletionTimestamp != nil
	awaitingRetry := p.awaitingRetry()
	for _, pod := range p.pods {
		succeeded, failed := pod.Status.Phase == corev1.PodSucceeded, p.hasFailed(pod)
		last, isAwaiting := awaitingRetry[pod.completionIndex()]
		isDue := succeeded || failed && (!isAwaiting || last.UID != pod.UID)
		if p.isCounted(pod) || !isDue && !closing {
			continue
		}
		if !succeeded && (failed || failing) && p.hasValidIndex(pod) && !p.isIgnored(pod) {
			p.job.Status.Failed++
		}
		pod.CountedBy = p.job.UID
		p.add(Update, specs.Record{Object: pod.DeepCopy(), Marks: pod.Marks}, Event{})
	}
}

// awaitingRetry returns, for each index that is to be tried again under backoffLimitPerIndex, its last pod. That pod is
// not counted until it has a successor, because its annotations hold the number of the index's failures.
func (p *jobPass) awaitingRetry() map[int64]Pod {
	if !p.limitsPerIndex() {
		return nil
	}
	settled := p.completedIndexes.With(p.failedIndexes...).With(indexesOf(p.active)...)
	last := map[int64]Pod{}
	for _, pod := range p.failed { // oldest first
		if index := pod.completionIndex(); !settled.Has(index) {
			last[index] = pod
		}
	}
	return last
}

// exceedsBackoffLimit reports whether too many pods have failed, or too many containers have been restarted.
func (p *jobPass) exceedsBackoffLimit() bool {
	limit := int64(*p.job.Spec.BackoffLimit)
	newFailures := len(p.failed) - len(podsWhere(p.failed, p.isIgnored))
	if int64(p.job.Status.Failed)+int64(newFailures) > limit {
		return true
	}
	if p.job.Spec.Template.Spec.RestartPolicy != corev1.RestartPolicyOnFailure {
		return false
	}
	var restarts int64
	for _, pod := range slices.Concat(p.active, p.terminating) {
		for _, status := range specs.AllStatuses(pod.Pod) {
			restarts += int64(status.RestartCount)
		}
	}
	return restarts >= max(limit, 1)
}

// endedAt is when a pod ended. For one that fails by being deleted, it is since when it has been of no use.
func (p Pod) endedAt() time.Duration { return max(p.Created, p.Unready) }

// updateBackoff keeps the number of failures since the last success, ignored ones included.
func (p *jobPass) updateBackoff() {
	failed := p.failed
	if len(p.succeeded) > 0 {
		lastSuccess := latestEnd(p.succeeded)
		failed = podsWhere(failed, func(pod Pod) bool { return pod.endedAt() > lastSuccess })
		p.marks.Failures, p.marks.LastFailure = 0, 0
	}
	if len(failed) > 0 {
		p.marks.Failures += int64(len(failed))
		p.marks.LastFailure = latestEnd(failed)
	}
}

func latestEnd(pods []Pod) (latest time.Duration) {
	for _, pod := range pods {
		latest = max(latest, pod.endedAt())
	}
	return latest
}

// isBackingOff reports whether it is too early for a new pod: 10 s after one failure, 20 s after two, up to 10 minutes.
func (p *jobPass) isBackingOff(failures int64, last time.Duration) bool {
	const first, longest, doublings = 10 * time.Second, 10 * time.Minute, 6
	if failures <= 0 {
		return false
	}
	until := last + min(first<<min(failures-1, doublings), longest)
	if until <= p.now.Elapsed {
		return false
	}
	p.recheckAt(until)
	return true
}
