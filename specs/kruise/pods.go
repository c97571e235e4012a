package kruise

import (
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
)

// Labels that a CloneSet puts on its pods.
const (
	RevisionLabel = appsv1.ControllerRevisionHashLabelKey  // the revision's name
	HashLabel     = appsv1.DefaultDeploymentUniqueLabelKey // the end of that name
	InstanceLabel = "apps.kruise.io/cloneset-instance-id"
	StateLabel    = "lifecycle.apps.kruise.io/state"
	// DeleteLabel marks a pod for replacement, whatever its value.
	DeleteLabel = "apps.kruise.io/specified-delete"
)

// The values of StateLabel.
const (
	StateNormal   = "Normal"
	StateUpdating = "Updating"
)

const (
	// InPlaceGate is the readiness gate that keeps a pod unready while it is updated in place.
	InPlaceGate corev1.PodConditionType = "InPlaceUpdateReady"
	// InPlaceReason is the reason of the gate's condition during an update, unless an error blocks the update.
	InPlaceReason = "StartInPlaceUpdate"
	// GraceAnnotation is on a pod from the start of an in-place update until its grace period is over. It names the
	// revision that the pod's spec still has.
	GraceAnnotation = "berth/updating-from"
)

// InGrace reports whether a pod is in the grace period of an in-place update.
func InGrace(pod *corev1.Pod) bool { return pod.Annotations[GraceAnnotation] != "" }

// IsUpdating reports whether a pod is being updated in place.
func IsUpdating(pod *corev1.Pod) bool { return pod.Labels[StateLabel] == StateUpdating || InGrace(pod) }
