package rollout

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/utils/ptr"

	"berth/internal/intervals"
	"berth/specs"
)

func jobController() controller {
	return controller{
		kind: specs.Jobs, pass: nextForJob, owns: specs.Pods, progress: jobProgress,
		countsPods: true,
	}
}

// jobPass is one pass over a Job. Its counts and the marks on the counted pods are in one plan, and so in one commit:
// that is why each pod is counted exactly once.
type jobPass struct {
	Plan
	view   View
	now    specs.Now
	job    *batchv1.Job // a copy with a status of its own
	marks  specs.JobMarks
	events []Event

	pods        []Pod
	active      []Pod
	terminating []Pod
	// succeeded and failed are the pods with that outcome that have not been counted yet.
	succeeded, failed []Pod
	// completedIndexes and failedIndexes include what those pods add.
	completedIndexes, failedIndexes intervals.Set
}

func nextForJob(view View, record specs.Record, maxPods int, now specs.Now) Plan {
	stored := record.Object.(*batchv1.Job)
	if isFinished(stored) {
		return expire(record, now)
	}
	p := jobPass{view: view, now: now, job: new(*stored), marks: record.Job}
	p.job.Status = *stored.Status.DeepCopy()
	p.adoptRecovered()
	p.pods = podsIn(p.claim(view, stored, specs.Pods, anyObject))
	if len(p.Steps) > 0 {
		return p.Plan // the next pass has the right pods
	}
	p.sync(maxPods)
	if p.marks == record.Job && equality.Semantic.DeepEqual(p.job.Status, stored.Status) {
		return p.Plan
	}
	// The status goes first, so that a CronJob hears of the Job's end before a TTL of 0 removes it.
	record.Object, record.Job = p.job, p.marks
	p.Steps = append(updateWithEvents(record, p.events), p.Steps...)
	return p.Plan
}

// updateWithEvents plans one update. A step has one event, so each further event repeats the step.
func updateWithEvents(record specs.Record, events []Event) (steps []Step) {
	if len(events) == 0 {
		return []Step{{Verb: Update, Record: record}}
	}
	for _, event := range events {
		steps = append(steps, Step{Verb: Update, Record: record, Event: event})
		record.Object = specs.Copy(record.Object)
	}
	return steps
}

func (p *jobPass) sync(maxPods int) {
	status := &p.job.Status
	if status.StartTime == nil && !*p.job.Spec.Suspend {
		p.start()
	}
	p.observe()
	if !p.isEnding() {
		p.checkEnd()
	}
	if !p.isEnding() && p.job.DeletionTimestamp == nil {
		p.managePods(maxPods)
		if len(p.active) == 0 && status.Succeeded >= ptr.Deref(p.job.Spec.Completions, 1) {
			const message = "Reached expected number of succeeded pods"
			p.end(batchv1.JobSuccessCriteriaMet, batchv1.JobReasonCompletionsReached, message)
		} else {
			p.syncSuspended()
		}
	}
	p.countEnded()
	if p.isEnding() {
		p.finish()
	}

	status.Active = int32(len(p.active))
	status.Terminating = new(int32(len(p.terminating)))
	status.Ready = new(int32(len(podsWhere(p.active, Pod.ready))))
	status.UncountedTerminatedPods = &batchv1.UncountedTerminatedPods{}
}

func (p *jobPass) start() {
	p.job.Status.StartTime = new(p.now.Timestamp())
	p.marks.Started = p.now.Elapsed
}

func isFinished(job *batchv1.Job) bool {
	_, finished := specs.JobCondition(job, batchv1.JobComplete, batchv1.JobFailed)
	return finished
}

// isEnding reports whether the Job's outcome is settled. It is finished once its pods have stopped.
func (p *jobPass) isEnding() bool {
	_, ending := specs.JobCondition(p.job, batchv1.JobSuccessCriteriaMet, batchv1.JobFailureTarget)
	return ending
}

func (p *jobPass) end(outcome batchv1.JobConditionType, reason, message string) {
	p.setCondition(outcome, corev1.ConditionTrue, reason, message)
}

// checkEnd ends the Job if it has failed or has met its success policy. The order of the checks is Kubernetes'.
func (p *jobPass) checkEnd() {
	spec := &p.job.Spec
	failedIndexes := p.failedIndexes.Len()
	fatal := p.fatalFailure()
	success := p.metSuccessRule()
	deadline, hasDeadline := p.deadline()
	fail := func(reason, message string) { p.end(batchv1.JobFailureTarget, reason, message) }
	switch {
	case fatal != "":
		fail(batchv1.JobReasonPodFailurePolicy, fatal)
	case p.exceedsBackoffLimit():
		fail(batchv1.JobReasonBackoffLimitExceeded, "Job has reached the specified backoff limit")
	case hasDeadline && p.now.Elapsed >= deadline:
		fail(batchv1.JobReasonDeadlineExceeded, "Job was active longer than specified deadline")
	case spec.MaxFailedIndexes != nil && failedIndexes > int64(*spec.MaxFailedIndexes):
		fail(batchv1.JobReasonMaxFailedIndexesExceeded, "Job has exceeded the specified maximal number of failed indexes")
	case failedIndexes > 0 && failedIndexes+p.completedIndexes.Len() >= int64(*spec.Completions):
		fail(batchv1.JobReasonFailedIndexes, "Job has failed indexes")
	case success >= 0:
		message := fmt.Sprintf("Matched rules at index %d", success)
		p.end(batchv1.JobSuccessCriteriaMet, batchv1.JobReasonSuccessPolicy, message)
	case hasDeadline:
		p.recheckAt(deadline)
	}
}

