package main

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"berth/agent/client"
	"berth/specs"
)

const defaultContainerAnnotation = "kubectl.kubernetes.io/default-container"

// podMeant returns the pod that POD or TYPE/NAME stands for.
func (s *session) podMeant(ref string) (pod *corev1.Pod, err error) {
	if !strings.Contains(ref, "/") {
		ref = "pod/" + ref
	}
	err = s.each([]string{ref}, false, func(obj specs.Object) (err error) {
		pod, err = s.podOf(obj)
		return err
	})
	return pod, err
}

func (s *session) podsMatching(namespace, selector string) (pods []*corev1.Pod, err error) {
	objects, err := s.agent.List(s.ctx, client.Query{Kind: specs.Pods, Namespace: namespace, Labels: selector})
	for _, obj := range objects {
		pods = append(pods, obj.(*corev1.Pod))
	}
	return pods, err
}

// podOf picks a workload's pod that is likeliest to have something to show.
func (s *session) podOf(obj specs.Object) (*corev1.Pod, error) {
	if pod, ok := obj.(*corev1.Pod); ok {
		return pod, nil
	}
	w, ok := specs.WorkloadOf(obj)
	if !ok {
		return nil, fmt.Errorf("%s has no containers", specs.Ref(obj))
	}
	pods, err := s.podsMatching(obj.GetNamespace(), w.LabelSelector().String())
	if err != nil || len(pods) == 0 {
		return nil, cmp.Or(err, fmt.Errorf("%s has no pods", specs.Ref(obj)))
	}
	merit := func(pod *corev1.Pod) (n int) {
		for _, good := range []bool{pod.Status.Phase == corev1.PodRunning, pod.DeletionTimestamp == nil, specs.IsReady(pod)} {
			n *= 2
			if good {
				n++
			}
		}
		return n
	}
	best := slices.MaxFunc(pods, func(a, b *corev1.Pod) int { return cmp.Compare(merit(a), merit(b)) })
	if len(pods) > 1 && s.Command.Name == "logs" { // kubectl's exec does not say
		s.aside(fmt.Sprintf("Found %d pods, using %s", len(pods), specs.Ref(best)))
	}
	return best, nil
}

// containerMeant returns the container that was named, or else the pod's default one.
func (s *session) containerMeant(pod *corev1.Pod, named string) string {
	if named != "" {
		return named
	}
	if preferred := pod.Annotations[defaultContainerAnnotation]; slices.Contains(containerNames(pod), preferred) {
		return preferred
	}
	var names []string
	for _, container := range pod.Spec.Containers {
		names = append(names, container.Name)
	}
	for _, container := range pod.Spec.InitContainers {
		names = append(names, container.Name+" (init)")
	}
	if len(names) > 1 && !s.Bool("quiet") {
		s.aside(fmt.Sprintf("Defaulted container %q out of: %s", names[0], strings.Join(names, ", ")))
	}
	return names[0]
}

func containerNames(pod *corev1.Pod) (names []string) {
	for container := range specs.AllContainers(&pod.Spec) {
		names = append(names, container.Name)
	}
	return names
}
