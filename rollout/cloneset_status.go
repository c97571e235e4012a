package rollout

import (
	"cmp"
	"fmt"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"berth/specs"
	"berth/specs/kruise"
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
		Conditions:               was.Conditions,
	}
	if s := &p.set.Status; s.UpdatedReplicas == replicas && s.Replicas == replicas {
		s.CurrentRevision = s.UpdateRevision
	}
	for _, pod := range p.filter(Pod.runningAndReady, p.isUnavailable) {
		p.recheckAt(pod.availableAt(p.set.Spec.MinReadySeconds) + 1)
	}
	event = p.unattended.syncProgress(rolloutGoal{
		isAvailable:   p.isAvailable,
		partition:     keptOld(p.set),
		fixedDeadline: p.set.Spec.ProgressDeadlineSeconds != nil && !specs.RollsBack(p.set), // as in OpenKruise
	})
	return cmp.Or(event, p.reportFailure(failure))
}

// reportFailure keeps a condition for as long as a step fails, and returns an event if it is news.
func (p *clonePass) reportFailure(failure cloneFailure) Event {
	for _, kind := range []string{kruise.FailedScale, kruise.FailedUpdate} {
		if kind != failure.kind {
			specs.RemoveCondition(p.set, kind)
		}
	}
	failing := conditionState{status: corev1.ConditionTrue}
	if failure.kind == "" || !setCondition(p.set, failure.kind, failing, failure.message, p.now) {
		return Event{}
	}
	return Event{Warning: true, Reason: failure.kind, Message: failure.message}
}

// recordFailedScale keeps the first cause, so that a retry writes nothing.
func recordFailedScale(record specs.Record, cause string, now specs.Now) []Step {
	if stored, _ := conditionOf(record.Object, kruise.FailedScale); stored.status != "" {
		return nil
	}
	record.Object = specs.Copy(record.Object)
	setCondition(record.Object, kruise.FailedScale, conditionState{status: corev1.ConditionTrue}, cause, now)
	return []Step{{Verb: Update, Record: record}}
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
	message, err = unattendedProgress(set, fmt.Sprintf("cloneset %q", set.Name))
	switch {
	case s.ObservedGeneration < set.Generation:
		return "Waiting for cloneset spec update to be observed...", false, nil
	case s.Condition(kruise.FailedUpdate).Message != "":
		return "", false, fmt.Errorf("cloneset %q cannot go on: %s", set.Name, s.Condition(kruise.FailedUpdate).Message)
	case message != "" || err != nil:
		return message, false, err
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
