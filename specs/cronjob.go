package specs

import (
	"cmp"
	"maps"
	"strconv"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	metavalidation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"

	"berth/internal/schedule"
)

var jobTemplatePath = specPath.Child("jobTemplate")

// CronJobs create Jobs on a schedule.
var CronJobs = define(Kind{
	GroupVersionKind: batchv1.SchemeGroupVersion.WithKind("CronJob"),
	Resource:         "cronjobs", ShortName: "cj", InAll: true,
	Columns:      columns("Name,Schedule,Timezone,Suspend,Active,Last Schedule,Age", workloadColumns),
	templatePath: jobTemplatePath.Child("spec", "template"),
}, rules[*batchv1.CronJob]{
	setDefaults: defaultCronJob,
	validate:    validateCronJob,
	row:         cronJobRow,
	metrics:     cronJobMetrics,
	template:    func(cj *batchv1.CronJob) *corev1.PodTemplateSpec { return &cj.Spec.JobTemplate.Spec.Template },
	pods: func(cj *batchv1.CronJob) PodCounts {
		return PodCounts{Desired: mostPodsAtOnce(&cj.Spec.JobTemplate.Spec)}
	},
})

func defaultCronJob(cj *batchv1.CronJob) {
	spec := &cj.Spec
	spec.ConcurrencyPolicy = cmp.Or(spec.ConcurrencyPolicy, batchv1.AllowConcurrent)
	spec.Suspend = cmp.Or(spec.Suspend, new(false))
	spec.SuccessfulJobsHistoryLimit = cmp.Or(spec.SuccessfulJobsHistoryLimit, new(int32(3)))
	spec.FailedJobsHistoryLimit = cmp.Or(spec.FailedJobsHistoryLimit, new(int32(1)))
	defaultJobTemplate(&spec.JobTemplate.Spec)
}

func validateCronJob(cj *batchv1.CronJob) field.ErrorList {
	const longestName = 52
	var c checks
	spec := &cj.Spec
	if len(cj.Name) > longestName {
		c.add(field.Invalid(metadataPath.Child("name"), cj.Name, "must be at most 52 characters: its Jobs' names add 11"))
	}
	c.matches(specPath.Child("schedule"), spec.Schedule, func(text string) []string {
		if _, err := schedule.Parse(text, time.UTC); err != nil {
			return []string{err.Error()}
		}
		return nil
	})
	if name := spec.TimeZone; name != nil {
		if _, err := schedule.Zone(*name); err != nil {
			c.add(field.Invalid(specPath.Child("timeZone"), *name, err.Error()))
		}
	}
	oneOf(&c, specPath.Child("concurrencyPolicy"), spec.ConcurrencyPolicy,
		batchv1.AllowConcurrent, batchv1.ForbidConcurrent, batchv1.ReplaceConcurrent)
	notNegative(&c, specPath.Child("startingDeadlineSeconds"), spec.StartingDeadlineSeconds)
	notNegative(&c, specPath.Child("successfulJobsHistoryLimit"), spec.SuccessfulJobsHistoryLimit)
	notNegative(&c, specPath.Child("failedJobsHistoryLimit"), spec.FailedJobsHistoryLimit)
	c.jobTemplate(&spec.JobTemplate)
	return c.errs
}

func (c *checks) jobTemplate(template *batchv1.JobTemplateSpec) {
	metadata, path := jobTemplatePath.Child("metadata"), jobTemplatePath.Child("spec")
	c.add(metavalidation.ValidateLabels(template.Labels, metadata.Child("labels"))...)
	c.add(validation.ValidateAnnotations(template.Annotations, metadata.Child("annotations"))...)
	c.jobSpec(path, &template.Spec)
	const generated = "each of a CronJob's Jobs gets a selector of its own"
	if template.Spec.Selector != nil {
		c.add(field.Forbidden(path.Child("selector"), generated))
	}
	if ptr.Deref(template.Spec.ManualSelector, false) {
		c.add(field.Forbidden(path.Child("manualSelector"), generated))
	}
}

