package status

import (
	"fmt"
	"slices"
	"strings"

	batchv1 "k8s.io/api/batch/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"berth/cmd/berth/internal/diagnose"
	"berth/cmd/berth/internal/workload"
	"berth/specs"
)

// jobProblems reports a Job that has failed, or a CronJob whose last finished Job has.
func jobProblems(tree *workload.Tree) []string {
	cron, isCronJob := tree.Root.(*batchv1.CronJob)
	if isCronJob && lostFailedJob(cron) {
		return []string{"its last Job did not succeed; a failedJobsHistoryLimit above 0 would have kept it"}
	}
	for _, job := range slices.Backward(tree.Jobs()) {
		end, finished := workload.JobEnd(job)
		if !finished {
			continue
		}
		// A later Job that succeeded may have been removed, by its TTL or the history limit.
		superseded := isCronJob && end.LastTransitionTime.Before(cron.Status.LastSuccessfulTime)
		if end.Type == batchv1.JobComplete || superseded {
			return nil
		}
		text := fmt.Sprintf("failed (%s): %s", end.Reason, end.Message)
		if isCronJob {
			text = fmt.Sprintf("its last Job, %s, %s", job.Name, text)
		}
		return []string{text + lastPodFailure(tree, job)}
	}
	return nil
}

// lostFailedJob reports whether a CronJob's last run failed, or was deleted, and has left no Job to look at.
func lostFailedJob(cron *batchv1.CronJob) bool {
	s := cron.Status
	succeeded := s.LastSuccessfulTime != nil && !s.LastSuccessfulTime.Before(s.LastScheduleTime)
	keepsFailed := ptr.Deref(cron.Spec.FailedJobsHistoryLimit, 1) > 0
	return !keepsFailed && s.LastScheduleTime != nil && len(s.Active) == 0 && !succeeded
}

func lastPodFailure(tree *workload.Tree, job *batchv1.Job) string {
	var last *diagnose.Problem
	for _, pod := range tree.Pods {
		p := diagnose.Pod(pod)
		if p != nil && metav1.IsControlledBy(pod, job) && (last == nil || workload.ByAge(pod, last.Object) >= 0) {
			last = p
		}
	}
	if last == nil {
		return ""
	}
	return "; " + specs.Ref(last.Object) + ": " + last.Summary()
}

// batchState returns how many pods a Job or a CronJob wants now, and what it is doing unless it simply runs.
func batchState(tree *workload.Tree) (desired int32, state string, isBatch bool) {
	for _, job := range tree.Jobs() {
		if _, finished := workload.JobEnd(job); !finished {
			desired += job.Status.Active
		}
	}
	var suspend *bool
	switch root := tree.Root.(type) {
	case *batchv1.Job:
		if end, finished := workload.JobEnd(root); finished {
			return 0, " (" + strings.ToLower(string(end.Type)) + ")", true
		}
		suspend = root.Spec.Suspend
	case *batchv1.CronJob:
		suspend = root.Spec.Suspend
		if len(root.Status.Active) == 0 && desired == 0 {
			state = " (scheduled)"
		}
	default:
		return 0, "", false
	}
	if ptr.Deref(suspend, false) {
		state = " (suspended)"
	}
	return desired, state, true
}
