// Package kruise has the shape of OpenKruise's CloneSet, so that its manifests run unchanged.
//
// One Go type serves both API versions. They differ mainly in where the fields
// of a rolling update sit, and an object's apiVersion says which place is in use.
package kruise

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
)

// The API group and its versions.
const (
	Group    = "apps.kruise.io"
	V1Alpha1 = "v1alpha1"
	V1Beta1  = "v1beta1"
)

// CloneSet keeps a number of pods, and can hold some of them back from a release.
type CloneSet struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Spec              Spec   `json:"spec"`
	Status            Status `json:"status"` // +optional
}

// Spec is what a CloneSet asks for.
type Spec struct {
	Replicas                *int32                 `json:"replicas,omitempty"`
	Selector                *metav1.LabelSelector  `json:"selector"`
	Template                corev1.PodTemplateSpec `json:"template"`
	ScaleStrategy           ScaleStrategy          `json:"scaleStrategy"`  // +optional
	UpdateStrategy          UpdateStrategy         `json:"updateStrategy"` // +optional
	RevisionHistoryLimit    *int32                 `json:"revisionHistoryLimit,omitempty"`
	MinReadySeconds         int32                  `json:"minReadySeconds,omitempty"`
	ProgressDeadlineSeconds *int32                 `json:"progressDeadlineSeconds,omitempty"`

	// These are decoded only so that validation can refuse them.
	VolumeClaimTemplates []corev1.PersistentVolumeClaim `json:"volumeClaimTemplates,omitempty"`
	Lifecycle            Lifecycle                      `json:"lifecycle,omitzero"`
}

// ScaleStrategy says how pods are added and which are taken away.
type ScaleStrategy struct {
	PodsToDelete []string `json:"podsToDelete,omitempty"`
	// MaxUnavailable holds up the creation of pods while so many are unavailable.
	MaxUnavailable *intstr.IntOrString `json:"maxUnavailable,omitempty"`

	// These have no effect without claims and hooks.
	DisablePVCReuse        bool `json:"disablePVCReuse,omitempty"`        // v1alpha1
	EnablePVCReuse         bool `json:"enablePVCReuse,omitempty"`         // v1beta1
	ExcludePreparingDelete bool `json:"excludePreparingDelete,omitempty"` // v1beta1
}

// Policy is how a pod gets from one revision to another.
type Policy string

// The policies.
const (
	ReCreate          Policy = "ReCreate"
	InPlaceIfPossible Policy = "InPlaceIfPossible"
	InPlaceOnly       Policy = "InPlaceOnly"
)

// The types of update strategy in v1beta1.
const (
	RollingUpdateType = "RollingUpdate"
	OnDeleteType      = "OnDelete"
)

// UpdateStrategy says how pods follow a new template.
type UpdateStrategy struct {
	// Type is a Policy in v1alpha1.
	Type          string           `json:"type,omitempty"`
	Pace          `json:",inline"` // v1alpha1
	RollingUpdate *RollingUpdate   `json:"rollingUpdate,omitempty"` // v1beta1
}

// RollingUpdate is the pod update policy and the rolling update parameters together.
type RollingUpdate struct {
	PodUpdatePolicy Policy `json:"podUpdatePolicy,omitempty"`
	Pace            `json:",inline"`
}

// Pace is the parameters of a rolling update.
type Pace struct {
	// Partition is the number of pods to leave on older revisions.
	Partition             *intstr.IntOrString `json:"partition,omitempty"`
	MaxUnavailable        *intstr.IntOrString `json:"maxUnavailable,omitempty"`
	MaxSurge              *intstr.IntOrString `json:"maxSurge,omitempty"`
	Paused                bool                `json:"paused,omitempty"`
	InPlaceUpdateStrategy InPlaceStrategy     `json:"inPlaceUpdateStrategy,omitzero"`

	// These are decoded only so that validation can refuse them.
	PriorityStrategy Priorities    `json:"priorityStrategy,omitzero"`
	ScatterStrategy  []ScatterTerm `json:"scatterStrategy,omitempty"`
}

