package rollout

import (
	"fmt"
	"math"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"berth/specs"
)

// The values of a Deployment's Progressing condition, beside progressTimedOut.
// Scripts match on these and on their messages.
var (
	progressCreated     = conditionState{corev1.ConditionTrue, "NewReplicaSetCreated"}
	progressFound       = conditionState{corev1.ConditionTrue, "FoundNewReplicaSet"}
	progressUpdated     = conditionState{corev1.ConditionTrue, "ReplicaSetUpdated"}
	progressComplete    = conditionState{corev1.ConditionTrue, "NewReplicaSetAvailable"}
	progressCreateError = conditionState{corev1.ConditionFalse, "ReplicaSetCreateError"}
	progressPaused      = conditionState{corev1.ConditionUnknown, "DeploymentPaused"}
	progressResumed     = conditionState{corev1.ConditionUnknown, "DeploymentResumed"}
)

// countStatus adds up the sets' status, and leaves the Progressing condition alone. A pod has one owner, so it is
// counted once however many selectors match it.
func (p *deploymentPass) countStatus() {
	status := appsv1.DeploymentStatus{
		ObservedGeneration: p.d.Generation, TerminatingReplicas: new(int32(0)),
		Conditions: p.d.Status.Conditions, CollisionCount: p.d.Status.CollisionCount,
	}
	for _, s := range p.sets {
		status.Replicas += s.Status.Replicas
		status.ReadyReplicas += s.Status.ReadyReplicas
		status.AvailableReplicas += s.Status.AvailableReplicas
		if s.Status.TerminatingReplicas != nil {
			*status.TerminatingReplicas += *s.Status.TerminatingReplicas
		}
	}
	if p.newSet != nil {
		status.UpdatedReplicas = p.newSet.Status.Replicas
	}
	// From the sets' sizes, so it includes the surge and pods that do not exist yet.
	status.UnavailableReplicas = int32(min(max(p.total()-int64(status.AvailableReplicas), 0), math.MaxInt32))
	p.d.Status = status

	if int64(status.AvailableReplicas) >= p.replicas-p.unavailable {
		p.setCondition(appsv1.DeploymentAvailable, conditionState{corev1.ConditionTrue, "MinimumReplicasAvailable"},
			"Deployment has minimum availability.")
	} else {
		p.setCondition(appsv1.DeploymentAvailable, conditionState{corev1.ConditionFalse, "MinimumReplicasUnavailable"},
			"Deployment does not have minimum availability.")
	}
}

// isComplete reports whether a status shows a finished rollout. Terminating pods do not prevent that.
func (p *deploymentPass) isComplete(s appsv1.DeploymentStatus) bool {
	want := *p.d.Spec.Replicas
	return s.Replicas == want && s.UpdatedReplicas == want && s.AvailableReplicas == want &&
		s.ObservedGeneration >= p.d.Generation
}

func (p *deploymentPass) hasDeadline() bool {
	return *p.d.Spec.ProgressDeadlineSeconds != math.MaxInt32
}

func (p *deploymentPass) progressIs(v conditionState) bool {
	c := p.condition(appsv1.DeploymentProgressing)
	return c != nil && c.Reason == v.reason
}

func (p *deploymentPass) markPause() {
	switch {
	case p.progressIs(progressTimedOut):
	case p.d.Spec.Paused:
		p.setProgress(progressPaused, "Deployment is paused")
	case p.progressIs(progressPaused):
		p.setProgress(progressResumed, "Deployment is resumed")
	}
}

// syncProgress updates the Progressing condition by comparing the counted status with the stored one. It returns an
// event if the deadline passes.
func (p *deploymentPass) syncProgress() (event Event) {
	subject := fmt.Sprintf("Deployment %q", p.d.Name)
	if p.newSet != nil {
		subject = fmt.Sprintf("ReplicaSet %q", p.newSet.Name)
	}
	gained := p.gainedPods()
	switch is, was := p.d.Status, p.found; {
	case !p.hasDeadline():
		p.removeCondition(appsv1.DeploymentProgressing)
	case p.progressIs(progressComplete) && oldReplicas(is) == 0:
		// Scaling or losing pods after a finished rollout starts no deadline.
	case p.isComplete(is):
		p.setProgress(progressComplete, subject+" has successfully progressed.")
	case oldReplicas(is) < oldReplicas(was) || is.UpdatedReplicas > was.UpdatedReplicas || gained:
		p.setProgress(progressUpdated, subject+" is progressing.")
	case p.deadlineRuns() && p.unattended().deadline() < p.now.Elapsed:
		event = Event{Warning: true, Reason: progressTimedOut.reason, Message: subject + " has timed out progressing."}
		p.setProgress(progressTimedOut, event.Message)
	}
	if p.deadlineRuns() {
		p.recheckAt(p.unattended().deadline() + 1)
	}
	p.copyReplicaFailure()
	return event
}

