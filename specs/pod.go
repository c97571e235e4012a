package specs

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"

	"berth/specs/kruise"
)

// Pods are containers that run together. What they share with the templates of workloads is in the podspec files.
var Pods = define(Kind{
	GroupVersionKind: corev1.SchemeGroupVersion.WithKind("Pod"),
	Resource:         "pods",
	ShortName:        "po",
	InAll:            true,
	Columns:          columns("Name,Ready,Status,Restarts,Age", "IP,Node,Nominated Node,Readiness Gates"),
}, rules[*corev1.Pod]{
	setDefaults:    defaultPod,
	validate:       validatePod,
	validateUpdate: validatePodUpdate,
	initStatus:     func(pod *corev1.Pod) { pod.Status.Phase = corev1.PodPending },
	row:            podRow,
	selectable:     podFields,
	milestone:      func(pod *corev1.Pod) string { return string(pod.Status.Phase) },
	export:         exportPod,
})

// defaultPod also sets the defaults that Kubernetes gives to pods but not to templates.
func defaultPod(pod *corev1.Pod) {
	defaultPodSpec(&pod.Spec)
	for c := range EphemeralContainers(&pod.Spec) {
		defaultContainer(c)
	}
	pod.Spec.EnableServiceLinks = cmp.Or(pod.Spec.EnableServiceLinks, new(true))
	for c := range AllContainers(&pod.Spec) {
		for name, limit := range c.Resources.Limits {
			if c.Resources.Requests == nil {
				c.Resources.Requests = corev1.ResourceList{}
			}
			if _, given := c.Resources.Requests[name]; !given {
				c.Resources.Requests[name] = limit.DeepCopy()
			}
		}
		for i, port := range c.Ports {
			if pod.Spec.HostNetwork {
				c.Ports[i].HostPort = cmp.Or(port.HostPort, port.ContainerPort)
			}
		}
	}
}

func validatePod(pod *corev1.Pod) field.ErrorList {
	var c checks
	c.podMetadata(metadataPath, pod.Labels, pod.Annotations)
	c.podSpec(specPath, &pod.Spec)
	c.ephemeralContainers(&pod.Spec)
	oneOf(&c, specPath.Child("restartPolicy"), pod.Spec.RestartPolicy,
		corev1.RestartPolicyAlways, corev1.RestartPolicyOnFailure, corev1.RestartPolicyNever)
	return c.errs
}

func validatePodUpdate(next, old *corev1.Pod) field.ErrorList {
	old = old.DeepCopy()
	defaultPod(old) // it may have been stored by a release with fewer defaults
	allowed := &old.Spec
	if errs := validateEphemeralUpdate(next.Spec.EphemeralContainers, allowed.EphemeralContainers); len(errs) > 0 {
		return errs
	}
	allowed.EphemeralContainers = next.Spec.EphemeralContainers
	allowed.Tolerations = next.Spec.Tolerations
	deadline := next.Spec.ActiveDeadlineSeconds
	if ptr.Deref(deadline, math.MaxInt64) > ptr.Deref(allowed.ActiveDeadlineSeconds, math.MaxInt64) {
		return field.ErrorList{field.Forbidden(specPath.Child("activeDeadlineSeconds"), "can only be set or lowered")}
	}
	allowed.ActiveDeadlineSeconds = deadline
	for i := range min(len(allowed.InitContainers), len(next.Spec.InitContainers)) {
		allowed.InitContainers[i].Image = next.Spec.InitContainers[i].Image
	}
	if !DifferOnlyInImages(allowed, &next.Spec) {
		return field.ErrorList{field.Forbidden(specPath,
			"only the images and tolerations of an existing pod can change; delete the pod first, or use a Deployment")}
	}
	return nil
}

func podRow(pod *corev1.Pod, now time.Time) []string {
	var ready, restarts int32
	var lastRestart metav1.Time
	statuses, total := longRunningStatuses(pod)
	for _, c := range statuses {
		if c.Ready {
			ready++
		}
	}
	if initSummary(pod) != "" {
		statuses = pod.Status.InitContainerStatuses
	}
	for _, c := range statuses {
		restarts += c.RestartCount
		if last := c.LastTerminationState.Terminated; last != nil && last.FinishedAt.After(lastRestart.Time) {
			lastRestart = last.FinishedAt
		}
	}
	restarted := count(restarts)
	if restarts > 0 && !lastRestart.IsZero() {
		restarted += " (" + Age(lastRestart, now) + " ago)"
	}
	return []string{
		pod.Name, fmt.Sprintf("%d/%d", ready, total), PodSummary(pod), restarted, Age(pod.CreationTimestamp, now),
		cmp.Or(pod.Status.PodIP, None), cmp.Or(pod.Spec.NodeName, None), None, gatesCell(pod),
	}
}

