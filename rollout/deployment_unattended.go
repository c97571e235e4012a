package rollout

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"berth/specs"
)

// These rules are for nodes that nobody watches. Kubernetes has none of them, so a Deployment asks
// for each by an annotation.

// The conditions that they add to a Deployment.
const (
	RolledBack   appsv1.DeploymentConditionType = "RolledBack"
	ImagesPulled appsv1.DeploymentConditionType = "ImagesPulled"
)

var (
	pullBegun  = verdict{corev1.ConditionFalse, "Pulling"}
	pullFailed = verdict{corev1.ConditionFalse, "ErrImagePull"}
	pullDone   = verdict{corev1.ConditionTrue, "Pulled"}
)

// firstLook is how long an agent that has just started gives the probes before it rolls anything back.
const firstLook = time.Minute

func (p *deploymentPass) rollsBack() bool {
	return p.d.Annotations[specs.AutoRollbackAnnotation] == "true"
}

// deadline is the elapsed time after which the rollout has failed, unless it progresses.
func (p *deploymentPass) deadline() time.Duration {
	allowed := seconds(*p.d.Spec.ProgressDeadlineSeconds)
	if p.rollsBack() {
		return max(p.marks.Progressed+allowed, p.now.Awake+min(allowed, firstLook))
	}
	return p.marks.Progressed + allowed
}

// gainedPods reports whether more pods are ready or available than before. To Kubernetes that is each time
// a crashing pod comes up again, which is more often than the default deadline. A rollback needs a new best.
func (p *deploymentPass) gainedPods() bool {
	is, was := p.d.Status, p.found
	if !p.rollsBack() || p.newSet == nil {
		return is.ReadyReplicas > was.ReadyReplicas || is.AvailableReplicas > was.AvailableReplicas
	}
	if p.marks.PeakOf != Revision(p.newSet) {
		p.marks.Peak, p.marks.PeakOf = 0, Revision(p.newSet)
	}
	peak := p.marks.Peak
	p.marks.Peak = max(peak, p.newSet.Status.ReadyReplicas+p.newSet.Status.AvailableReplicas)
	return p.marks.Peak > peak
}

// noteCompletion remembers the revision to go back to. One with no replicas has proved nothing.
func (p *deploymentPass) noteCompletion() {
	switch {
	case p.newSet == nil || p.replicas == 0:
	case p.isComplete(p.d.Status):
		p.marks.Completed = p.newSet.Name
	case p.rollsBack() && p.marks.Completed != p.newSet.Name && p.progressIs(progressComplete):
		// Kubernetes starts no deadline when Recreate returns to a set that exists.
		p.noteProgress(p.newSet.Name)
	}
}

func (p *deploymentPass) noteProgress(set string) {
	p.setProgress(progressUpdated, fmt.Sprintf("ReplicaSet %q is progressing.", set))
}

// rollBack answers a deadline that has just passed. It happens once: the revision that it goes to
// has nowhere to go back to.
func (p *deploymentPass) rollBack(timedOut Event) Event {
	i := slices.IndexFunc(p.oldSets(), func(s *set) bool { return s.Name == p.marks.Completed })
	if !p.rollsBack() || i < 0 {
		return timedOut
	}
	good := p.oldSets()[i]
	undone, err := Undo(p.d, Release{Revision: Revision(good), Template: good.Spec.Template})
	if err != nil { // only a ConfigMap or a Secret has changed, and those have no history
		return timedOut
	}
	cause, failed := p.failure()
	message := fmt.Sprintf("Rolled back to revision %d: %s", Revision(good), timedOut.Message) + cause
	p.d.Spec.Template = undone.(*appsv1.Deployment).Spec.Template
	specs.CountTemplateAsApplied(p.d)
	p.d.Generation++
	p.marks.RolledBack = p.d.Generation
	p.setCondition(RolledBack, verdict{corev1.ConditionTrue, progressTimedOut.reason}, message)
	return Event{Warning: true, Reason: string(RolledBack), Message: message, Failed: failed}
}

