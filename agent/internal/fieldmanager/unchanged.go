package fieldmanager

import (
	"bytes"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"

	"berth/specs"
)

// KeepTimes gives next the managedFields of old if nothing but their times would change, so that an apply which changes
// nothing is no write. The library takes a value in another spelling, as 0.5 for 500m, for a change.
func KeepTimes(next, old specs.Object) {
	entries, stored := next.GetManagedFields(), old.GetManagedFields()
	isNew := func(entry metav1.ManagedFieldsEntry) bool {
		return !slices.ContainsFunc(stored, func(other metav1.ManagedFieldsEntry) bool { return isSame(entry, other) })
	}
	if len(entries) == 0 || len(entries) != len(stored) || slices.ContainsFunc(entries, isNew) {
		return
	}
	next.SetManagedFields(slices.Clone(stored))
	if !specs.Equal(next, old) {
		next.SetManagedFields(entries)
	}
}

// isSame compares two entries without their times.
func isSame(a, b metav1.ManagedFieldsEntry) bool {
	// The bytes may differ, since JSON that has been through the store has some characters escaped.
	return hasSameManager(a, b) && a.APIVersion == b.APIVersion && fieldsOf(a).Equals(fieldsOf(b))
}

func hasSameManager(a, b metav1.ManagedFieldsEntry) bool {
	return a.Manager == b.Manager && a.Operation == b.Operation && a.Subresource == b.Subresource
}

// fieldsOf returns the fields that an entry owns.
func fieldsOf(entry metav1.ManagedFieldsEntry) *fieldpath.Set {
	var set fieldpath.Set
	if entry.FieldsV1 != nil {
		_ = set.FromJSON(bytes.NewReader(entry.FieldsV1.GetRawBytes())) // the library has written it
	}
	return &set
}
