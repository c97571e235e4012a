package describe

import (
	"fmt"
	"strings"

	batchv1 "k8s.io/api/batch/v1"
	"k8s.io/apimachinery/pkg/util/duration"
	"k8s.io/utils/ptr"
)

func (w writer) job(job *batchv1.Job) {
	s := job.Status
	w.jobSpec(&job.Spec)
	optionalValue(w, "Suspend", job.Spec.Suspend)
	if s.StartTime != nil {
		w.time("Start Time", *s.StartTime)
	}
	if s.StartTime != nil && s.CompletionTime != nil {
		w.time("Completed At", *s.CompletionTime)
		w.field("Duration", duration.HumanDuration(s.CompletionTime.Sub(s.StartTime.Time)))
	}
	w.field("Pods Statuses", fmt.Sprintf("%d Active (%d Ready) / %d Succeeded / %d Failed",
		s.Active, ptr.Deref(s.Ready, 0), s.Succeeded, s.Failed))
	if ptr.Deref(job.Spec.CompletionMode, "") == batchv1.IndexedCompletion {
		w.field("Completed Indexes", s.CompletedIndexes)
	}
	optionalValue(w, "Failed Indexes", s.FailedIndexes)
	w.template(&job.Spec.Template)
	w.conditions(job, "Type", "Status", "Reason", "Message")
}

// jobSpec writes what a Job and a CronJob's template have in common.
func (w writer) jobSpec(spec *batchv1.JobSpec) {
	w.field("Parallelism", orUnset(spec.Parallelism, ""))
	w.field("Completions", orUnset(spec.Completions, ""))
	optionalValue(w, "Completion Mode", spec.CompletionMode)
	optionalValue(w, "Backoff Limit", spec.BackoffLimit)
	optionalValue(w, "Backoff Limit Per Index", spec.BackoffLimitPerIndex)
	optionalValue(w, "Max Failed Indexes", spec.MaxFailedIndexes)
	optionalValue(w, "TTL Seconds After Finished", spec.TTLSecondsAfterFinished)
	if spec.ActiveDeadlineSeconds != nil {
		w.field("Active Deadline Seconds", orUnset(spec.ActiveDeadlineSeconds, "s"))
	}
}

func (w writer) cronJob(cron *batchv1.CronJob) {
	spec, s := cron.Spec, cron.Status
	w.field("Schedule", spec.Schedule)
	w.field("Time Zone", orUnset(spec.TimeZone, ""))
	w.field("Concurrency Policy", string(spec.ConcurrencyPolicy))
	w.field("Suspend", map[bool]string{true: "True", false: "False"}[ptr.Deref(spec.Suspend, false)])
	w.field("Successful Job History Limit", orUnset(spec.SuccessfulJobsHistoryLimit, ""))
	w.field("Failed Job History Limit", orUnset(spec.FailedJobsHistoryLimit, ""))
	w.field("Starting Deadline Seconds", orUnset(spec.StartingDeadlineSeconds, "s"))
	w.jobSpec(&spec.JobTemplate.Spec)
	w.template(&spec.JobTemplate.Spec.Template)
	if s.LastScheduleTime == nil {
		w.field("Last Schedule Time", unset)
	} else {
		w.time("Last Schedule Time", *s.LastScheduleTime)
	}
	if s.LastSuccessfulTime != nil {
		w.time("Last Successful Time", *s.LastSuccessfulTime)
	}
	var active []string
	for _, job := range s.Active {
		active = append(active, job.Name)
	}
	w.field("Active Jobs", strings.Join(active, ", "))
}

const unset = "<unset>"

func orUnset[T ~int32 | ~int64 | ~string](value *T, unit string) string {
	if value == nil {
		return unset
	}
	return fmt.Sprint(*value) + unit
}