// longRunningStatuses returns the statuses of a pod's sidecars and regular containers, and how many of those it has.
func longRunningStatuses(pod *corev1.Pod) (statuses []corev1.ContainerStatus, total int) {
	for i := range pod.Spec.InitContainers {
		if IsSidecar(&pod.Spec.InitContainers[i]) {
			total++
			if i < len(pod.Status.InitContainerStatuses) {
				statuses = append(statuses, pod.Status.InitContainerStatuses[i])
			}
		}
	}
	return append(statuses, pod.Status.ContainerStatuses...), total + len(pod.Spec.Containers)
}

// initSummary describes the progress of a pod's init containers, or returns "" once they have finished.
func initSummary(pod *corev1.Pod) string {
	if PodCondition(pod, corev1.PodInitialized).Status != corev1.ConditionFalse {
		return ""
	}
	starting := []string{"PodInitializing", "ContainerCreating"}
	for i, c := range pod.Status.InitContainerStatuses {
		switch state := c.State; {
		case state.Terminated != nil && state.Terminated.ExitCode == 0:
		case IsSidecar(&pod.Spec.InitContainers[i]) && ptr.Deref(c.Started, false):
		case state.Terminated != nil:
			return "Init:" + state.Terminated.Reason
		case state.Waiting != nil && !slices.Contains(starting, state.Waiting.Reason):
			return "Init:" + state.Waiting.Reason
		default:
			return fmt.Sprintf("Init:%d/%d", i, len(pod.Spec.InitContainers))
		}
	}
	return ""
}

func gatesCell(pod *corev1.Pod) string {
	open := 0
	for _, gate := range pod.Spec.ReadinessGates {
		if PodCondition(pod, gate.ConditionType).Status == corev1.ConditionTrue {
			open++
		}
	}
	if len(pod.Spec.ReadinessGates) == 0 {
		return None
	}
	return fmt.Sprintf("%d/%d", open, len(pod.Spec.ReadinessGates))
}

// PodSummary returns a pod's STATUS column.
func PodSummary(pod *corev1.Pod) string {
	if pod.Status.Phase == corev1.PodUnknown {
		return string(corev1.PodUnknown)
	}
	if pod.DeletionTimestamp != nil && !IsTerminal(pod) {
		return "Terminating"
	}
	if pod.Status.Reason != "" {
		return pod.Status.Reason
	}
	if why := PodCondition(pod, kruise.InPlaceGate).Reason; why != "" && why != kruise.InPlaceReason {
		return why // the old container still runs, so its state would not show a failed pull
	}
	if summary := initSummary(pod); summary != "" {
		return summary
	}
	running, completed := false, false
	for _, c := range pod.Status.ContainerStatuses {
		switch state := c.State; {
		case state.Waiting != nil:
			return state.Waiting.Reason
		case state.Terminated == nil:
			running = true
		case state.Terminated.ExitCode != 0:
			return state.Terminated.Reason
		default:
			completed = true
		}
	}
	switch {
	case completed && running:
		return "NotReady"
	case completed:
		return "Completed"
	}
	return string(pod.Status.Phase)
}

func podFields(pod *corev1.Pod) fields.Set {
	return fields.Set{
		"spec.nodeName": pod.Spec.NodeName, "spec.restartPolicy": string(pod.Spec.RestartPolicy),
		"spec.hostNetwork": strconv.FormatBool(pod.Spec.HostNetwork),
		"status.phase":     string(pod.Status.Phase), "status.podIP": pod.Status.PodIP,
	}
}

func exportPod(pod, applied *corev1.Pod) []string {
	pod.Spec.NodeName = applied.Spec.NodeName
	pod.Spec.EphemeralContainers = nil // no pod can be created with them
	return nil
}