// failure says what is wrong with the new revision, whose pods are about to go. A container that
// has failed tells more than one that is only not ready.
func (p *deploymentPass) failure() (cause string, failed FailedContainer) {
	if c := p.condition(ImagesPulled); c != nil && c.Status == corev1.ConditionFalse {
		return " " + c.Message, failed
	}
	if p.newSet == nil {
		return "", failed
	}
	for _, pod := range podsIn(p.view.Owned(p.newSet.UID)) {
		if specs.IsReady(pod.Pod) {
			continue
		}
		notReady := fmt.Sprintf(" Pod %s is not ready (%s).", pod.Name, specs.PodSummary(pod.Pod))
		cause = cmp.Or(cause, notReady)
		for _, status := range specs.AllStatuses(pod.Pod) {
			exit := cmp.Or(status.State.Terminated, status.LastTerminationState.Terminated)
			switch {
			case status.Ready:
			case exit != nil:
				exited := fmt.Sprintf(" Container %s exited with code %d (%s).", status.Name, exit.ExitCode, exit.Reason)
				return notReady + exited, FailedContainer{specs.KeyOf(pod.Pod), exit.ContainerID}
			case status.State.Running != nil && failed.ContainerID == "":
				cause, failed = notReady, FailedContainer{specs.KeyOf(pod.Pod), status.ContainerID}
			}
		}
	}
	return cause, failed
}

// logHeading parts a rollback's message from the lines of the log that follow it.
const logHeading = " Its log ends:\n"

// WithLog adds the end of the failed container's log to the step of a rollback: to its event, and to the
// Deployment's condition, which stays until the next release.
func WithLog(step Step, log string) Step {
	d, isDeployment := step.Record.Object.(*appsv1.Deployment)
	log = strings.TrimRight(log, "\r\n")
	if !isDeployment || log == "" {
		return step
	}
	step.Event.Message += logHeading + log
	d = d.DeepCopy()
	for i, c := range d.Status.Conditions {
		if c.Type == RolledBack {
			d.Status.Conditions[i].Message = step.Event.Message
		}
	}
	step.Record.Object = d
	return step
}

// SplitLog parts the message of a rollback into its cause and the log that WithLog added.
func SplitLog(message string) (cause, log string) {
	cause, log, _ = strings.Cut(message, logHeading)
	return cause, log
}

// awaitImages reports whether the old pods must stay because the new images are not known to be on disk.
// The agent pulls while the condition ImagesPulled is false, and answers with RecordPull.
func (p *deploymentPass) awaitImages() (waiting bool, err error) {
	if p.d.Annotations[specs.PullFirstAnnotation] != "true" || len(live(p.oldSets())) == 0 {
		p.removeCondition(ImagesPulled)
		return false, nil
	}
	if p.newSet == nil {
		if err := p.createNewSet(0); err != nil {
			return true, err
		}
	}
	if p.marks.Pulling != p.newSet.Name || p.condition(ImagesPulled) == nil {
		var images []string
		for c := range specs.AllContainers(&p.d.Spec.Template.Spec) {
			images = append(images, c.Image)
		}
		p.marks.Pulling = p.newSet.Name
		p.removeCondition(ImagesPulled)
		p.setCondition(ImagesPulled, pullBegun, "Pulling "+strings.Join(slices.Compact(images), ", "))
		p.noteProgress(p.newSet.Name)
	}
	return p.condition(ImagesPulled).Status != corev1.ConditionTrue, nil
}

func deploymentAwaitedImages(record specs.Record) (set specs.Key, waiting bool) {
	d := record.Object.(*appsv1.Deployment)
	c := findCondition(d, ImagesPulled)
	return specs.ReplicaSets.Key(d.Namespace, record.Pulling), c != nil && c.Status == corev1.ConditionFalse
}

func recordDeploymentPull(record specs.Record, set specs.Key, failure error, now specs.Now) []Step {
	p := &deploymentPass{now: now, d: record.Object.(*appsv1.Deployment).DeepCopy(), marks: record.Marks}
	if failure == nil {
		p.setCondition(ImagesPulled, pullDone, "The new images are on disk.")
		p.noteProgress(set.Name)
	} else if p.setCondition(ImagesPulled, pullFailed, failure.Error()) == nil {
		return nil
	}
	return []Step{{Verb: Update, Record: specs.Record{Object: p.d, Marks: p.marks}}}
}
