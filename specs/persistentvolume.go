package specs

import (
	"cmp"
	"path"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

// Volumes are PersistentVolumes: folders of the host that are lent to claims.
var Volumes = define(Kind{
	GroupVersionKind: corev1.SchemeGroupVersion.WithKind("PersistentVolume"),
	Resource:         "persistentvolumes", ShortName: "pv", NodeWide: true,
	Columns: columns("Name,Capacity,Access Modes,Reclaim Policy,Status,Claim,StorageClass,Age", "Path"),
}, rules[*corev1.PersistentVolume]{
	setDefaults:    defaultVolume,
	validate:       validateVolume,
	validateUpdate: validateVolumeUpdate,
	initStatus:     func(v *corev1.PersistentVolume) { v.Status.Phase = corev1.VolumeAvailable },
	inherit:        inheritClaimRef,
	row:            volumeRow,
	export:         exportVolume,
})

// StandInAnnotation is "true" on a volume that export has added for a cluster's sake.
// Here no claim takes it unasked, for it would hide the data in the claim's own folder.
const StandInAnnotation = "berth/stand-in"

// FolderOf returns the host's folder that a volume stands for.
func FolderOf(volume *corev1.PersistentVolume) string {
	switch {
	case volume.Spec.Local != nil:
		return path.Clean(volume.Spec.Local.Path)
	case volume.Spec.HostPath != nil:
		return path.Clean(volume.Spec.HostPath.Path)
	}
	return ""
}

func defaultVolume(volume *corev1.PersistentVolume) {
	spec := &volume.Spec
	spec.VolumeMode = cmp.Or(spec.VolumeMode, new(corev1.PersistentVolumeFilesystem))
	spec.PersistentVolumeReclaimPolicy = cmp.Or(spec.PersistentVolumeReclaimPolicy, corev1.PersistentVolumeReclaimRetain)
	if spec.HostPath != nil {
		spec.HostPath.Type = cmp.Or(spec.HostPath.Type, new(corev1.HostPathUnset))
	}
}

func validateVolume(volume *corev1.PersistentVolume) field.ErrorList {
	var c checks
	spec := volume.Spec
	c.storage(spec.AccessModes, specPath.Child("capacity"), spec.Capacity)
	exactlyOne(&c, specPath, spec.PersistentVolumeSource, "hostPath or local")
	if spec.HostPath != nil {
		c.hostPath(specPath.Child("hostPath"), spec.HostPath)
	}
	if spec.Local != nil {
		c.absolutePath(specPath.Child("local", "path"), spec.Local.Path)
	}
	return c.errs
}

func validateVolumeUpdate(next, old *corev1.PersistentVolume) field.ErrorList {
	if !equality.Semantic.DeepEqual(next.Spec.PersistentVolumeSource, old.Spec.PersistentVolumeSource) {
		return field.ErrorList{field.Forbidden(specPath,
			"a volume's folder cannot change; delete the volume, which leaves the folder alone, and create it again")}
	}
	return nil
}

func volumeRow(v *corev1.PersistentVolume, now time.Time) []string {
	claim := None
	if ref := v.Spec.ClaimRef; ref != nil {
		claim = ref.Namespace + "/" + ref.Name
	}
	return []string{
		v.Name, v.Spec.Capacity.Storage().String(), modesCell(v.Spec.AccessModes),
		string(v.Spec.PersistentVolumeReclaimPolicy), phaseCell(v.ObjectMeta, v.Status.Phase), claim,
		cmp.Or(v.Spec.StorageClassName, None), Age(v.CreationTimestamp, now), FolderOf(v),
	}
}

func inheritClaimRef(next, old *corev1.PersistentVolume) {
	if old.Status.Phase == corev1.VolumeBound {
		next.Spec.ClaimRef = old.Spec.ClaimRef
	}
}

func exportVolume(volume, _ *corev1.PersistentVolume) []string {
	if ref := volume.Spec.ClaimRef; ref != nil {
		volume.Spec.ClaimRef = &corev1.ObjectReference{Namespace: ref.Namespace, Name: ref.Name}
	}
	if volume.Spec.Local != nil && volume.Spec.NodeAffinity == nil {
		return []string{"a cluster needs a nodeAffinity on a local volume"}
	}
	return nil
}
