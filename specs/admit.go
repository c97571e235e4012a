package specs

import (
	"fmt"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

// DefaultMaxPods is how many pods a node runs unless it is told otherwise.
const DefaultMaxPods = 1000

// Admit turns what a user sent into what is to be stored. It defaults and validates next, and copies the
// status and the server-set metadata from old, the stored object that next replaces. old is nil for a new
// object. next keeps its API version.
func Admit(next, old Object, maxPods int) (errs field.ErrorList, warnings []string) {
	defer KindOf(next).rules.observe(next) // once it has its generation
	dropped := KindOf(next).rules.dropDisabled(next)
	Default(next)
	inherit(next, old)
	errs, warnings = Validate(next)
	errs = slices.Concat(FirstErrors(errs), CheckSize(next, old, maxPods), checkStoredSize(next, old))
	if old == nil {
		return errs, append(warnings, dropped...)
	}
	old = Convert(old, VersionOf(next))
	errs = append(errs, KindOf(next).rules.validateUpdate(next, old)...)
	spec, oldSpec := structField(next, "Spec"), structField(old, "Spec")
	specChanged := spec.IsValid() && !equality.Semantic.DeepEqual(spec.Interface(), oldSpec.Interface())
	annotated := !maps.Equal(next.GetAnnotations(), old.GetAnnotations())
	// Applying the manifest that a workload was rolled back to may change only the record of what was applied.
	rolledBack := ConditionOf(old, RolledBackCondition).Type != ""
	reapplied := rolledBack && (annotated || !maps.Equal(appliedFields(next), appliedFields(old)))
	if old.GetGeneration() > 0 && specChanged || annotated && KindOf(next).annotationsAreSpec || reapplied {
		next.SetGeneration(old.GetGeneration() + 1)
	}
	// Warnings about an unchanged spec have been shown already. The mutable fields of a pod cause none.
	if !specChanged && !optInsDiffer(next, old) || KindOf(next) == Pods {
		warnings = nil
	}
	return errs, append(warnings, dropped...)
}

// appliedFields returns the fields that each manager has applied on the server, as JSON.
func appliedFields(obj Object) map[string]string {
	fields := map[string]string{}
	for _, entry := range obj.GetManagedFields() {
		if isServerSideApply(entry) && entry.FieldsV1 != nil {
			fields[entry.Manager] = entry.FieldsV1.GetRawString()
		}
	}
	return fields
}

func isServerSideApply(entry metav1.ManagedFieldsEntry) bool {
	return entry.Operation == metav1.ManagedFieldsOperationApply && entry.Subresource == ""
}

// MustBeReplaced reports whether a manifest changes what cannot change in an object that runs once, and so describes
// another run.
func MustBeReplaced(current Object, manifest Manifest) bool {
	if !KindOf(current).RunsOnce() {
		return false
	}
	next, err := Merge(current, manifest)
	if err != nil {
		return false
	}
	Default(next)
	return len(KindOf(next).rules.validateUpdate(next, current)) > 0
}

// CheckSize refuses a workload that asks for more pods than the node may run or store. A workload that is already over
// a lowered limit may still be changed and scaled down.
func CheckSize(next, old Object, maxPods int) field.ErrorList {
	desired := PodCountsOf(next).Desired
	switch {
	case !KindOf(next).HasPodTemplate():
		return nil
	case int(desired) <= maxPods:
		return checkPodsSize(next, old)
	case old != nil && desired <= PodCountsOf(old).Desired:
		return nil
	}
	return field.ErrorList{field.Invalid(podCountPath(next), desired,
		fmt.Sprintf("this node runs at most %d pods (the agent's --max-pods)", maxPods))}
}

// podCountPath is the field that an error about a workload's number of pods names.
func podCountPath(workload Object) *field.Path {
	if KindOf(workload).IsScalable() {
		return specPath.Child("replicas")
	}
	return specPath
}

// inherit overwrites the fields that only the agent may set.
func inherit(next, old Object) {
	kind := KindOf(next)
	isNew := old == nil
	if isNew {
		old = kind.New()
		kind.rules.initStatus(old)
	}
	if isNew && kind.HasPodSpec() {
		old.SetGeneration(1)
	}
	if status := structField(next, "Status"); status.IsValid() {
		status.Set(structField(old, "Status"))
	}
	if !isNew {
		kind.rules.inherit(next, old)
	}
	if old.GetDeletionTimestamp() != nil {
		next.SetFinalizers(old.GetFinalizers())
	}
	next.SetUID(old.GetUID())
	next.SetResourceVersion(old.GetResourceVersion())
	next.SetGeneration(old.GetGeneration())
	next.SetCreationTimestamp(old.GetCreationTimestamp())
	next.SetDeletionTimestamp(old.GetDeletionTimestamp())
	next.SetDeletionGracePeriodSeconds(old.GetDeletionGracePeriodSeconds())
	if isNew {
		kind.rules.generate(next)
	}
}

// Equal reports whether two objects are semantically equal.
func Equal(a, b metav1.Object) bool { return equality.Semantic.DeepEqual(a, b) }