// ScheduleOf returns a CronJob's schedule. hostZone is for one that names no time zone.
func ScheduleOf(cj *batchv1.CronJob, hostZone *time.Location) (schedule.Schedule, error) {
	if cj.Spec.TimeZone == nil {
		return schedule.Parse(cj.Spec.Schedule, hostZone)
	}
	zone, err := schedule.Zone(*cj.Spec.TimeZone)
	if err != nil {
		return schedule.Schedule{}, err
	}
	return schedule.Parse(cj.Spec.Schedule, zone)
}

// JobFromCronJob returns a Job with a CronJob's template, as "kubectl create job --from" makes it. The CronJob owns it,
// and counts it in its history, but not among its active Jobs.
func JobFromCronJob(cj *batchv1.CronJob, name string) *batchv1.Job {
	job := JobFromTemplate(cj, name)
	annotations := map[string]string{"cronjob.kubernetes.io/instantiate": "manual"}
	maps.Copy(annotations, job.Annotations)
	job.Annotations = annotations
	return job
}

// JobFromTemplate returns a Job that a CronJob owns, with its template and nothing else.
func JobFromTemplate(cj *batchv1.CronJob, name string) *batchv1.Job {
	template := cj.Spec.JobTemplate.DeepCopy()
	job := Jobs.New().(*batchv1.Job)
	job.Namespace, job.Name = cj.Namespace, name
	job.Labels, job.Annotations = template.Labels, template.Annotations
	job.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(cj, CronJobs.GroupVersionKind)}
	job.Spec = template.Spec
	return job
}

func cronJobRow(cj *batchv1.CronJob, now time.Time) []string {
	suspended, last := "False", None
	if ptr.Deref(cj.Spec.Suspend, false) {
		suspended = "True"
	}
	if at := cj.Status.LastScheduleTime; at != nil {
		last = Age(*at, now)
	}
	cells := []string{
		cj.Name, cj.Spec.Schedule, ptr.Deref(cj.Spec.TimeZone, None), suspended,
		strconv.Itoa(len(cj.Status.Active)), last, Age(cj.CreationTimestamp, now),
	}
	wide := workloadCells(&cj.Spec.JobTemplate.Spec.Template, nil)
	wide[len(wide)-1] = None // the selector
	return append(cells, wide...)
}

func cronJobMetrics(cj *batchv1.CronJob) Metrics {
	m := Metrics{Prefix: "kube_cronjob_", Gauges: map[string]int64{
		"created":       cj.CreationTimestamp.Unix(),
		"status_active": int64(len(cj.Status.Active)),
		"spec_suspend":  1,
	}}
	setGauge(m, "spec_starting_deadline_seconds", cj.Spec.StartingDeadlineSeconds)
	setGauge(m, "spec_successful_job_history_limit", cj.Spec.SuccessfulJobsHistoryLimit)
	setGauge(m, "spec_failed_job_history_limit", cj.Spec.FailedJobsHistoryLimit)
	m.setTime("status_last_schedule_time", cj.Status.LastScheduleTime)
	m.setTime("status_last_successful_time", cj.Status.LastSuccessfulTime)
	m.Samples = []Sample{{"info", map[string]string{
		"schedule":           cj.Spec.Schedule,
		"concurrency_policy": string(cj.Spec.ConcurrencyPolicy),
		"timezone":           ptr.Deref(cj.Spec.TimeZone, "local"),
	}, 1}}
	if ptr.Deref(cj.Spec.Suspend, false) {
		return m
	}
	m.Gauges["spec_suspend"] = 0
	times, _ := ScheduleOf(cj, time.Local) // an invalid one has no times
	if next := times.Next(ptr.Deref(cj.Status.LastScheduleTime, cj.CreationTimestamp).Time); !next.IsZero() {
		m.Gauges["next_schedule_time"] = next.Unix()
	}
	return m
}