// oldReplicas is the number of pods on old templates.
func oldReplicas(s appsv1.DeploymentStatus) int32 { return s.Replicas - s.UpdatedReplicas }

func (p *deploymentPass) deadlineRuns() bool {
	return p.condition(appsv1.DeploymentProgressing) != nil &&
		!p.progressIs(progressComplete) && !p.progressIs(progressTimedOut)
}

// copyReplicaFailure shows the new set's failure, or else the first old set's.
func (p *deploymentPass) copyReplicaFailure() {
	sets := p.oldSets()
	if p.newSet != nil {
		sets = slices.Insert(sets, 0, p.newSet)
	}
	for _, s := range sets {
		for _, c := range s.Status.Conditions {
			if c.Type != appsv1.ReplicaSetReplicaFailure {
				continue
			}
			set := p.setCondition(appsv1.DeploymentReplicaFailure, conditionState{c.Status, c.Reason}, c.Message)
			if set != nil {
				set.LastUpdateTime = c.LastTransitionTime
				set.LastTransitionTime = c.LastTransitionTime
			}
			return
		}
	}
	p.removeCondition(appsv1.DeploymentReplicaFailure)
}

// setProgress sets the Progressing condition, which restarts the deadline. Without a deadline
// there is no such condition.
func (p *deploymentPass) setProgress(v conditionState, message string) {
	if p.hasDeadline() && p.setCondition(appsv1.DeploymentProgressing, v, message) != nil {
		p.marks.Progressed = p.now.Elapsed
	}
}

// setCondition puts a condition at the end of the list and returns it. It returns nil if the status and the reason are
// unchanged, except for progressUpdated, which is written every time.
func (p *deploymentPass) setCondition(
	kind appsv1.DeploymentConditionType, v conditionState, message string,
) *appsv1.DeploymentCondition {
	next := appsv1.DeploymentCondition{
		Type: kind, Status: v.status, Reason: v.reason, Message: message,
		LastUpdateTime: p.now.Timestamp(), LastTransitionTime: p.now.Timestamp(),
	}
	if c := p.condition(kind); c != nil && c.Status == v.status {
		if c.Reason == v.reason && v != progressUpdated {
			return nil
		}
		next.LastTransitionTime = c.LastTransitionTime
	}
	p.removeCondition(kind)
	p.d.Status.Conditions = append(p.d.Status.Conditions, next)
	return p.condition(kind)
}

func (p *deploymentPass) condition(kind appsv1.DeploymentConditionType) *appsv1.DeploymentCondition {
	for i, c := range p.d.Status.Conditions {
		if c.Type == kind {
			return &p.d.Status.Conditions[i]
		}
	}
	return nil
}

func (p *deploymentPass) removeCondition(kind appsv1.DeploymentConditionType) {
	hasType := func(c appsv1.DeploymentCondition) bool { return c.Type == kind }
	p.d.Status.Conditions = slices.DeleteFunc(p.d.Status.Conditions, hasType)
}

func deploymentProgress(obj specs.Object, revision int64) (message string, done bool, err error) {
	d := obj.(*appsv1.Deployment)
	s := d.Status
	if err := heldError(d, s.ObservedGeneration); err != nil {
		return "", false, err
	}
	if revision > 0 && revision != Revision(d) {
		const other = "desired revision (%d) is different from the running revision (%d)"
		return "", false, fmt.Errorf(other, revision, Revision(d))
	}
	if s.ObservedGeneration < d.Generation {
		return "Waiting for deployment spec update to be observed...", false, nil
	}
	if message, err := unattendedProgress(d, fmt.Sprintf("deployment %q", d.Name)); message != "" || err != nil {
		return message, false, err
	}
	waiting := fmt.Sprintf("Waiting for deployment %q rollout to finish: ", d.Name)
	switch {
	case s.UpdatedReplicas < *d.Spec.Replicas:
		return waiting + fmt.Sprintf("%d out of %d new replicas have been updated...",
			s.UpdatedReplicas, *d.Spec.Replicas), false, nil
	case oldReplicas(s) > 0:
		return waiting + fmt.Sprintf("%d old replicas are pending termination...", oldReplicas(s)), false, nil
	case s.AvailableReplicas < s.UpdatedReplicas:
		return waiting + fmt.Sprintf("%d of %d updated replicas are available...",
			s.AvailableReplicas, s.UpdatedReplicas), false, nil
	}
	return fmt.Sprintf("deployment %q successfully rolled out", d.Name), true, nil
}
