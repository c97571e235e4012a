package rollout

import (
	"fmt"
	"slices"
	"strconv"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"berth/internal/schedule"
	"berth/specs"
)

// clockCheckPeriod bounds how long a jump of the wall clock goes unnoticed. Rechecks run on elapsed time.
const clockCheckPeriod = 30 * time.Second

func cronJobController() controller {
	return controller{kind: specs.CronJobs, pass: nextForCronJob, owns: specs.Jobs, progress: cronJobProgress}
}

// cronJobProgress has nothing to wait for: the first run may be months away.
func cronJobProgress(obj specs.Object, _ int64) (message string, done bool, err error) {
	if ptr.Deref(obj.(*batchv1.CronJob).Spec.Suspend, false) {
		return fmt.Sprintf("cronjob %q is suspended", obj.GetName()), true, nil
	}
	return fmt.Sprintf("cronjob %q is scheduled", obj.GetName()), true, nil
}

// cronPass is one pass over a CronJob.
type cronPass struct {
	Plan
	view   View
	now    specs.Now
	cron   *batchv1.CronJob // a copy with a status of its own
	marks  specs.CronJobMarks
	events []Event
	jobs   []specs.Record // oldest first
	times  schedule.Schedule
}

func nextForCronJob(view View, record specs.Record, _ int, now specs.Now) Plan {
	stored := record.Object.(*batchv1.CronJob)
	p := cronPass{view: view, now: now, cron: new(*stored), marks: record.CronJob}
	p.cron.Status = *stored.Status.DeepCopy()
	p.jobs = p.claim(view, stored, specs.Jobs, anyObject)

	times, err := specs.ScheduleOf(stored, now.Wall.Location())
	if err != nil { // its zone was in a file that the node no longer has, so it has no times
		p.skip(time.Time{}, Event{Warning: true, Reason: "UnknownTimeZone", Message: "spec.timeZone: " + err.Error()})
	}
	p.times = times

	p.syncStatus()
	if stored.DeletionTimestamp == nil {
		p.trimHistory(batchv1.JobComplete, *stored.Spec.SuccessfulJobsHistoryLimit)
		p.trimHistory(batchv1.JobFailed, *stored.Spec.FailedJobsHistoryLimit)
		p.rebuildJobs()
		p.trackSchedule()
	}
	// What is due is decided among the Jobs that those steps leave, by the pass that they cause.
	if len(p.Steps) == 0 && stored.DeletionTimestamp == nil && !*stored.Spec.Suspend {
		p.runWhatIsDue()
	}
	if p.marks != record.CronJob || !equality.Semantic.DeepEqual(p.cron.Status, stored.Status) {
		record.Object, record.CronJob = p.cron, p.marks
		p.Steps = append(p.Steps, updateWithEvents(record, p.events)...)
	}
	return p.Plan
}

func (p *cronPass) jobNamed(name string) (specs.Record, bool) {
	record, exists := p.view.Get(specs.Jobs.Key(p.cron.Namespace, name))
	return record, exists && metav1.IsControlledBy(record.Object, p.cron)
}

func (p *cronPass) syncStatus() {
	status := &p.cron.Status
	var active []corev1.ObjectReference
	for _, ref := range status.Active {
		record, exists := p.jobNamed(ref.Name)
		if !exists {
			p.events = append(p.events, Event{Reason: "MissingJob", Message: "Active job went missing: " + ref.Name})
			continue
		}
		job := record.Object.(*batchv1.Job)
		if c, finished := specs.JobCondition(job, batchv1.JobComplete, batchv1.JobFailed); finished {
			message := fmt.Sprintf("Saw completed job: %s, condition: %s", job.Name, c.Type)
			p.events = append(p.events, Event{Reason: "SawCompletedJob", Message: message})
			continue
		}
		ref.UID = job.UID // the Job had none when it was planned
		active = append(active, ref)
	}
	status.Active = active

	// The Jobs' marks say which success is the latest. Their timestamps may be from a clock that was wrong.
	for _, record := range p.jobs {
		completed := record.Object.(*batchv1.Job).Status.CompletionTime
		if completed != nil && (status.LastSuccessfulTime == nil || record.Job.Finished > p.marks.LastSuccess) {
			status.LastSuccessfulTime = completed.DeepCopy()
			p.marks.LastSuccess = record.Job.Finished
		}
	}
}

// trimHistory deletes all but the newest of the Jobs with one outcome.
func (p *cronPass) trimHistory(outcome batchv1.JobConditionType, limit int32) {
	jobs := slices.DeleteFunc(slices.Clone(p.jobs), func(record specs.Record) bool {
		_, has := specs.JobCondition(record.Object.(*batchv1.Job), outcome)
		return !has
	})
	for _, record := range jobs[:max(len(jobs)-int(limit), 0)] {
		p.deleteJob(record)
	}
}

