// Package snapshot has the shape of Kubernetes' VolumeSnapshot, which is a custom resource there.
package snapshot

import (
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// Group is the API group.
const Group = "snapshot.storage.k8s.io"

// VolumeSnapshot is a copy of a claim's data at one moment.
type VolumeSnapshot struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Spec              VolumeSnapshotSpec   `json:"spec"`
	Status            VolumeSnapshotStatus `json:"status,omitzero"`
}

// VolumeSnapshotSpec says what to copy.
type VolumeSnapshotSpec struct {
	Source                  VolumeSnapshotSource `json:"source"`
	VolumeSnapshotClassName *string              `json:"volumeSnapshotClassName,omitempty"`
}

// VolumeSnapshotSource names a claim of the same namespace.
type VolumeSnapshotSource struct {
	PersistentVolumeClaimName string `json:"persistentVolumeClaimName,omitempty"`
	// VolumeSnapshotContentName names what berth does not have. Such a snapshot is never ready.
	VolumeSnapshotContentName string `json:"volumeSnapshotContentName,omitempty"`
}

// VolumeSnapshotStatus says whether the copy has been made.
type VolumeSnapshotStatus struct {
	// CreationTime is the moment that the copy shows. Once it is set, no other copy is made.
	CreationTime *metav1.Time `json:"creationTime,omitempty"`
	ReadyToUse   *bool        `json:"readyToUse,omitempty"`
	// RestoreSize is the room that a plain copy of the data takes.
	RestoreSize *resource.Quantity   `json:"restoreSize,omitempty"`
	Error       *VolumeSnapshotError `json:"error,omitempty"`
}

// VolumeSnapshotError is why a snapshot is not ready.
type VolumeSnapshotError struct {
	Time    metav1.Time `json:"time,omitzero"`
	Message string      `json:"message,omitempty"`
}

// IsReady reports whether a claim can start as a copy of the snapshot.
func (s *VolumeSnapshot) IsReady() bool { return s.Status.ReadyToUse != nil && *s.Status.ReadyToUse }

// DeepCopyObject implements runtime.Object.
func (s *VolumeSnapshot) DeepCopyObject() runtime.Object {
	c := *s
	c.ObjectMeta = *s.DeepCopy()
	c.Spec.VolumeSnapshotClassName = clone(s.Spec.VolumeSnapshotClassName)
	c.Status.CreationTime = clone(s.Status.CreationTime)
	c.Status.ReadyToUse = clone(s.Status.ReadyToUse)
	c.Status.Error = clone(s.Status.Error)
	if size := s.Status.RestoreSize; size != nil {
		c.Status.RestoreSize = new(size.DeepCopy())
	}
	return &c
}

func clone[T any](value *T) *T {
	if value == nil {
		return nil
	}
	return new(*value)
}
