package rollout

import (
	"cmp"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"berth/specs"
)

func podController() controller {
	return controller{kind: specs.Pods, pass: nextForPod, wakes: wokenByPod, progress: podProgress}
}

// wokenByPod lists the claims that a pod has started or stopped using, and its owner's owner if that has watchesPod.
func wokenByPod(view View, before, after specs.Object) (keys []specs.Key) {
	pod := cmp.Or(after, before).(*corev1.Pod)
	if before == nil || after == nil || specs.IsTerminal(pod) {
		keys = specs.ClaimsOf(pod)
	}
	if after == nil || before == nil { // whoever owns it, it has the ordinal
		keys = append(keys, statefulSetsAwaiting(view, pod.Namespace, identityOf(pod))...)
	}
	keys = append(keys, wokenByJobPod(pod)...)
	for _, key := range ownersOf(before, after) {
		owner, _ := view.Get(key)
		for _, workload := range ownersOf(owner.Object) {
			if watches := controllerOf(workload.Kind).watchesPod; watches != nil && watches(before, after) {
				keys = append(keys, workload)
			}
		}
	}
	return keys
}

func podProgress(obj specs.Object, _ int64) (message string, done bool, err error) {
	pod := obj.(*corev1.Pod)
	runsOldImage := func(c corev1.Container) bool { return !runsImage(pod, c) }
	switch {
	case pod.Status.Phase == corev1.PodFailed:
		return "", false, fmt.Errorf("pod %q failed (%s); see 'berth logs %s -n %s'",
			pod.Name, specs.PodSummary(pod), pod.Name, pod.Namespace)
	case pod.Status.Phase == corev1.PodSucceeded:
		return fmt.Sprintf("pod %q completed", pod.Name), true, nil
	case specs.IsReady(pod) && !slices.ContainsFunc(pod.Spec.Containers, runsOldImage):
		return fmt.Sprintf("pod %q is ready", pod.Name), true, nil
	}
	return fmt.Sprintf("Waiting for pod %q: %s...", pod.Name, specs.PodSummary(pod)), false, nil
}

// runsImage reports whether a container's latest attempt has the image that its spec names.
func runsImage(pod *corev1.Pod, container corev1.Container) bool {
	return slices.ContainsFunc(pod.Status.ContainerStatuses, func(s corev1.ContainerStatus) bool {
		return s.Name == container.Name && s.Image == container.Image
	})
}
