package specs

import (
	"cmp"
	"encoding/json"
	"path"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metavalidation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

// StandInAnnotation is "true" on a volume that export has added for a cluster's sake.
// Here no claim takes it unasked, for it would hide the data in the claim's own folder.
const StandInAnnotation = "berth/stand-in"

// AcceptFolderAnnotation lets a claim that has had data take its folder as it is, even missing or empty.
// The agent removes it after AcceptOnce. AcceptAlways is for a cache in a folder that a reboot empties.
const (
	AcceptFolderAnnotation = "berth/accept-folder"
	AcceptOnce             = "once"
	AcceptAlways           = "always"
)

// ClaimsFolderAnnotation, on the Node, is the folder in which each claim without a volume has NAMESPACE/NAME.
const ClaimsFolderAnnotation = "berth/claims-folder"

// OwnFolder is the Marks.DataIn of a claim that has no volume.
const OwnFolder = "own"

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

// IsClaimName reports whether a claim could have a namespace and a name.
func IsClaimName(namespace, name string) bool {
	return len(validation.IsDNS1123Label(namespace))+len(validation.IsDNS1123Subdomain(name)) == 0
}

func defaultClaim(claim *corev1.PersistentVolumeClaim) {
	claim.Spec.VolumeMode = cmp.Or(claim.Spec.VolumeMode, new(corev1.PersistentVolumeFilesystem))
}

func defaultVolume(volume *corev1.PersistentVolume) {
	spec := &volume.Spec
	spec.VolumeMode = cmp.Or(spec.VolumeMode, new(corev1.PersistentVolumeFilesystem))
	spec.PersistentVolumeReclaimPolicy = cmp.Or(spec.PersistentVolumeReclaimPolicy, corev1.PersistentVolumeReclaimRetain)
	if spec.HostPath != nil {
		spec.HostPath.Type = cmp.Or(spec.HostPath.Type, new(corev1.HostPathUnset))
	}
}

// withoutBinding frees the manifest of a claim or a volume from what a cluster had bound it to.
func withoutBinding(manifest json.RawMessage, obj Object) json.RawMessage {
	if _, bound := obj.GetAnnotations()["pv.kubernetes.io/bound-by-controller"]; !bound {
		return manifest
	}
	manifest = editAt(manifest, []string{"metadata"}, func(metadata members) { delete(metadata, "finalizers") })
	return editAt(manifest, []string{"spec"}, func(spec members) {
		delete(spec, "volumeName")
		delete(spec, "claimRef")
	})
}

func (c *checks) storage(modes []corev1.PersistentVolumeAccessMode, sizePath *field.Path, size corev1.ResourceList) {
	if len(modes) == 0 {
		c.add(field.Required(specPath.Child("accessModes"), "give one, such as ReadWriteOnce"))
	}
	for i, mode := range modes {
		oneOf(c, specPath.Child("accessModes").Index(i), mode, corev1.ReadWriteOnce, corev1.ReadOnlyMany, corev1.ReadWriteMany, corev1.ReadWriteOncePod)
	}
	if size.Storage().Sign() <= 0 {
		c.add(field.Required(sizePath.Key("storage"), "give a size above 0, such as 1Gi"))
	}
}

func validateClaim(claim *corev1.PersistentVolumeClaim) field.ErrorList {
	var c checks
	c.storage(claim.Spec.AccessModes, specPath.Child("resources", "requests"), claim.Spec.Resources.Requests)
	c.add(metavalidation.ValidateLabelSelector(claim.Spec.Selector, metavalidation.LabelSelectorValidationOptions{}, specPath.Child("selector"))...)
	if value, given := claim.Annotations[AcceptFolderAnnotation]; given {
		oneOf(&c, field.NewPath("metadata", "annotations").Key(AcceptFolderAnnotation), value, AcceptOnce, AcceptAlways)
	}
	return c.errs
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

// keepBinding carries the agent's choice over to a claim or a volume that does not repeat it.
func keepBinding(next, old Object) {
	switch next := next.(type) {
	case *corev1.PersistentVolumeClaim:
		next.Spec.VolumeName = cmp.Or(next.Spec.VolumeName, old.(*corev1.PersistentVolumeClaim).Spec.VolumeName)
	case *corev1.PersistentVolume:
		if old := old.(*corev1.PersistentVolume); old.Status.Phase == corev1.VolumeBound {
			next.Spec.ClaimRef = old.Spec.ClaimRef
		}
	}
}

func validateClaimUpdate(next, old *corev1.PersistentVolumeClaim) field.ErrorList {
	allowed := old.Spec
	allowed.Resources = next.Spec.Resources
	if old.Status.Phase == corev1.ClaimBound && !equality.Semantic.DeepEqual(allowed, next.Spec) {
		return field.ErrorList{field.Forbidden(specPath, "only the size of a bound claim can change")}
	}
	return nil
}

func validateVolumeUpdate(next, old *corev1.PersistentVolume) field.ErrorList {
	if !equality.Semantic.DeepEqual(next.Spec.PersistentVolumeSource, old.Spec.PersistentVolumeSource) {
		return field.ErrorList{field.Forbidden(specPath, "a volume's folder cannot change; delete the volume, which leaves the folder alone, and create it again")}
	}
	return nil
}

func defaultNamespace(namespace *corev1.Namespace) {
	if namespace.Labels == nil {
		namespace.Labels = map[string]string{}
	}
	namespace.Labels[corev1.LabelMetadataName] = namespace.Name
}

func validateNamespace(namespace *corev1.Namespace) field.ErrorList {
	var c checks
	c.nameIsLabel(namespace.Name)
	return c.errs
}
