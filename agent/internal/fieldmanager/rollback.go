package fieldmanager

import (
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"
	"sigs.k8s.io/structured-merge-diff/v6/typed"

	"berth/specs"
)

// RecordRollback is Update for an automatic rollback, and does for server-side apply what
// specs.RecordTemplateAsApplied does for client-side apply: the restored template counts as applied by whoever applied
// a template last. Their next apply then meets no conflict, and removes the fields that it lacks.
func RecordRollback(live, next specs.Object) {
	entries := live.GetManagedFields()
	var applier metav1.ManagedFieldsEntry
	for _, entry := range entries { // the oldest is first
		if entry.Operation == metav1.ManagedFieldsOperationApply && !inTemplate(fieldsOf(entry)).Empty() {
			applier = entry
		}
	}
	if applier.Manager == "" {
		UpdateAsApplied(live, next)
		return
	}
	const rollback = "berth-rollback" // takes the changed fields from their owners
	managerOf(next, rollback).Update(live, next)
	others := slices.DeleteFunc(slices.Clone(next.GetManagedFields()), func(entry metav1.ManagedFieldsEntry) bool {
		return entry.Manager == rollback || hasSameManager(entry, applier)
	})
	restored, err := templateFields(next)
	if err != nil {
		next.SetManagedFields(entries)
		return
	}
	for _, entry := range others {
		restored = restored.Difference(fieldsOf(entry))
	}
	before := fieldsOf(applier)
	raw, _ := before.Difference(inTemplate(before)).Union(restored).ToJSON() // it writes to memory
	applier.FieldsV1 = metav1.NewFieldsV1(string(raw))
	next.SetManagedFields(append([]metav1.ManagedFieldsEntry{applier}, others...))
}

func inTemplate(fields *fieldpath.Set) *fieldpath.Set {
	return fieldpath.NewIncludeMatcherFilter(fieldpath.MakePrefixMatcherOrDie("spec", "template")).Filter(fields)
}

// templateFields returns the fields that an apply of a workload's whole template would own.
func templateFields(workload specs.Object) (*fieldpath.Set, error) {
	types, err := typeConverter()
	if err != nil {
		return nil, err
	}
	value, err := types.ObjectToTyped(workload, typed.AllowDuplicates)
	if err != nil {
		return nil, err
	}
	fields, err := value.ToFieldSet()
	if err != nil {
		return nil, err
	}
	restart := fieldpath.MakePathOrDie("spec", "template", "metadata", "annotations", specs.RestartedAtAnnotation)
	return inTemplate(fields).Difference(fieldpath.NewSet(restart)), nil
}
