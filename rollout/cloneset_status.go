package rollout

import (
	"fmt"
	"math"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"berth/specs"
	"berth/specs/kruise"
)

// The values of a CloneSet's Progressing condition, beside progressTimedOut.
var (
	cloneAvailable   = conditionState{corev1.ConditionTrue, "CloneSetAvailable"}
	clonePaused      = conditionState{corev1.ConditionTrue, "CloneSetPaused"}
	cloneAtPartition = conditionState{corev1.ConditionTrue, "ProgressPartitionAvailable"}
	cloneUpdating    = conditionState{corev1.ConditionTrue, "CloneSetUpdated"}
)

// writeStatus counts the pods that the pass found. It returns a warning event for a new failure or timeout.
func (p *clonePass) writeStatus(failure cloneFailure) (event Event) {
	was := p.set.Status
	replicas := *p.set.Spec.Replicas
	countPods := func(tests ...func(Pod) bool) int32 { return int32(p.countPods(tests...)) }
	p.set.Status = kruise.Status{
		ObservedGeneration:       p.set.Generation,
		LabelSelector:            specs.SelectorOf(p.set).String(),
		CollisionCount:           was.CollisionCount,
		Replicas:                 countPods(),
		ReadyReplicas:            countPods(Pod.runningAndReady),
		AvailableReplicas:        countPods(p.isAvailable),
		UpdatedReplicas:          countPods(p.isNew),
		UpdatedReadyReplicas:     countPods(p.isNew, Pod.runningAndReady),
		UpdatedAvailableReplicas: countPods(p.isNew, p.isAvailable),
		ExpectedUpdatedReplicas:  replicas - keptOld(p.set),
		UpdateRevision:           p.update.Name,
		CurrentRevision:          p.current.Name,
	}
	if s := &p.set.Status; s.UpdatedReplicas == replicas && s.Replicas == replicas {
		s.CurrentRevision = s.UpdateRevision
	}
	for _, pod := range p.filter(Pod.runningAndReady, p.isUnavailable) {
		p.recheckAt(pod.availableAt(p.set.Spec.MinReadySeconds) + 1)
	}
	if deadline := p.set.Spec.ProgressDeadlineSeconds; deadline != nil && *deadline != math.MaxInt32 {
		v, message := p.progressCondition(was, *deadline)
		changed := p.setCondition(was, kruise.Progressing, v, message)
		if changed && v == progressTimedOut {
			event = Event{Warning: true, Reason: v.reason, Message: message}
		}
	}
	failed := conditionState{status: corev1.ConditionTrue}
	if failure.kind != "" && p.setCondition(was, failure.kind, failed, failure.message) {
		event = Event{Warning: true, Reason: failure.kind, Message: failure.message}
	}
	return event
}

// progressCondition starts the deadline when an update begins or resumes, and again for each new revision. Unlike in a
// Deployment, pods that turn ready do not extend it.
func (p *clonePass) progressCondition(was kruise.Status, deadline int32) (conditionState, string) {
	s := p.set.Status
	replicas := *p.set.Spec.Replicas
	switch _, params := p.set.Rolling(); {
	case s.CurrentRevision == s.UpdateRevision && s.Replicas == replicas && s.UpdatedAvailableReplicas == replicas:
		return cloneAvailable, "All pods are updated and available."
	case params != nil && params.Paused:
		return clonePaused, "The update is paused."
	case s.ExpectedUpdatedReplicas < replicas && s.UpdatedAvailableReplicas >= s.ExpectedUpdatedReplicas:
		return cloneAtPartition, "The pods that the partition lets through are updated and available."
	}
	reason := was.Condition(kruise.Progressing).Reason
	if was.UpdateRevision != s.UpdateRevision || reason != cloneUpdating.reason && reason != progressTimedOut.reason {
		p.marks.Progressed = p.now.Elapsed
		reason = cloneUpdating.reason
	}
	if end := p.marks.Progressed + seconds(deadline); reason == cloneUpdating.reason && p.now.Elapsed <= end {
		p.recheckAt(end + 1)
		return cloneUpdating, "Pods are being updated to revision " + s.UpdateRevision + "."
	}
	return progressTimedOut, "The update to revision " + s.UpdateRevision + " has missed its progress deadline."
}

