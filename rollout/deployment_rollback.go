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

// Automatic rollback is for unattended nodes. Kubernetes lacks it, so a Deployment opts in with
// specs.AutoRollbackAnnotation.

// RolledBack is the condition of a Deployment after an automatic rollback.
const RolledBack appsv1.DeploymentConditionType = "RolledBack"

// startupGrace is how long an agent that has just started waits for the probes before it rolls anything back.
const startupGrace = time.Minute

func (p *deploymentPass) rollsBack() bool {
	return p.d.Annotations[specs.AutoRollbackAnnotation] == "true"
}

// deadline is the elapsed time after which the rollout has failed, unless it progresses.
func (p *deploymentPass) deadline() time.Duration {
	allowed := seconds(*p.d.Spec.ProgressDeadlineSeconds)
	if p.rollsBack() {
		return max(p.marks.Progressed+allowed, p.now.Awake+min(allowed, startupGrace))
	}
	return p.marks.Progressed + allowed
}

// gainedPods reports whether more pods are ready or available than before. In Kubernetes that is true each time a
// crashing pod comes up again, which happens more often than the default deadline. So with automatic rollback, only a
// new peak for the revision counts.
func (p *deploymentPass) gainedPods() bool {
	is, was := p.d.Status, p.found
	if !p.rollsBack() || p.newSet == nil {
		return is.ReadyReplicas > was.ReadyReplicas || is.AvailableReplicas > was.AvailableReplicas
	}
	if p.marks.PeakOf != Revision(p.newSet) {
		p.marks.Peak = 0
		p.marks.PeakOf = Revision(p.newSet)
	}
	peak := p.marks.Peak
	p.marks.Peak = max(peak, p.newSet.Status.ReadyReplicas+p.newSet.Status.AvailableReplicas)
	return p.marks.Peak > peak
}

// recordCompletion remembers the revision to roll back to. A revision with no replicas has not been tested.
func (p *deploymentPass) recordCompletion() {
	switch {
	case p.newSet == nil || p.replicas == 0:
	case p.isComplete(p.d.Status):
		p.marks.Completed = p.newSet.Name
	case p.rollsBack() && p.marks.Completed != p.newSet.Name && p.progressIs(progressComplete):
		// Kubernetes starts no deadline when Recreate returns to a set that exists.
		p.recordProgress(p.newSet.Name)
	}
}

func (p *deploymentPass) recordProgress(set string) {
	p.setProgress(progressUpdated, fmt.Sprintf("ReplicaSet %q is progressing.", set))
}

// rollBack handles a deadline that has just passed. It happens at most once, because the last completed revision
// has no other to go back to.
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
	p.setCondition(RolledBack, conditionState{corev1.ConditionTrue, progressTimedOut.reason}, message)
	return Event{Warning: true, Reason: string(RolledBack), Message: message, Failed: failed}
}

// failure says what is wrong with the new revision, whose pods are about to be deleted. It prefers a container that has
// failed to one that is only not ready.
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
				exited := fmt.Sprintf(" Container %s exited with code %d (%s).",
					status.Name, exit.ExitCode, exit.Reason)
				return notReady + exited, FailedContainer{specs.KeyOf(pod.Pod), exit.ContainerID}
			case status.State.Running != nil && failed.ContainerID == "":
				cause = notReady
				failed = FailedContainer{specs.KeyOf(pod.Pod), status.ContainerID}
			}
		}
	}
	return cause, failed
}

// logHeading separates a rollback's message from the log lines that follow it.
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

// SplitLog splits the message of a rollback into its cause and the log that WithLog added.
func SplitLog(message string) (cause, log string) {
	cause, log, _ = strings.Cut(message, logHeading)
	return cause, log
}
