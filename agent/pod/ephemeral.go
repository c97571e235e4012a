package pod

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"berth/specs"
)

// An ephemeral container runs once, as soon as its pod has a sandbox. It has no say in the pod's readiness or outcome.

func (w *worker) containerNamed(name string) (*container, bool) {
	if i := slices.IndexFunc(w.containers, func(c *container) bool { return c.spec.Name == name }); i >= 0 {
		return w.containers[i], true
	}
	return nil, false
}

// loadEphemeral appends the ephemeral containers that the worker does not know yet. Their specs never change.
func (w *worker) loadEphemeral() {
	for i, spec := range slices.Collect(specs.EphemeralContainers(&w.pod.Spec)) {
		if _, known := w.containerNamed(spec.Name); known {
			continue
		}
		c := resumeContainer(spec.Name, w.pod.Status.EphemeralContainerStatuses)
		c.spec, c.role = spec, ephemeral
		c.target = w.pod.Spec.EphemeralContainers[i].TargetContainerName
		if c.attempt != nil {
			w.ids.Insert(c.attempt.id)
		}
		w.containers = append(w.containers, c)
	}
}

func (w *worker) syncEphemeral(ctx context.Context, c *container) {
	if c.attempt == nil && w.sandbox != nil {
		w.start(ctx, c)
	}
}

// pidTarget returns the ID of the container whose processes another is to see, or "" if it names none.
func (w *worker) pidTarget(c *container) (string, error) {
	if c.target == "" {
		return "", nil
	}
	if target, ok := w.containerNamed(c.target); ok && target.attempt.mayBeAlive() {
		return target.attempt.id, nil
	}
	return "", fmt.Errorf("unable to find target container %s: it is not running", c.target)
}

func (w *worker) ephemeralStatus(c *container) corev1.ContainerStatus {
	status := w.containerStatus(c, false)
	status.Ready, status.Started = false, nil
	return status
}

// unfinishedEphemeral returns the ephemeral containers that a checkpoint keeps. Nothing is left in the runtime of one
// that has exited, so an agent that had lost its store would run it again.
func unfinishedEphemeral(pod *corev1.Pod) []corev1.EphemeralContainer {
	return slices.DeleteFunc(slices.Clone(pod.Spec.EphemeralContainers), func(c corev1.EphemeralContainer) bool {
		return slices.ContainsFunc(pod.Status.EphemeralContainerStatuses, func(status corev1.ContainerStatus) bool {
			return status.Name == c.Name && status.State.Terminated != nil
		})
	})
}