func (p *cronPass) deleteJob(record specs.Record) {
	p.add(Remove, record, Event{Reason: "SuccessfulDelete", Message: "Deleted job ", Named: true})
}

// trackSchedule holds back the times that a new schedule or time zone would have had before it was set. Kubernetes runs
// the latest of them only at the next change to the CronJob or its Jobs, whereas passes here come at any time.
func (p *cronPass) trackSchedule() {
	marks := &p.marks
	current := ptr.Deref(p.cron.Spec.TimeZone, "") + " " + p.cron.Spec.Schedule
	switch {
	case marks.Schedule != "" && marks.Schedule != current:
		marks.Rescheduled, marks.RescheduledState = p.now.Wall.Unix(), p.stateDigest()
	case marks.RescheduledState == "":
	case marks.RescheduledState != p.stateDigest() || p.now.Wall.Unix() < marks.Rescheduled:
		marks.Rescheduled, marks.RescheduledState = 0, ""
	}
	marks.Schedule = current
}

// stateDigest changes when someone changes the CronJob, and when one of its Jobs changes.
func (p *cronPass) stateDigest() string {
	state := []string{fmt.Sprint(p.cron.Generation, p.cron.Labels, p.cron.Annotations)}
	for _, job := range p.jobs {
		state = append(state, job.Object.GetName(), job.Object.GetResourceVersion())
	}
	const length = 10
	return specs.Digest(fmt.Sprint(state), length)
}

func (p *cronPass) runWhatIsDue() {
	now := p.now.Wall
	since := p.handledUntil()
	if deadline := p.cron.Spec.StartingDeadlineSeconds; deadline != nil && now.Unix()-since.Unix() > *deadline {
		since = time.Unix(now.Unix()-*deadline, 0)
	}
	due := p.times.Due(since, now)
	if !due.IsZero() && due.Unix() > p.marks.Rescheduled {
		p.run(due)
	}
	p.recheckAt(p.now.Elapsed + untilNextCheck(p.times, since, due, now))
}

func untilNextCheck(times schedule.Schedule, since, due, now time.Time) time.Duration {
	if due.After(since) {
		since = due // "@every" counts from there
	}
	next := times.Next(since)
	if !next.After(now) {
		next = times.Next(now)
	}
	if next.IsZero() {
		return clockCheckPeriod
	}
	return min(next.Sub(now), clockCheckPeriod)
}

// run creates the Job for a time, as the concurrency policy allows.
func (p *cronPass) run(due time.Time) {
	status, policy := &p.cron.Status, p.cron.Spec.ConcurrencyPolicy
	name := p.cron.Name + "-" + strconv.FormatInt(due.Unix()/60, 10)
	existing, isOwn := p.jobNamed(name)
	switch {
	case policy == batchv1.ForbidConcurrent && len(status.Active) > 0:
		const message = "Not starting job because prior execution is running and concurrency policy is Forbid"
		p.skip(due, Event{Reason: "JobAlreadyActive", Message: message})
		return
	case existing.Object == nil:
	case !isOwn:
		message := fmt.Sprintf("Error creating job: a Job named %s exists, and is not this CronJob's", name)
		p.skip(due, Event{Warning: true, Reason: "FailedCreate", Message: message})
		return
	case isUnset(due.Unix()) && existing.Created < p.now.Awake && isFinished(existing.Object.(*batchv1.Job)):
		p.deleteJob(existing) // an earlier boot used its name
		return
	default: // names go by the minute, so "@every 10s" runs once in each
		p.recordRun(due)
		return
	}
	if policy == batchv1.ReplaceConcurrent {
		for _, ref := range status.Active {
			record, _ := p.jobNamed(ref.Name)
			p.deleteJob(record)
		}
		status.Active = nil
	}
	p.createJob(p.newJob(name, due), Event{Reason: "SuccessfulCreate", Message: "Created job ", Named: true})
	p.recordRun(due)
}

// skip says once why a time is not run yet.
func (p *cronPass) skip(due time.Time, why Event) {
	if p.marks.Skipped != due.Unix() {
		p.marks.Skipped = due.Unix()
		p.events = append(p.events, why)
	}
}

func (p *cronPass) newJob(name string, due time.Time) *batchv1.Job {
	job := specs.JobFromTemplate(p.cron, name)
	metav1.SetMetaDataAnnotation(&job.ObjectMeta, batchv1.CronJobScheduledTimestampAnnotation, due.Format(time.RFC3339))
	return job
}

func (p *cronPass) createJob(job *batchv1.Job, event Event) {
	p.add(Create, specs.Record{Object: job}, event)
	p.cron.Status.Active = append(p.cron.Status.Active, corev1.ObjectReference{
		APIVersion: specs.Jobs.APIVersion(), Kind: specs.Jobs.Kind, Namespace: job.Namespace, Name: job.Name,
	})
}
