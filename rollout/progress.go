package rollout

import (
	"fmt"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"berth/specs"
	"berth/specs/kruise"
)

// Progress says how far an object has come towards running as asked, for a
// Deployment in kubectl's words. It fails if the object will not get there, or
// if revision is neither 0 nor the one that a Deployment is rolling out.
func Progress(obj specs.Object, revision int64) (message string, done bool, err error) {
	switch obj := obj.(type) {
	case *appsv1.Deployment:
		return deploymentProgress(obj, revision)
	case *kruise.CloneSet:
		return cloneSetProgress(obj)
	case *corev1.Pod:
		return podProgress(obj)
	}
	w, isWorkload := specs.WorkloadOf(obj)
	if !isWorkload {
		return "", true, nil
	}
	subject, status := fmt.Sprintf("%s %q", specs.KindOf(obj).Singular(), obj.GetName()), SetStatus(obj)
	if status.ObservedGeneration < obj.GetGeneration() || status.Replicas != *w.Replicas || status.AvailableReplicas != *w.Replicas {
		return fmt.Sprintf("Waiting for %s: %d of %d replicas are available...", subject, status.AvailableReplicas, *w.Replicas), false, nil
	}
	return subject + " is available", true, nil
}

func deploymentProgress(d *appsv1.Deployment, revision int64) (message string, done bool, err error) {
	waiting := fmt.Sprintf("Waiting for deployment %q rollout to finish: ", d.Name)
	progress := findCondition(d, appsv1.DeploymentProgressing)
	pull := findCondition(d, ImagesPulled)
	switch s := d.Status; {
	case findCondition(d, HeldReason) != nil && s.ObservedGeneration == d.Generation:
		return "", false, fmt.Errorf("deployment %q is held. %s", d.Name, heldMessage)
	case revision > 0 && revision != Revision(d):
		return "", false, fmt.Errorf("desired revision (%d) is different from the running revision (%d)", revision, Revision(d))
	case s.ObservedGeneration < d.Generation:
		return "Waiting for deployment spec update to be observed...", false, nil
	case findCondition(d, RolledBack) != nil:
		cause, _ := SplitLog(findCondition(d, RolledBack).Message)
		return "", false, fmt.Errorf("deployment %q exceeded its progress deadline. %s", d.Name, cause)
	case progress != nil && progress.Reason == progressTimedOut.reason:
		return "", false, fmt.Errorf("deployment %q exceeded its progress deadline", d.Name)
	case pull != nil && pull.Status == corev1.ConditionFalse:
		return waiting + "the old pods stay until the new images are on disk. " + pull.Message, false, nil
	case s.UpdatedReplicas < *d.Spec.Replicas:
		return waiting + fmt.Sprintf("%d out of %d new replicas have been updated...", s.UpdatedReplicas, *d.Spec.Replicas), false, nil
	case stale(s) > 0:
		return waiting + fmt.Sprintf("%d old replicas are pending termination...", stale(s)), false, nil
	case s.AvailableReplicas < s.UpdatedReplicas:
		return waiting + fmt.Sprintf("%d of %d updated replicas are available...", s.AvailableReplicas, s.UpdatedReplicas), false, nil
	}
	return fmt.Sprintf("deployment %q successfully rolled out", d.Name), true, nil
}

func cloneSetProgress(set *kruise.CloneSet) (message string, done bool, err error) {
	s, replicas := set.Status, *set.Spec.Replicas
	waiting := fmt.Sprintf("Waiting for cloneset %q rollout to finish: ", set.Name)
	if _, pace := set.Rolling(); pace != nil && pace.Paused {
		waiting = fmt.Sprintf("Waiting for cloneset %q, which is paused: ", set.Name)
	}
	onDelete, held := set.Spec.UpdateStrategy.Type == kruise.OnDeleteType, s.Replicas-s.UpdatedReplicas
	switch {
	case s.ObservedGeneration < set.Generation:
		return "Waiting for cloneset spec update to be observed...", false, nil
	case s.Condition(kruise.FailedUpdate).Message != "":
		return "", false, fmt.Errorf("cloneset %q cannot go on: %s", set.Name, s.Condition(kruise.FailedUpdate).Message)
	case s.UpdatedReplicas < s.ExpectedUpdatedReplicas && !onDelete:
		message = fmt.Sprintf("%d out of %d new replicas have been updated...", s.UpdatedReplicas, s.ExpectedUpdatedReplicas)
	case s.Replicas < replicas:
		message = fmt.Sprintf("%d out of %d replicas have been created...", s.Replicas, replicas)
	case s.UpdatedAvailableReplicas < s.UpdatedReplicas:
		message = fmt.Sprintf("%d of %d updated replicas are available...", s.UpdatedAvailableReplicas, s.UpdatedReplicas)
	case s.Replicas > replicas:
		message = fmt.Sprintf("%d extra replicas are pending termination...", s.Replicas-replicas)
	case held == 0:
		return fmt.Sprintf("cloneset %q successfully rolled out", set.Name), true, nil
	case onDelete:
		return fmt.Sprintf("cloneset %q has %d of %d pods updated, %d held back until deleted", set.Name, s.UpdatedReplicas, replicas, held), true, nil
	default:
		return fmt.Sprintf("cloneset %q successfully rolled out to its partition: %d of %d pods updated, %d held back", set.Name, s.UpdatedReplicas, replicas, held), true, nil
	}
	if s.Condition(kruise.Progressing).Reason == progressTimedOut.reason {
		return "", false, fmt.Errorf("cloneset %q exceeded its progress deadline", set.Name)
	}
	return waiting + message, false, nil
}

func podProgress(pod *corev1.Pod) (message string, done bool, err error) {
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
