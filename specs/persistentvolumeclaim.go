package specs

import (
	"cmp"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metavalidation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"
)

// Claims are PersistentVolumeClaims: folders whose data outlives their pods.
var Claims = define(Kind{
	GroupVersionKind: corev1.SchemeGroupVersion.WithKind("PersistentVolumeClaim"),
	Resource:         "persistentvolumeclaims", ShortName: "pvc",
	Columns: columns("Name,Status,Volume,Capacity,Access Modes,StorageClass,Age", ""),
}, rules[*corev1.PersistentVolumeClaim]{
	setDefaults:    defaultClaim,
	validate:       validateClaim,
	validateUpdate: validateClaimUpdate,
	initStatus:     func(c *corev1.PersistentVolumeClaim) { c.Status.Phase = corev1.ClaimPending },
	inherit:        inheritVolumeName,
	row:            claimRow,
	export:         exportClaim,
})

const (
	// AcceptFolderAnnotation lets a claim that lacks its data take its folder as it is, even missing or empty.
	// Its value is AcceptAlways, or the token in the claim's condition, which counts once.
	AcceptFolderAnnotation = "berth/accept-folder"
	// BackupDataAnnotation with the value "false" leaves a claim's data out of backups.
	BackupDataAnnotation = "berth/backup-data"
	// AcceptAlways is for a cache in a folder that a reboot empties.
	AcceptAlways = "always"
)

// ClaimsFolderAnnotation is on the Node. It names the folder where each claim without a volume has NAMESPACE/NAME.
const ClaimsFolderAnnotation = "berth/claims-folder"

// OwnFolder is the Marks.DataIn of a claim that has no volume.
const OwnFolder = "own"

// IsClaimName reports whether a claim could have a namespace and a name.
func IsClaimName(namespace, name string) bool {
	return len(validation.IsDNS1123Label(namespace))+len(validation.IsDNS1123Subdomain(name)) == 0
}

func defaultClaim(claim *corev1.PersistentVolumeClaim) {
	claim.Spec.VolumeMode = cmp.Or(claim.Spec.VolumeMode, new(corev1.PersistentVolumeFilesystem))
}

func validateClaim(claim *corev1.PersistentVolumeClaim) field.ErrorList {
	var c checks
	c.storage(claim.Spec.AccessModes, specPath.Child("resources", "requests"), claim.Spec.Resources.Requests)
	c.dataSource(claim)
	var strict metavalidation.LabelSelectorValidationOptions
	c.add(metavalidation.ValidateLabelSelector(claim.Spec.Selector, strict, specPath.Child("selector"))...)
	return c.errs
}

// validateClaimUpdate lets a bound claim drop its source, which has done its work. So a claim that was brought back
// from a snapshot takes its usual manifest again. Kubernetes refuses that.
func validateClaimUpdate(next, old *corev1.PersistentVolumeClaim) field.ErrorList {
	if old.Status.Phase != corev1.ClaimBound {
		return nil
	}
	allowed := old.Spec
	allowed.Resources = next.Spec.Resources
	switch source := dataSourceIn(&next.Spec); {
	case source == nil:
		allowed.DataSource, allowed.DataSourceRef = nil, nil
	case !equality.Semantic.DeepEqual(source, dataSourceIn(&old.Spec)):
		const onlyNew = "only a new claim starts as a copy; stop this one's pods, delete it, and apply it again"
		return field.ErrorList{field.Forbidden(specPath.Child("dataSource"), onlyNew)}
	}
	if !equality.Semantic.DeepEqual(allowed, next.Spec) {
		return field.ErrorList{field.Forbidden(specPath, "only the size of a bound claim can change")}
	}
	return nil
}

func claimRow(c *corev1.PersistentVolumeClaim, now time.Time) []string {
	return []string{
		c.Name, phaseCell(c.ObjectMeta, c.Status.Phase), cmp.Or(c.Spec.VolumeName, None),
		c.Status.Capacity.Storage().String(), modesCell(c.Spec.AccessModes),
		cmp.Or(ptr.Deref(c.Spec.StorageClassName, ""), None), Age(c.CreationTimestamp, now),
	}
}

func inheritVolumeName(next, old *corev1.PersistentVolumeClaim) {
	next.Spec.VolumeName = cmp.Or(next.Spec.VolumeName, old.Spec.VolumeName)
}

// ClaimRef is how a volume refers to its claim.
func ClaimRef(claim Key, uid types.UID) *corev1.ObjectReference {
	return &corev1.ObjectReference{
		APIVersion: "v1", Kind: claim.Kind.Kind, Namespace: claim.Namespace, Name: claim.Name, UID: uid,
	}
}

// IsPlainFolder reports whether a claim neither has a volume nor asks for a particular one.
func IsPlainFolder(claim *corev1.PersistentVolumeClaim) bool {
	return claim.Spec.VolumeName == "" && claim.Spec.Selector == nil
}

func exportClaim(claim, _ *corev1.PersistentVolumeClaim) []string {
	// Elsewhere the claim would wait for good: for a snapshot that is not there, or that waits for this claim.
	if claim.Status.Phase == corev1.ClaimBound {
		claim.Spec.DataSource, claim.Spec.DataSourceRef = nil, nil
	}
	class := ptr.Deref(claim.Spec.StorageClassName, "")
	if class == "" || !IsPlainFolder(claim) {
		return nil
	}
	return []string{fmt.Sprintf("its data is not exported, and a cluster needs the storage class %q for it", class)}
}