// setCondition adds a condition, and keeps the stored condition's timestamps where they still apply. It reports whether
// the condition has changed.
func (p *clonePass) setCondition(was kruise.Status, kind string, v conditionState, message string) bool {
	c := was.Condition(kind)
	changed := c.Status != v.status || c.Reason != v.reason || c.Message != message
	if c.Status != v.status {
		c.LastTransitionTime = p.now.Timestamp()
	}
	if changed {
		c.LastUpdateTime = p.now.Timestamp()
	}
	c.Type = kind
	c.Status = v.status
	c.Reason = v.reason
	c.Message = message
	p.set.Status.Conditions = append(p.set.Status.Conditions, c)
	return changed
}

func cloneSetProgress(obj specs.Object, _ int64) (message string, done bool, err error) {
	set := obj.(*kruise.CloneSet)
	s := set.Status
	replicas := *set.Spec.Replicas
	waiting := fmt.Sprintf("Waiting for cloneset %q rollout to finish: ", set.Name)
	if _, params := set.Rolling(); params != nil && params.Paused {
		waiting = fmt.Sprintf("Waiting for cloneset %q, which is paused: ", set.Name)
	}
	onDelete := set.Spec.UpdateStrategy.Type == kruise.OnDeleteType
	held := s.Replicas - s.UpdatedReplicas
	switch {
	case s.ObservedGeneration < set.Generation:
		return "Waiting for cloneset spec update to be observed...", false, nil
	case s.Condition(kruise.FailedUpdate).Message != "":
		return "", false, fmt.Errorf("cloneset %q cannot go on: %s", set.Name, s.Condition(kruise.FailedUpdate).Message)
	case s.UpdatedReplicas < s.ExpectedUpdatedReplicas && !onDelete:
		message = fmt.Sprintf("%d out of %d new replicas have been updated...",
			s.UpdatedReplicas, s.ExpectedUpdatedReplicas)
	case s.Replicas < replicas:
		message = fmt.Sprintf("%d out of %d replicas have been created...", s.Replicas, replicas)
	case s.UpdatedAvailableReplicas < s.UpdatedReplicas:
		message = fmt.Sprintf("%d of %d updated replicas are available...",
			s.UpdatedAvailableReplicas, s.UpdatedReplicas)
	case s.Replicas > replicas:
		message = fmt.Sprintf("%d extra replicas are pending termination...", s.Replicas-replicas)
	case held == 0:
		return fmt.Sprintf("cloneset %q successfully rolled out", set.Name), true, nil
	case onDelete:
		return fmt.Sprintf("cloneset %q has %d of %d pods updated, %d held back until deleted",
			set.Name, s.UpdatedReplicas, replicas, held), true, nil
	default:
		const format = "cloneset %q successfully rolled out to its partition: %d of %d pods updated, %d held back"
		return fmt.Sprintf(format, set.Name, s.UpdatedReplicas, replicas, held), true, nil
	}
	if s.Condition(kruise.Progressing).Reason == progressTimedOut.reason {
		return "", false, fmt.Errorf("cloneset %q exceeded its progress deadline", set.Name)
	}
	return waiting + message, false, nil
}

func hasUpdateRevision(pod *corev1.Pod, set specs.Object) bool {
	return pod.Labels[appsv1.ControllerRevisionHashLabelKey] == set.(*kruise.CloneSet).Status.UpdateRevision
}

func cloneSetUpdateRevision(obj specs.Object) (name string, known bool) {
	set := obj.(*kruise.CloneSet)
	return set.Status.UpdateRevision, set.Status.ObservedGeneration >= set.Generation
}
