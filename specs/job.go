package specs

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/util/duration"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/utils/ptr"
)

// Jobs run pods until enough of them have succeeded.
var Jobs = define(Kind{
	GroupVersionKind: batchv1.SchemeGroupVersion.WithKind("Job"),
	Resource:         "jobs", InAll: true,
	Columns:     columns("Name,Status,Completions,Duration,Age", workloadColumns),
	runsOnce:    true,
	metricLabel: "job_name", // "job" is Prometheus' own
}, rules[*batchv1.Job]{
	setDefaults:    defaultJob,
	generate:       generateJobSelector,
	validate:       validateJob,
	validateUpdate: validateJobUpdate,
	row:            jobRow,
	selectable:     func(j *batchv1.Job) fields.Set { return fields.Set{"status.successful": count(j.Status.Succeeded)} },
	milestone:      jobMilestone,
	metrics:        jobMetrics,
	export:         exportJob,
	template:       func(j *batchv1.Job) *corev1.PodTemplateSpec { return &j.Spec.Template },
	selector:       func(j *batchv1.Job) *metav1.LabelSelector { return j.Spec.Selector },
	pods: func(j *batchv1.Job) PodCounts {
		return PodCounts{Desired: mostPodsAtOnce(&j.Spec), Current: j.Status.Active}
	},
})

func defaultJob(j *batchv1.Job) {
	spec := &j.Spec
	if spec.Completions == nil && spec.Parallelism == nil {
		spec.Completions = new(int32(1))
	}
	spec.Parallelism = cmp.Or(spec.Parallelism, new(int32(1)))
	if spec.BackoffLimitPerIndex != nil {
		spec.BackoffLimit = cmp.Or(spec.BackoffLimit, new(int32(math.MaxInt32)))
	}
	spec.BackoffLimit = cmp.Or(spec.BackoffLimit, new(int32(6)))
	if spec.PodFailurePolicy != nil {
		spec.PodReplacementPolicy = cmp.Or(spec.PodReplacementPolicy, new(batchv1.Failed))
	}
	spec.PodReplacementPolicy = cmp.Or(spec.PodReplacementPolicy, new(batchv1.TerminatingOrFailed))
	spec.CompletionMode = cmp.Or(spec.CompletionMode, new(batchv1.NonIndexedCompletion))
	spec.Suspend = cmp.Or(spec.Suspend, new(false))
	spec.ManualSelector = cmp.Or(spec.ManualSelector, new(false))
	if len(j.Labels) == 0 {
		j.Labels = maps.Clone(spec.Template.Labels)
	}
	defaultJobTemplate(spec)
}

// defaultJobTemplate sets the only defaults that a Job's spec also gets inside a CronJob.
func defaultJobTemplate(spec *batchv1.JobSpec) {
	defaultPodSpec(&spec.Template.Spec)
	for _, rule := range ptr.Deref(spec.PodFailurePolicy, batchv1.PodFailurePolicy{}).Rules {
		for i, pattern := range rule.OnPodConditions {
			rule.OnPodConditions[i].Status = cmp.Or(pattern.Status, corev1.ConditionTrue)
		}
	}
}

// generatedJobLabels are the labels that tie pods to a Job without a manual selector.
func generatedJobLabels(j *batchv1.Job) map[string]string {
	return map[string]string{
		batchv1.JobNameLabel: j.Name, "job-name": j.Name,
		batchv1.ControllerUidLabel: string(j.UID), "controller-uid": string(j.UID),
	}
}

// generateJobSelector gives a new Job its UID before the store would, because its selector is made of it.
// What the user has set stays, for validation to refuse.
func generateJobSelector(j *batchv1.Job) {
	if *j.Spec.ManualSelector {
		return
	}
	j.UID = uuid.NewUUID()
	template := &j.Spec.Template
	sharesLabels := maps.Equal(j.Labels, template.Labels)
	podLabels := generatedJobLabels(j)
	maps.Copy(podLabels, template.Labels)
	template.Labels = podLabels
	if sharesLabels {
		j.Labels = maps.Clone(podLabels)
	}
	j.Spec.Selector = cmp.Or(j.Spec.Selector, &metav1.LabelSelector{})
	matchLabels := map[string]string{batchv1.ControllerUidLabel: string(j.UID)}
	maps.Copy(matchLabels, j.Spec.Selector.MatchLabels)
	j.Spec.Selector.MatchLabels = matchLabels
}

