package pod

import (
	"context"
	"errors"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"berth/specs"
)

// ErrSandboxLost is wrapped by a Runtime that cannot run any more containers in a pod's present sandbox.
var ErrSandboxLost = errors.New("it has ended, so the pod needs a new sandbox")

// Pause describes a pod's pause container. A Runtime starts one with the pod's first container, if the pod shares its
// PID namespace or its runtime class needs one. It has no checkpoint, and is removed like any other container.
type Pause struct {
	ID string
	// Sandbox is the ID of the pod's sandbox. A pause container of another is replaced.
	Sandbox  string
	SharePID bool
	// Resources are those of the whole pod.
	Resources corev1.ResourceRequirements
}

func pauseID(pod types.UID) string { return string(pod) + ".pause" }

// IsPause reports whether a container is a pod's pause container.
func (c Container) IsPause() bool { return c.ID == pauseID(podOfID(c.ID)) }

func (w *worker) pause() Pause {
	return Pause{
		ID:        pauseID(w.uid),
		Sandbox:   w.sandbox.ID,
		SharePID:  ptr.Deref(w.pod.Spec.ShareProcessNamespace, false),
		Resources: specs.PodResources(&w.pod.Spec),
	}
}

func (w *worker) removePause(ctx context.Context) error {
	if !ptr.Deref(w.pod.Spec.ShareProcessNamespace, false) && w.pod.Spec.RuntimeClassName == nil {
		return nil
	}
	return w.remove(ctx, pauseID(w.uid))
}

// dropSandbox makes the pod start over in a new sandbox, as after a reboot, once its containers have ended.
func (w *worker) dropSandbox() error {
	if !w.allExited() {
		return nil
	}
	w.leaveNetwork()
	w.sandbox = nil
	return w.sandboxes.Remove(w.uid)
}
