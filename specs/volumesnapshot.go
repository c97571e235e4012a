package specs

import (
	"cmp"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"

	"berth/specs/snapshot"
)

// VolumeSnapshots are copies of claims' data.
var VolumeSnapshots = define(Kind{
	GroupVersionKind: schema.GroupVersionKind{Group: snapshot.Group, Version: "v1", Kind: snapshotKind},
	Resource:         "volumesnapshots", ShortName: "vs",
	Columns:       columns("Name,ReadyToUse,SourcePVC,RestoreSize,Reason,Age", "Revision"),
	olderVersions: []string{"v1beta1"},
	sharesGroup:   true,
	retiredLoss:   "no snapshot will be taken",
}, rules[*snapshot.VolumeSnapshot]{
	validate:       validateSnapshot,
	validateUpdate: validateSnapshotUpdate,
	initStatus:     func(s *snapshot.VolumeSnapshot) { s.Status.ReadyToUse = new(false) },
	convert:        relabelVersion[*snapshot.VolumeSnapshot],
	row:            snapshotRow,
	export:         exportSnapshot,
})

const snapshotKind = "VolumeSnapshot"

// These are on the snapshots that the agent makes by itself.
const (
	// SnapshotReasonLabel says why: ClaimDeleted, BeforeRollout or Displaced.
	SnapshotReasonLabel = "berth/snapshot-reason"
	// SnapshotRevisionAnnotation names the ReplicaSet or ControllerRevision whose pods last had the data.
	SnapshotRevisionAnnotation = "berth/revision"
	// SnapshotOutdatedAnnotation with the value "true" says that no rollback will use a snapshot from a rollout.
	SnapshotOutdatedAnnotation = "berth/outdated"
)

// The values of SnapshotReasonLabel.
const (
	ClaimDeleted  = "ClaimDeleted"
	BeforeRollout = "BeforeRollout"
	Displaced     = "Displaced" // by a rollback or a restore
)

func validateSnapshot(s *snapshot.VolumeSnapshot) field.ErrorList {
	var c checks
	path := specPath.Child("source", "persistentVolumeClaimName")
	switch name, content := s.Spec.Source.PersistentVolumeClaimName, s.Spec.Source.VolumeSnapshotContentName; {
	case name == "" && content == "":
		c.add(field.Required(path, "name the claim to copy"))
	case name != "" && content != "":
		c.add(field.Forbidden(path, "a snapshot has one source, and this has a volumeSnapshotContentName too"))
	case name != "":
		c.matches(path, name, validation.IsDNS1123Subdomain)
	}
	return c.errs
}

func validateSnapshotUpdate(next, old *snapshot.VolumeSnapshot) field.ErrorList {
	if next.Spec.Source != old.Spec.Source {
		return field.ErrorList{field.Forbidden(specPath.Child("source"), "a snapshot's source cannot change")}
	}
	return nil
}

func snapshotRow(s *snapshot.VolumeSnapshot, now time.Time) []string {
	size := None
	if s.Status.RestoreSize != nil {
		size = s.Status.RestoreSize.String()
	}
	revision := cmp.Or(s.Annotations[SnapshotRevisionAnnotation], None)
	if s.Annotations[SnapshotOutdatedAnnotation] == "true" {
		revision += " (outdated)"
	}
	return []string{
		s.Name, strconv.FormatBool(s.IsReady()), s.Spec.Source.PersistentVolumeClaimName, size,
		cmp.Or(s.Labels[SnapshotReasonLabel], None), Age(s.CreationTimestamp, now), revision,
	}
}

// IsRollbackSnapshot reports whether an object is a snapshot that a rollback to a revision would put back.
func IsRollbackSnapshot(obj Object, revision string) bool {
	annotations := obj.GetAnnotations()
	return obj.GetLabels()[SnapshotReasonLabel] == BeforeRollout && obj.GetDeletionTimestamp() == nil &&
		annotations[SnapshotRevisionAnnotation] == revision && annotations[SnapshotOutdatedAnnotation] != "true"
}

func exportSnapshot(_, _ *snapshot.VolumeSnapshot) []string {
	return []string{"its data is not exported, so it would be taken anew, for which a cluster needs a CSI snapshotter"}
}

// DataSourceOf returns the snapshot or claim of which a claim starts as a copy, if it has one.
func DataSourceOf(claim *corev1.PersistentVolumeClaim) (Key, bool) {
	source := dataSourceIn(&claim.Spec)
	switch {
	case source == nil:
		return Key{}, false
	case source.Kind == snapshotKind:
		return VolumeSnapshots.Key(claim.Namespace, source.Name), true
	}
	return Claims.Key(claim.Namespace, source.Name), true
}

func dataSourceIn(spec *corev1.PersistentVolumeClaimSpec) *corev1.TypedLocalObjectReference {
	if ref := spec.DataSourceRef; ref != nil {
		return &corev1.TypedLocalObjectReference{APIGroup: ref.APIGroup, Kind: ref.Kind, Name: ref.Name}
	}
	return spec.DataSource
}

// dataSource checks what a claim is to start as a copy of.
func (c *checks) dataSource(claim *corev1.PersistentVolumeClaim) {
	source := dataSourceIn(&claim.Spec)
	if source == nil {
		return
	}
	path := specPath.Child("dataSource")
	if ref := claim.Spec.DataSourceRef; ref != nil {
		path = specPath.Child("dataSourceRef")
		if other := claim.Spec.DataSource; other != nil && (other.Kind != ref.Kind || other.Name != ref.Name) {
			c.add(field.Invalid(path, ref.Name, "must match dataSource"))
		}
	}
	c.matches(path.Child("name"), source.Name, validation.IsDNS1123Subdomain)
	group := ptr.Deref(source.APIGroup, "")
	isClaim := source.Kind == "PersistentVolumeClaim" && group == ""
	switch {
	case !isClaim && (source.Kind != snapshotKind || group != snapshot.Group):
		const kinds = "must be a PersistentVolumeClaim, or a VolumeSnapshot with the apiGroup " + snapshot.Group
		c.add(field.Invalid(path.Child("kind"), source.Kind, kinds))
	case isClaim && source.Name == claim.Name:
		c.add(field.Invalid(path.Child("name"), source.Name, "a claim cannot be a copy of itself"))
	case !IsPlainFolder(claim):
		c.add(field.Forbidden(path, "a copy gets a folder of its own, so it takes no volumeName and no selector"))
	}
}