// exportJob removes what was made of the Job's UID, which a cluster would refuse.
func exportJob(j, _ *batchv1.Job) []string {
	if ptr.Deref(j.Spec.ManualSelector, false) {
		return nil
	}
	j.Spec.Selector = nil
	for key := range generatedJobLabels(j) {
		delete(j.Labels, key)
		delete(j.Spec.Template.Labels, key)
	}
	return nil
}

func mostPodsAtOnce(spec *batchv1.JobSpec) int32 {
	return min(ptr.Deref(spec.Parallelism, 1), ptr.Deref(spec.Completions, math.MaxInt32))
}

// JobCondition returns a Job's condition of one of some types, if that is true.
func JobCondition(j *batchv1.Job, types ...batchv1.JobConditionType) (batchv1.JobCondition, bool) {
	for _, c := range j.Status.Conditions {
		if c.Status == corev1.ConditionTrue && slices.Contains(types, c.Type) {
			return c, true
		}
	}
	return batchv1.JobCondition{}, false
}

// jobSummary is a Job's STATUS column.
func jobSummary(j *batchv1.Job) string {
	if c, finished := JobCondition(j, batchv1.JobComplete, batchv1.JobFailed); finished {
		return string(c.Type)
	}
	if j.DeletionTimestamp != nil {
		return "Terminating"
	}
	if c, ok := JobCondition(j, batchv1.JobSuspended, batchv1.JobFailureTarget, batchv1.JobSuccessCriteriaMet); ok {
		return string(c.Type)
	}
	return "Running"
}

func jobRow(j *batchv1.Job, now time.Time) []string {
	completions := fmt.Sprintf("%d/%d", j.Status.Succeeded, ptr.Deref(j.Spec.Completions, 1))
	if parallelism := ptr.Deref(j.Spec.Parallelism, 1); j.Spec.Completions == nil && parallelism > 1 {
		completions += " of " + count(parallelism)
	}
	took := ""
	if start := j.Status.StartTime; start != nil {
		took = duration.HumanDuration(ptr.Deref(j.Status.CompletionTime, metav1.NewTime(now)).Sub(start.Time))
	}
	cells := []string{j.Name, jobSummary(j), completions, took, Age(j.CreationTimestamp, now)}
	return append(cells, workloadCells(&j.Spec.Template, j.Spec.Selector)...)
}

// jobMilestone changes with each pod that is counted, for its work is not to be done again.
func jobMilestone(j *batchv1.Job) string {
	return fmt.Sprint(jobSummary(j), " ", j.Status.Succeeded, " ", j.Status.Failed)
}

func jobMetrics(j *batchv1.Job) Metrics {
	m := Metrics{Prefix: "kube_job_", Owner: true, Gauges: map[string]int64{
		"info":             1,
		"created":          j.CreationTimestamp.Unix(),
		"status_active":    int64(j.Status.Active),
		"status_succeeded": int64(j.Status.Succeeded),
	}}
	setGauge(m, "spec_parallelism", j.Spec.Parallelism)
	setGauge(m, "spec_completions", j.Spec.Completions)
	setGauge(m, "spec_active_deadline_seconds", j.Spec.ActiveDeadlineSeconds)
	m.setTime("status_start_time", j.Status.StartTime)
	m.setTime("status_completion_time", j.Status.CompletionTime)

	failure, _ := JobCondition(j, batchv1.JobFailed)
	m.Samples = []Sample{{"status_failed", map[string]string{"reason": failure.Reason}, int64(j.Status.Failed)}}
	if c, finished := JobCondition(j, batchv1.JobComplete, batchv1.JobFailed); finished {
		for status, value := range map[string]int64{"true": 1, "false": 0, "unknown": 0} {
			name := strings.ToLower(string(c.Type))
			m.Samples = append(m.Samples, Sample{name, map[string]string{"condition": status}, value})
		}
	}
	return m
}

// setGauge leaves out a value that is not set.
func setGauge[T int32 | int64](m Metrics, name string, value *T) {
	if value != nil {
		m.Gauges[name] = int64(*value)
	}
}

func (m Metrics) setTime(name string, value *metav1.Time) {
	if value != nil {
		m.Gauges[name] = value.Unix()
	}
}
