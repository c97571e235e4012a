package rollout

import (
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"

	"berth/specs"
)

// These rules are for nodes that nobody watches. Kubernetes has none of them, so a workload asks
// for each by an annotation. They are the same for every kind with rollouts. See also rollback.go and pull.go.

// startupGrace is how long an agent that has just started waits for the probes before it rolls anything back.
const startupGrace = time.Minute

// unattended edits the workload and the marks that a pass is about to write.
type unattended struct {
	workload specs.Object
	marks    *specs.Marks
	now      specs.Now
}

func (u unattended) rollsBack() bool { return specs.RollsBack(u.workload) }

// deadline is the elapsed time after which the rollout has failed, unless it progresses.
func (u unattended) deadline() time.Duration {
	limit, _ := specs.ProgressDeadlineOf(u.workload)
	allowed := seconds(limit)
	if u.rollsBack() {
		return max(u.marks.Progressed+allowed, u.now.Awake+min(allowed, startupGrace))
	}
	return u.marks.Progressed + allowed
}

// unattendedProgress is the part of Progress that these rules have, for a workload whose spec has been observed.
// Both results are empty if they have nothing to say. subject names the workload.
func unattendedProgress(workload specs.Object, subject string) (message string, err error) {
	if rollback, message := conditionOf(workload, RolledBack); rollback.reason != "" {
		cause, _ := SplitLog(message)
		return "", fmt.Errorf("%s exceeded its progress deadline. %s", subject, cause)
	}
	// Under OnDelete, a deadline that has passed says only that nobody has deleted the old pods.
	progress, _ := conditionOf(workload, progressing)
	if progress == progressTimedOut && !specs.UpdatesOnDelete(workload) {
		return "", fmt.Errorf("%s exceeded its progress deadline", subject)
	}
	if pull, message := conditionOf(workload, ImagesPulled); pull.status == corev1.ConditionFalse {
		const waiting = "Waiting for %s rollout to finish: the old pods stay until the new images are on disk. %s"
		return fmt.Sprintf(waiting, subject, message), nil
	}
	if check, message := conditionOf(workload, SnapshotPossible); check == snapshotRefused {
		return fmt.Sprintf("Waiting for %s rollout to begin. %s", subject, message), nil
	}
	return "", nil
}
