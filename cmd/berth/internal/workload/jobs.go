package workload

import (
	"slices"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"berth/specs"
)

// IsAwaited reports whether "apply --wait" waits for an object: it runs pods now, and not at some later time.
func IsAwaited(obj specs.Object) bool {
	switch obj := obj.(type) {
	case *batchv1.CronJob:
		return false
	case *batchv1.Job:
		return !ptr.Deref(obj.Spec.Suspend, false)
	}
	return specs.KindOf(obj).HasPodSpec()
}

// JobEnd returns the condition, Complete or Failed, of a Job that has finished.
func JobEnd(job *batchv1.Job) (end batchv1.JobCondition, finished bool) {
	return specs.JobCondition(job, batchv1.JobComplete, batchv1.JobFailed)
}

// BelongsToJob reports whether a Job controls a pod.
func BelongsToJob(pod *corev1.Pod) bool {
	owner, _, _ := specs.OwnerOf(pod)
	return owner.Kind == specs.Jobs
}

// IsFinished reports whether a pod has ended and is not meant to run again: it has succeeded, or it is a Job's,
// whose own status says whether its failure matters.
func IsFinished(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodSucceeded || specs.IsTerminal(pod) && BelongsToJob(pod)
}

// Jobs returns the Jobs in a tree, the latest last.
func (t *Tree) Jobs() (jobs []*batchv1.Job) {
	for _, obj := range t.Workloads {
		if job, ok := obj.(*batchv1.Job); ok {
			jobs = append(jobs, job)
		}
	}
	slices.SortStableFunc(jobs, func(a, b *batchv1.Job) int { return ByAge(a, b) })
	return jobs
}

// ByAge orders objects by their creation, the latest last.
func ByAge(a, b specs.Object) int {
	return a.GetCreationTimestamp().Compare(b.GetCreationTimestamp().Time)
}