func (p *jobPass) deadline() (at time.Duration, ok bool) {
	limit := p.job.Spec.ActiveDeadlineSeconds
	if limit == nil || *p.job.Spec.Suspend {
		return 0, false
	}
	at = p.marks.Started + seconds(int32(min(*limit, math.MaxInt32))) // 68 years, which a Duration can hold
	if at < p.now.Awake && len(p.active) > 0 {
		// It passed while the agent was down. Pods that have succeeded since must be heard, or they count as failed.
		const firstReports = 5 * time.Second
		at = p.now.Awake + firstReports
	}
	return at, true
}

// finish stops the pods of a Job that is ending, and adds its last condition once they have stopped.
func (p *jobPass) finish() {
	p.deleteUncounted(p.active)
	if len(p.terminating) > 0 {
		return
	}
	p.marks.Finished = p.now.Elapsed
	if c, failed := specs.JobCondition(p.job, batchv1.JobFailureTarget); failed {
		p.end(batchv1.JobFailed, c.Reason, c.Message)
		p.events = append(p.events, Event{Warning: true, Reason: c.Reason, Message: c.Message})
		return
	}
	c, _ := specs.JobCondition(p.job, batchv1.JobSuccessCriteriaMet)
	p.end(batchv1.JobComplete, c.Reason, c.Message)
	p.job.Status.CompletionTime = new(p.now.Timestamp())
	p.events = append(p.events, Event{Reason: "Completed", Message: "Job completed"})
}

func (p *jobPass) syncSuspended() {
	_, was := specs.JobCondition(p.job, batchv1.JobSuspended)
	switch is := *p.job.Spec.Suspend; {
	case is && !was:
		p.setCondition(batchv1.JobSuspended, corev1.ConditionTrue, "JobSuspended", "Job suspended")
		p.events = append(p.events, Event{Reason: "Suspended", Message: "Job suspended"})
	case was && !is:
		p.setCondition(batchv1.JobSuspended, corev1.ConditionFalse, "JobResumed", "Job resumed")
		p.events = append(p.events, Event{Reason: "Resumed", Message: "Job resumed"})
		p.start()
	}
}

func (p *jobPass) setCondition(kind batchv1.JobConditionType, status corev1.ConditionStatus, reason, message string) {
	conditions := &p.job.Status.Conditions
	*conditions = slices.DeleteFunc(*conditions, func(c batchv1.JobCondition) bool { return c.Type == kind })
	*conditions = append(*conditions, batchv1.JobCondition{
		Type: kind, Status: status, Reason: reason, Message: message,
		LastProbeTime: p.now.Timestamp(), LastTransitionTime: p.now.Timestamp(),
	})
}

// expire is the pass of a finished Job, which waits for its TTL.
func expire(record specs.Record, now specs.Now) (plan Plan) {
	job := record.Object.(*batchv1.Job)
	ttl := job.Spec.TTLSecondsAfterFinished
	if ttl == nil || job.DeletionTimestamp != nil {
		return plan
	}
	if at := record.Job.Finished + seconds(*ttl); now.Elapsed < at {
		plan.recheckAt(at)
		return plan
	}
	return Plan{Steps: []Step{{Verb: Remove, Record: record, Expired: true}}}
}

func jobProgress(obj specs.Object, _ int64) (message string, done bool, err error) {
	job := obj.(*batchv1.Job)
	c, finished := specs.JobCondition(job, batchv1.JobComplete, batchv1.JobFailed)
	switch {
	case finished && c.Type == batchv1.JobComplete:
		return fmt.Sprintf("job %q completed", job.Name), true, nil
	case finished:
		return "", false, fmt.Errorf("job %q failed (%s): %s", job.Name, c.Reason, c.Message)
	case ptr.Deref(job.Spec.Suspend, false):
		return fmt.Sprintf("Waiting for job %q to be resumed...", job.Name), false, nil
	}
	completions := *cmp.Or(job.Spec.Completions, new(int32(1)))
	return fmt.Sprintf("Waiting for job %q to finish: %d of %d completions, %d active, %d failed...",
		job.Name, job.Status.Succeeded, completions, job.Status.Active, job.Status.Failed), false, nil
}
