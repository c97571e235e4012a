package rollout

import (
	"cmp"
	"fmt"
	"maps"
	"math/bits"
	"slices"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"berth/specs"
	"berth/specs/kruise"
)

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

// isActive reports whether a pod counts as a replica. Pending and Unknown pods do.
func isActive(obj specs.Object) bool {
	return obj.GetDeletionTimestamp() == nil && !specs.IsTerminal(obj.(*corev1.Pod))
}

func (p Pod) terminating() bool { return p.DeletionTimestamp != nil && !specs.IsTerminal(p.Pod) }

func (p Pod) ready() bool { return specs.IsReady(p.Pod) }

// serving is ready by a CloneSet's stricter measure. An update in place counts
// from the moment that it is decided, before the pod's status can show it.
func (p Pod) serving() bool {
	return p.Status.Phase == corev1.PodRunning && p.ready() && !kruise.IsUpdating(p.Pod)
}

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
	// younger tells two different moments apart by their age's order of magnitude,
	// and within one by UID, so that a scale-down does not always undo the last scale-up.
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

// cloneOrder sorts a CloneSet's pods, first those that it updates or deletes first.
// To delete, it has deletionOrder's questions and asks about availability too. It
// compares moments by the second, and where Kruise leaves a tie to chance, by name.
func cloneOrder(deleting bool, available func(Pod) bool) func(a, b Pod) int {
	later := func(a, b time.Duration) int { return cmp.Compare(b.Truncate(time.Second), a.Truncate(time.Second)) }
	return func(a, b Pod) int {
		var unavailable, cost, readySince int
		if deleting {
			unavailable, cost = falseFirst(available(a), available(b)), cmp.Compare(a.deletionCost(), b.deletionCost())
		}
		if a.serving() && b.serving() {
			readySince = later(a.Ready, b.Ready)
		}
		return cmp.Or(
			cmp.Compare(a.phaseRank(), b.phaseRank()),
			unavailable,
			falseFirst(a.serving(), b.serving()),
			cost,
			readySince,
			cmp.Compare(b.mostRestarts(), a.mostRestarts()),
			later(a.Created, b.Created),
			cmp.Compare(a.Name, b.Name),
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

func podController() controller {
	return controller{kind: specs.Pods, wakes: wokenByPod, progress: podProgress}
}

// wokenByPod lists the claims that a pod has begun or ceased to use, and the workloads above its owner that look at it.
func wokenByPod(view View, before, after specs.Object) (keys []specs.Key) {
	pod := cmp.Or(after, before).(*corev1.Pod)
	if before == nil || after == nil || specs.IsTerminal(pod) {
		keys = specs.ClaimsOf(pod)
	}
	return append(keys, wokenForRecreate(view, before, after)...)
}

func podProgress(obj specs.Object, _ int64) (message string, done bool, err error) {
	pod := obj.(*corev1.Pod)
	switch {
	case pod.Status.Phase == corev1.PodFailed:
		return "", false, fmt.Errorf("pod %q failed (%s); see 'berth logs %s -n %s'", pod.Name, specs.PodSummary(pod), pod.Name, pod.Namespace)
	case pod.Status.Phase == corev1.PodSucceeded:
		return fmt.Sprintf("pod %q completed", pod.Name), true, nil
	case specs.IsReady(pod) && !slices.ContainsFunc(pod.Spec.Containers, func(c corev1.Container) bool { return !runsImage(pod, c) }):
		return fmt.Sprintf("pod %q is ready", pod.Name), true, nil
	}
	return fmt.Sprintf("Waiting for pod %q: %s...", pod.Name, specs.PodSummary(pod)), false, nil
}

// runsImage reports whether a container's latest run has the image that its spec names.
func runsImage(pod *corev1.Pod, container corev1.Container) bool {
	return slices.ContainsFunc(pod.Status.ContainerStatuses, func(s corev1.ContainerStatus) bool {
		return s.Name == container.Name && s.Image == container.Image
	})
}
