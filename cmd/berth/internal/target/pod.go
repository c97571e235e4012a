package target

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"berth/agent/client"
	"berth/cmd/berth/internal/workload"
	"berth/specs"
)

const defaultContainerAnnotation = "kubectl.kubernetes.io/default-container"

// Pod picks the pod of a workload or a Service that is likeliest to have something to show, and says how many it
// chose from. A pod stands for itself.
func Pod(ctx context.Context, agent *client.Client, obj specs.Object) (best *corev1.Pod, among int, err error) {
	if pod, ok := obj.(*corev1.Pod); ok {
		return pod, 1, nil
	}
	if err := CheckHasPods(obj); err != nil {
		return nil, 0, err
	}
	pods, err := workload.Pods(ctx, agent, obj)
	if err != nil || len(pods) == 0 {
		return nil, 0, cmp.Or(err, fmt.Errorf("%s has no pods", specs.Ref(obj)))
	}
	best = slices.MaxFunc(pods, func(a, b *corev1.Pod) int {
		if specs.IsTerminal(a) && specs.IsTerminal(b) {
			return cmp.Or(cmp.Compare(score(a), score(b)), workload.ByAge(a, b))
		}
		return cmp.Compare(score(a), score(b))
	})
	return best, len(pods), nil
}

// CheckHasPods refuses an object that is neither a pod, a workload nor a Service with a selector.
func CheckHasPods(obj specs.Object) error {
	if service, ok := obj.(*corev1.Service); ok && len(service.Spec.Selector) > 0 || specs.KindOf(obj).HasPodSpec() {
		return nil
	}
	return fmt.Errorf("%s has no containers", specs.Ref(obj))
}

// score prefers a pod that runs, then one that is not being deleted, then one that is ready or has ended.
// Of those that have ended, Pod takes the latest.
func score(pod *corev1.Pod) (n int) {
	if pod.Status.Phase == corev1.PodRunning {
		n += 4
	}
	if pod.DeletionTimestamp == nil {
		n += 2
	}
	if specs.IsReady(pod) || specs.IsTerminal(pod) {
		n++
	}
	return n
}

// DefaultContainer returns the container that is meant when none is named. If that is merely the first of
// several, it also returns a notice for the user.
func DefaultContainer(pod *corev1.Pod) (name, notice string) {
	if preferred := pod.Annotations[defaultContainerAnnotation]; slices.Contains(ContainerNames(pod), preferred) {
		return preferred, ""
	}
	var names []string
	for _, container := range pod.Spec.Containers {
		names = append(names, container.Name)
	}
	for _, container := range pod.Spec.EphemeralContainers {
		names = append(names, container.Name+" (ephem)")
	}
	for _, container := range pod.Spec.InitContainers {
		names = append(names, container.Name+" (init)")
	}
	if len(names) > 1 {
		notice = fmt.Sprintf("Defaulted container %q out of: %s", names[0], strings.Join(names, ", "))
	}
	return names[0], notice
}

// ContainerNames lists a pod's containers, init containers first and ephemeral ones last.
func ContainerNames(pod *corev1.Pod) (names []string) {
	for container := range specs.AllContainersWithEphemeral(&pod.Spec) {
		names = append(names, container.Name)
	}
	return names
}
