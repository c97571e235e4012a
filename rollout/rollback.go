package rollout

import (
	"cmp"
	"fmt"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"berth/specs"
)

// RolledBack is the condition of a workload of any kind after an automatic rollback. See specs.AutoRollbackAnnotation.
const RolledBack appsv1.DeploymentConditionType = specs.RolledBackCondition

// forgetRollback removes the condition RolledBack once the workload has been changed again.
func (u unattended) forgetRollback() {
	if u.marks.RolledBack != u.workload.GetGeneration() {
		specs.RemoveCondition(u.workload, string(RolledBack))
	}
}

// rollBack handles a deadline that has just passed, by going from the failing pods' release to the last that
// completed. It happens once: that release has nowhere to go back to.
func (u unattended) rollBack(good Release, failing []Pod, timedOut Event) Event {
	if !u.rollsBack() {
		return timedOut
	}
	undone, err := Undo(u.workload, good)
	if err != nil { // only a ConfigMap or a Secret has changed, and those have no history
		return timedOut
	}
	cause, failed := failureOf(failing)
	if pull, message := conditionOf(u.workload, ImagesPulled); pull.status == corev1.ConditionFalse {
		cause, failed = " "+message, FailedContainer{}
	}
	if check, message := conditionOf(u.workload, SnapshotPossible); check.status == corev1.ConditionFalse {
		cause, failed = " "+message, FailedContainer{}
	}
	template, _ := specs.PodTemplateOf(u.workload)
	restored, _ := specs.PodTemplateOf(undone)
	*template = *restored
	u.requestRestore(u.marks.Completed)
	specs.RecordTemplateAsApplied(u.workload)
	u.workload.SetGeneration(u.workload.GetGeneration() + 1)
	u.marks.RolledBack = u.workload.GetGeneration()

	message := fmt.Sprintf("Rolled back to revision %d: %s", good.Revision, timedOut.Message) + cause
	setCondition(u.workload, RolledBack, conditionState{corev1.ConditionTrue, progressTimedOut.reason}, message, u.now)
	return Event{Warning: true, Reason: string(RolledBack), Message: message, Failed: failed}
}

// failureOf says what is wrong with a revision's pods, which are about to be deleted. It prefers a container that
// has failed to one that is only not ready.
func failureOf(pods []Pod) (cause string, failed FailedContainer) {
	for _, pod := range pods {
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
// workload's condition, which stays until the next release.
func WithLog(step Step, log string) Step {
	log = strings.TrimRight(log, "\r\n")
	if log == "" {
		return step
	}
	step.Event.Message += logHeading + log
	if c := specs.ConditionOf(step.Record.Object, string(RolledBack)); c.Type != "" {
		step.Record.Object = specs.Copy(step.Record.Object)
		specs.SetConditionMessage(step.Record.Object, c.Type, step.Event.Message)
	}
	return step
}

// SplitLog splits the message of a rollback into its cause and the log that WithLog added.
func SplitLog(message string) (cause, log string) {
	cause, log, _ = strings.Cut(message, logHeading)
	return cause, log
}
