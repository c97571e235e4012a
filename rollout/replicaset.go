package rollout

import (
	"fmt"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/labels"

	"berth/specs"
)

func replicaSetController() controller {
	return controller{
		kind:         specs.ReplicaSets,
		pass:         nextForSet,
		owns:         specs.Pods,
		progress:     replicaSetProgress,
		readRevision: readReplicaSetRevision,
		podRefused:   recordReplicaFailure,
	}
}

// replicationControllerController has the rules of a ReplicaSet.
func replicationControllerController() controller {
	c := replicaSetController()
	c.kind = specs.ReplicationControllers
	c.readRevision = nil
	return c
}

// nextForSet is a pass of a ReplicaSet or a ReplicationController.
func nextForSet(view View, record specs.Record, maxPods int, now specs.Now) Plan {
	var plan Plan
	set := record.Object
	template, _ := specs.PodTemplateOf(set)
	counts := specs.PodCountsOf(set)
	pods := podsIn(plan.claim(view, set, specs.Pods, isActive))

	// The status counts the pods that this pass found. The next pass counts the changes of this one.
	status := plan.count(template, counts.MinReadySeconds, pods, now)
	status.ObservedGeneration = set.GetGeneration()
	status.TerminatingReplicas = new(countTerminating(view, set, specs.SelectorOf(set)))

	var missing, room int
	if set.GetDeletionTimestamp() == nil {
		missing = min(int(counts.Desired)-len(pods), burst)
		room = RoomFor(view, missing, maxPods)
		plan.createPods(set, template, room)
		plan.deletePods(pods, min(-missing, burst), now)
		plan.deleteOldEvicted(view, set, now)
	}

	// A failure stays until the pods exist: the pass cannot know whether those that it plans will be admitted.
	stored := ReplicaSetStatusOf(set)
	if missing > 0 {
		status.Conditions = stored.Conditions
	}
	var event Event
	if missing > room {
		plan.recheckAt(now.Elapsed + nodeFullRetry)
		if len(status.Conditions) == 0 {
			event = nodeFullEvent
			status.Conditions = replicaFailure(nodeFull, now)
		}
	}
	if updated := withStatus(set, status); !equality.Semantic.DeepEqual(ReplicaSetStatusOf(updated), stored) {
		plan.add(Update, specs.Record{Object: updated, Marks: record.Marks}, event)
	}
	return plan
}

func replicaFailure(message string, now specs.Now) []appsv1.ReplicaSetCondition {
	return []appsv1.ReplicaSetCondition{{
		Type: appsv1.ReplicaSetReplicaFailure, Status: corev1.ConditionTrue,
		Reason: "FailedCreate", Message: message, LastTransitionTime: now.Timestamp(),
	}}
}

// recordReplicaFailure keeps the first cause, as Kubernetes does, so that a retry writes nothing.
func recordReplicaFailure(record specs.Record, cause string, now specs.Now) []Step {
	status := ReplicaSetStatusOf(record.Object)
	if len(status.Conditions) > 0 {
		return nil
	}
	status.Conditions = replicaFailure(cause, now)
	record.Object = withStatus(record.Object, status)
	return []Step{{Verb: Update, Record: record}}
}

func (p *Plan) count(
	template *corev1.PodTemplateSpec, minReadySeconds int32, pods []Pod, now specs.Now,
) appsv1.ReplicaSetStatus {
	status := appsv1.ReplicaSetStatus{Replicas: int32(len(pods))}
	allLabels := labels.SelectorFromValidatedSet(template.Labels)
	for _, pod := range pods {
		if allLabels.Matches(labels.Set(pod.Labels)) {
			status.FullyLabeledReplicas++
		}
		if !pod.ready() {
			continue
		}
		status.ReadyReplicas++
		if at := pod.availableAt(minReadySeconds); at <= now.Elapsed {
			status.AvailableReplicas++
		} else {
			p.recheckAt(at)
		}
	}
	return status
}

func countTerminating(view View, set specs.Object, selector labels.Selector) (n int32) {
	for _, pod := range podsIn(view.Owned(set.GetUID())) {
		if pod.terminating() && selector.Matches(labels.Set(pod.Labels)) {
			n++
		}
	}
	return n
}

// ReplicaSetStatusOf returns the status of a ReplicaSet, or that of a ReplicationController converted to the same type.
func ReplicaSetStatusOf(set specs.Object) appsv1.ReplicaSetStatus {
	controller, ok := set.(*corev1.ReplicationController)
	if !ok {
		return set.(*appsv1.ReplicaSet).Status
	}
	s := controller.Status
	status := appsv1.ReplicaSetStatus{
		Replicas: s.Replicas, FullyLabeledReplicas: s.FullyLabeledReplicas, ReadyReplicas: s.ReadyReplicas,
		AvailableReplicas: s.AvailableReplicas, ObservedGeneration: s.ObservedGeneration,
	}
	for _, c := range s.Conditions {
		status.Conditions = append(status.Conditions, appsv1.ReplicaSetCondition{
			Type: appsv1.ReplicaSetConditionType(c.Type), Status: c.Status,
			Reason: c.Reason, Message: c.Message, LastTransitionTime: c.LastTransitionTime,
		})
	}
	return status
}

// withStatus returns a shallow copy of either kind of set, with as much of a status as it can hold.
func withStatus(set specs.Object, s appsv1.ReplicaSetStatus) specs.Object {
	if replicaSet, ok := set.(*appsv1.ReplicaSet); ok {
		updated := *replicaSet
		updated.Status = s
		return &updated
	}
	updated := *set.(*corev1.ReplicationController)
	updated.Status = corev1.ReplicationControllerStatus{
		Replicas: s.Replicas, FullyLabeledReplicas: s.FullyLabeledReplicas, ReadyReplicas: s.ReadyReplicas,
		AvailableReplicas: s.AvailableReplicas, ObservedGeneration: s.ObservedGeneration,
	}
	for _, c := range s.Conditions {
		updated.Status.Conditions = append(updated.Status.Conditions, corev1.ReplicationControllerCondition{
			Type: corev1.ReplicationControllerConditionType(c.Type), Status: c.Status,
			Reason: c.Reason, Message: c.Message, LastTransitionTime: c.LastTransitionTime,
		})
	}
	return &updated
}

func replicaSetProgress(set specs.Object, _ int64) (message string, done bool, err error) {
	subject := fmt.Sprintf("%s %q", specs.KindOf(set).Singular(), set.GetName())
	status := ReplicaSetStatusOf(set)
	desired := specs.PodCountsOf(set).Desired
	observed := status.ObservedGeneration >= set.GetGeneration()
	if !observed || status.Replicas != desired || status.AvailableReplicas != desired {
		return fmt.Sprintf("Waiting for %s: %d of %d replicas are available...",
			subject, status.AvailableReplicas, desired), false, nil
	}
	return subject + " is available", true, nil
}

func readReplicaSetRevision(obj specs.Object) (int64, corev1.PodTemplateSpec) {
	return Revision(obj), obj.(*appsv1.ReplicaSet).Spec.Template
}
