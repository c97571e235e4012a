package specs

import (
	"fmt"
	"iter"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

// Ephemeral containers are added to a running pod, to debug it. They are no part of its workload, so AllContainers and
// AllStatuses leave them out.

// maxEphemeralContainers bounds a list that can only grow, and of which each of the pod's containers keeps a copy.
const maxEphemeralContainers = 100

var ephemeralPath = specPath.Child("ephemeralContainers")

// EphemeralContainers yields a pod's ephemeral containers as containers. Writing through a pointer changes the pod.
func EphemeralContainers(spec *corev1.PodSpec) iter.Seq[*corev1.Container] {
	return func(yield func(*corev1.Container) bool) {
		for i := range spec.EphemeralContainers {
			if !yield((*corev1.Container)(&spec.EphemeralContainers[i].EphemeralContainerCommon)) {
				return
			}
		}
	}
}

// AllContainersWithEphemeral is AllContainers, followed by the ephemeral ones.
func AllContainersWithEphemeral(spec *corev1.PodSpec) iter.Seq[*corev1.Container] {
	return func(yield func(*corev1.Container) bool) {
		for c := range AllContainers(spec) {
			if !yield(c) {
				return
			}
		}
		EphemeralContainers(spec)(yield)
	}
}

// AllStatusesWithEphemeral is AllStatuses, followed by those of the ephemeral containers.
func AllStatusesWithEphemeral(pod *corev1.Pod) []corev1.ContainerStatus {
	return append(AllStatuses(pod), pod.Status.EphemeralContainerStatuses...)
}

// KeepsEphemeralContainers refuses a write that adds ephemeral containers, as all but that of their subresource must.
// old is nil for a new object.
func KeepsEphemeralContainers(next, old Object) field.ErrorList {
	spec, path, ok := PodSpecOf(next)
	had := 0
	if pod, isPod := old.(*corev1.Pod); isPod {
		had = len(pod.Spec.EphemeralContainers)
	}
	if !ok || len(spec.EphemeralContainers) <= had {
		return nil
	}
	return field.ErrorList{field.Forbidden(path.Child("ephemeralContainers"),
		"can only be added to an existing pod, through its ephemeralcontainers subresource, as 'kubectl debug' does")}
}

func (c *checks) ephemeralContainers(spec *corev1.PodSpec) {
	if n := len(spec.EphemeralContainers); n > maxEphemeralContainers {
		c.add(field.TooMany(ephemeralPath, n, maxEphemeralContainers))
		return
	}
	targets := sets.New[string]()
	for container := range AllContainers(spec) {
		targets.Insert(container.Name)
	}
	names := targets.Clone()
	for i, container := range slices.Collect(EphemeralContainers(spec)) {
		path := ephemeralPath.Index(i)
		c.unique(path.Child("name"), container.Name, names)
		c.container(path, container, spec)
		c.ephemeralFields(path, container)
		if target := spec.EphemeralContainers[i].TargetContainerName; target != "" && !targets.Has(target) {
			c.add(field.NotFound(path.Child("targetContainerName"), target))
		}
	}
}

// ephemeralFields refuses what would make a container part of its pod's service, or change what the pod takes.
func (c *checks) ephemeralFields(path *field.Path, container *corev1.Container) {
	forbid := func(path *field.Path, given bool) {
		if given {
			c.add(field.Forbidden(path, "cannot be set for an Ephemeral Container"))
		}
	}
	forbid(path.Child("ports"), len(container.Ports) > 0)
	forbid(path.Child("resources"), len(container.Resources.Limits)+len(container.Resources.Requests) > 0)
	forbid(path.Child("resizePolicy"), len(container.ResizePolicy) > 0)
	forbid(path.Child("restartPolicy"), container.RestartPolicy != nil)
	forbid(path.Child("startupProbe"), container.StartupProbe != nil)
	forbid(path.Child("livenessProbe"), container.LivenessProbe != nil)
	forbid(path.Child("readinessProbe"), container.ReadinessProbe != nil)
	forbid(path.Child("lifecycle"), container.Lifecycle != nil)
	for i, mount := range container.VolumeMounts {
		forbid(path.Child("volumeMounts").Index(i).Child("subPath"), mount.SubPath != "")
		forbid(path.Child("volumeMounts").Index(i).Child("subPathExpr"), mount.SubPathExpr != "")
	}
}

// validateEphemeralUpdate lets containers be added at any place in the list.
func validateEphemeralUpdate(next, old []corev1.EphemeralContainer) (errs field.ErrorList) {
	for _, was := range old {
		i := slices.IndexFunc(next, func(c corev1.EphemeralContainer) bool { return c.Name == was.Name })
		if i < 0 || !equality.Semantic.DeepEqual(next[i], was) {
			detail := fmt.Sprintf("the existing ephemeral container %q may not be changed or removed", was.Name)
			errs = append(errs, field.Forbidden(ephemeralPath, detail))
		}
	}
	return errs
}