// InPlaceStrategy tunes in-place updates.
type InPlaceStrategy struct {
	// GracePeriodSeconds is how long a pod is unready before its containers are touched.
	GracePeriodSeconds int32 `json:"gracePeriodSeconds,omitempty"`

	// These spread pulls over nodes, and have no effect on one.
	ImagePreDownloadParallelism         intstr.IntOrString `json:"imagePreDownloadParallelism,omitzero"`
	ImagePreDownloadTimeoutSeconds      int32              `json:"imagePreDownloadTimeoutSeconds,omitempty"`
	ImagePreDownloadMinUpdatedReadyPods intstr.IntOrString `json:"imagePreDownloadMinUpdatedReadyPods,omitzero"`
}

// Lifecycle holds pods up until another controller has edited them.
type Lifecycle struct {
	PreNormal     Hook `json:"preNormal,omitzero"`
	PreDelete     Hook `json:"preDelete,omitzero"`
	InPlaceUpdate Hook `json:"inPlaceUpdate,omitzero"`
}

// Hook is the edit that a pod waits for.
type Hook struct {
	LabelsHandler     map[string]string `json:"labelsHandler,omitempty"`
	FinalizersHandler []string          `json:"finalizersHandler,omitempty"`
	MarkPodNotReady   bool              `json:"markPodNotReady,omitempty"`
}

// Priorities orders an update by pods' labels.
type Priorities struct {
	OrderPriority []struct {
		OrderedKey string `json:"orderedKey"`
	} `json:"orderPriority,omitempty"`
	WeightPriority []struct {
		Weight        int32                `json:"weight"`
		MatchSelector metav1.LabelSelector `json:"matchSelector"`
	} `json:"weightPriority,omitempty"`
}

// ScatterTerm spreads the pods with one label over an update.
type ScatterTerm struct {
	Key   string `json:"key"`
	Value string `json:"value"`
}

// Status is a CloneSet's observed state.
type Status struct {
	ObservedGeneration       int64       `json:"observedGeneration,omitempty"`
	Replicas                 int32       `json:"replicas"`
	ReadyReplicas            int32       `json:"readyReplicas"`
	AvailableReplicas        int32       `json:"availableReplicas"`
	UpdatedReplicas          int32       `json:"updatedReplicas"`
	UpdatedReadyReplicas     int32       `json:"updatedReadyReplicas"`
	UpdatedAvailableReplicas int32       `json:"updatedAvailableReplicas,omitempty"`
	ExpectedUpdatedReplicas  int32       `json:"expectedUpdatedReplicas,omitempty"`
	UpdateRevision           string      `json:"updateRevision,omitempty"`
	CurrentRevision          string      `json:"currentRevision,omitempty"`
	CollisionCount           *int32      `json:"collisionCount,omitempty"`
	Conditions               []Condition `json:"conditions,omitempty"`
	LabelSelector            string      `json:"labelSelector,omitempty"`
}

// The types of condition.
const (
	FailedScale  = "FailedScale"
	FailedUpdate = "FailedUpdate"
	Progressing  = "Progressing"
)

// Condition is one of a CloneSet's status conditions.
type Condition struct {
	Type               string                 `json:"type"`
	Status             corev1.ConditionStatus `json:"status"`
	LastUpdateTime     metav1.Time            `json:"lastUpdateTime,omitzero"`
	LastTransitionTime metav1.Time            `json:"lastTransitionTime,omitzero"`
	Reason             string                 `json:"reason,omitempty"`
	Message            string                 `json:"message,omitempty"`
}

// Condition returns the condition of a type, which is empty if there is none.
func (s Status) Condition(kind string) Condition {
	for _, c := range s.Conditions {
		if c.Type == kind {
			return c
		}
	}
	return Condition{}
}
