package rollout

import (
	"cmp"
	"maps"
	"math/bits"
	"slices"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"berth/specs"
)

// What all controllers of pods share: counting, creating and deleting them.

const (
	// burst is the most pods that one pass creates or deletes.
	burst = 500
	// nodeFullRetry is how soon a workload that found the node full tries again.
	nodeFullRetry = time.Second

	nodeFull = "the node holds as many pods as it may (the agent's --max-pods)"
)

var nodeFullEvent = Event{Warning: true, Reason: "FailedCreate", Message: "Error creating: " + nodeFull}

// Pod is a pod's record.
type Pod struct {
	*corev1.Pod
	specs.Marks
}

func podsIn(records []specs.Record) []Pod {
	var pods []Pod
	for _, record := range records {
		if pod, ok := record.Object.(*corev1.Pod); ok {
			pods = append(pods, Pod{pod, record.Marks})
		}
	}
	return pods
}

func podsWhere(pods []Pod, holds func(Pod) bool) []Pod {
	return slices.DeleteFunc(slices.Clone(pods), func(pod Pod) bool { return !holds(pod) })
}

// isActive reports whether a pod counts as a replica. Pending and Unknown pods do.
func isActive(obj specs.Object) bool {
	return obj.GetDeletionTimestamp() == nil && !specs.IsTerminal(obj.(*corev1.Pod))
}

func (p Pod) terminating() bool { return p.DeletionTimestamp != nil && !specs.IsTerminal(p.Pod) }

func (p Pod) ready() bool { return specs.IsReady(p.Pod) }

// availableAt is when a pod that is ready becomes available.
func (p Pod) availableAt(minReadySeconds int32) time.Duration {
	return p.Ready + seconds(minReadySeconds)
}

// newPod makes a pod from a template. The store completes its name.
func newPod(owner specs.Object, template *corev1.PodTemplateSpec) *corev1.Pod {
	pod := specs.Pods.New().(*corev1.Pod)
	pod.ObjectMeta = metav1.ObjectMeta{
		GenerateName: owner.GetName() + "-", Namespace: owner.GetNamespace(), Generation: 1,
		Labels: maps.Clone(template.Labels), Annotations: maps.Clone(template.Annotations),
		OwnerReferences: controlledBy(owner),
	}
	template.Spec.DeepCopyInto(&pod.Spec)
	pod.Status.Phase = corev1.PodPending
	specs.Default(pod)
	return pod
}

// deletionOrder sorts the pod whose loss costs least to the front.
func deletionOrder(now specs.Now) func(a, b Pod) int {
	// younger compares two different times by the order of magnitude of their age, and then by UID, so that a
	// scale-down does not always undo the last scale-up.
	younger := func(a, b Pod, at, bt time.Duration) int {
		if at.Truncate(time.Second) == bt.Truncate(time.Second) {
			return 0
		}
		magnitude := func(t time.Duration) int { return bits.Len64(uint64(max(now.Elapsed-t, 0))) }
		return cmp.Or(cmp.Compare(magnitude(at), magnitude(bt)), cmp.Compare(a.UID, b.UID))
	}
	return func(a, b Pod) int {
		readySince := 0
		if a.ready() && b.ready() {
			readySince = younger(a, b, a.Ready, b.Ready)
		}
		return cmp.Or(
			falseFirst(a.Spec.NodeName != "", b.Spec.NodeName != ""),
			cmp.Compare(a.phaseRank(), b.phaseRank()),
			falseFirst(a.ready(), b.ready()),
			cmp.Compare(a.deletionCost(), b.deletionCost()),
			readySince,
			cmp.Compare(b.mostRestarts(), a.mostRestarts()),
			younger(a, b, a.Created, b.Created),
			cmp.Compare(b.Sequence, a.Sequence),
		)
	}
}

func falseFirst(a, b bool) int {
	switch {
	case a == b:
		return 0
	case b:
		return -1
	}
	return 1
}

func (p Pod) phaseRank() int {
	switch p.Status.Phase {
	case corev1.PodRunning:
		return 2
	case corev1.PodUnknown:
		return 1
	default:
		return 0
	}
}

func (p Pod) deletionCost() int64 {
	cost, err := strconv.ParseInt(p.Annotations[corev1.PodDeletionCost], 10, 32)
	if err != nil {
		return 0
	}
	return cost
}

func (p Pod) mostRestarts() (most int32) {
	for _, c := range p.Status.ContainerStatuses {
		most = max(most, c.RestartCount)
	}
	return most
}

func (p *Plan) createPods(owner specs.Object, template *corev1.PodTemplateSpec, n int) {
	for range n {
		p.addNewPod(newPod(owner, template))
	}
}

func (p *Plan) addNewPod(pod *corev1.Pod) {
	p.add(Create, specs.Record{Object: pod}, Event{Reason: "SuccessfulCreate", Message: "Created pod: ", Named: true})
}

func (p *Plan) deletePods(pods []Pod, n int, now specs.Now) {
	if n <= 0 {
		return
	}
	for _, pod := range slices.SortedFunc(slices.Values(pods), deletionOrder(now))[:n] {
		p.deletePod(pod, now)
	}
}

func (p *Plan) deletePod(pod Pod, now specs.Now) {
	p.deletePodWith(pod, Event{Reason: "SuccessfulDelete", Message: "Deleted pod: ", Named: true}, now)
}

// deletePodWith does nothing for a pod that is being deleted within its grace period already.
func (p *Plan) deletePodWith(pod Pod, event Event, now specs.Now) {
	for _, step := range terminate(pod, nil, now) {
		p.add(step.Verb, step.Record, event)
	}
}
