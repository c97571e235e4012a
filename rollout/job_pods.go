package rollout

import (
	"fmt"
	"slices"
	"strconv"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"berth/specs"
)

// Which pods a Job creates and deletes while it is not ending.

// keptEndedPods bounds the ended pods that one Job keeps for their logs. On a cluster the pod collector does that.
const keptEndedPods = 1000

func (p *jobPass) managePods(maxPods int) {
	ended := podsWhere(p.pods, func(pod Pod) bool { return p.isCounted(pod) && pod.DeletionTimestamp == nil })
	for _, pod := range ended[:max(len(ended)-keptEndedPods, 0)] {
		p.deletePod(pod, p.now)
	}

	wanted := p.wantedPods()
	if surplus := p.surplusPods(wanted); len(surplus) > 0 {
		p.deleteUncounted(surplus)
		return
	}
	holding := p.active
	if p.waitsForTermination() {
		holding = slices.Concat(p.active, p.terminating)
	}
	pods := p.newPods(min(wanted-len(holding), burst), holding)
	room := RoomFor(p.view, len(pods), maxPods)
	for _, pod := range pods[:room] {
		p.addNewPod(pod)
	}
	full := room < len(pods)
	if full {
		p.recheckAt(p.now.Elapsed + nodeFullRetry)
	}
	if full && !p.marks.NodeFull {
		p.events = append(p.events, nodeFullEvent)
	}
	p.marks.NodeFull = full
}

func (p *jobPass) wantedPods() int {
	spec, succeeded := &p.job.Spec, p.job.Status.Succeeded
	switch {
	case *spec.Suspend:
		return 0
	case spec.Completions != nil:
		return int(max(min(*spec.Parallelism, *spec.Completions-succeeded), 0))
	case succeeded > 0: // the work queue is empty, and the other pods finish what they have
		return len(p.active)
	}
	return int(*spec.Parallelism)
}

// surplusPods returns the active pods that have no index of their own, and those beyond the wanted number.
func (p *jobPass) surplusPods(wanted int) (surplus []Pod) {
	taken := map[int64]bool{}
	for _, pod := range slices.Backward(slices.SortedFunc(slices.Values(p.active), deletionOrder(p.now))) {
		index := pod.completionIndex()
		isDuplicate := p.isIndexed() && (taken[index] || p.completedIndexes.Has(index))
		if wanted == 0 || isDuplicate || !p.hasValidIndex(pod) {
			surplus = append(surplus, pod)
			continue
		}
		taken[index] = true
		wanted--
	}
	return surplus
}

// deleteUncounted deletes active pods. However they end, that adds nothing to the counts.
func (p *jobPass) deleteUncounted(pods []Pod) {
	deleted := map[types.UID]bool{}
	for _, pod := range pods {
		pod.CountedBy = p.job.UID
		p.deletePod(pod, p.now)
		p.terminating = append(p.terminating, pod)
		deleted[pod.UID] = true
	}
	isLeft := func(pod Pod) bool { return !deleted[pod.UID] }
	p.pods, p.active = podsWhere(p.pods, isLeft), podsWhere(p.active, isLeft)
}

// newPods makes as many of the missing pods as the back-off allows.
func (p *jobPass) newPods(missing int, holding []Pod) (pods []*corev1.Pod) {
	if missing <= 0 || p.isBackingOff(p.marks.Failures, p.marks.LastFailure) {
		return nil
	}
	if !p.isIndexed() {
		for range missing {
			pods = append(pods, newPod(p.job, &p.job.Spec.Template))
		}
		return pods
	}
	taken := p.completedIndexes.With(p.failedIndexes...).With(indexesOf(holding)...)
	awaitingRetry := p.awaitingRetry()
	for index := range taken.Missing(int64(*p.job.Spec.Completions)) {
		if missing == 0 {
			break
		}
		missing-- // an index that is backing off keeps its turn
		var counted, ignored int64
		last, isRetry := awaitingRetry[index]
		if isRetry {
			counted, ignored = p.indexFailures(last)
		}
		if p.isBackingOff(counted+ignored, last.endedAt()) {
			continue
		}
		pod := newIndexedPod(p.job, index)
		if p.limitsPerIndex() {
			pod.Annotations[batchv1.JobIndexFailureCountAnnotation] = strconv.FormatInt(counted, 10)
		}
		if ignored > 0 {
			pod.Annotations[batchv1.JobIndexIgnoredFailureCountAnnotation] = strconv.FormatInt(ignored, 10)
		}
		pods = append(pods, pod)
	}
	return pods
}

func newIndexedPod(job *batchv1.Job, index int64) *corev1.Pod {
	const (
		key           = batchv1.JobCompletionIndexAnnotation
		variable      = "JOB_COMPLETION_INDEX"
		longestPrefix = 58 // of a generated name
	)
	pod := newPod(job, &job.Spec.Template)
	text := strconv.FormatInt(index, 10)
	metav1.SetMetaDataLabel(&pod.ObjectMeta, key, text)
	metav1.SetMetaDataAnnotation(&pod.ObjectMeta, key, text)
	pod.Spec.Hostname = job.Name + "-" + text
	suffix := "-" + text + "-"
	pod.GenerateName = job.Name[:min(len(job.Name), longestPrefix-len(suffix))] + suffix
	for c := range specs.AllContainers(&pod.Spec) {
		if slices.ContainsFunc(c.Env, func(v corev1.EnvVar) bool { return v.Name == variable }) {
			continue
		}
		label := &corev1.ObjectFieldSelector{APIVersion: "v1", FieldPath: fmt.Sprintf("metadata.labels['%s']", key)}
		c.Env = append(c.Env, corev1.EnvVar{Name: variable, ValueFrom: &corev1.EnvVarSource{FieldRef: label}})
	}
	return pod
}
