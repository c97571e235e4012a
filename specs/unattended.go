package specs

import (
	"encoding/json"
	"fmt"
	"math"
	"strconv"

	"k8s.io/apimachinery/pkg/util/validation/field"
)

// RollsBack reports whether a workload undoes a release that misses its progress deadline. See AutoRollbackAnnotation.
func RollsBack(obj Object) bool {
	return obj.GetAnnotations()[AutoRollbackAnnotation] == "true" && KindOf(obj).HasRollouts() && !UpdatesOnDelete(obj)
}

// ProgressDeadlineOf returns the seconds for which a workload's rollout may make no progress, if there is a limit.
// They come from its spec, or else from ProgressDeadlineAnnotation, or else from the default for an automatic rollback.
func ProgressDeadlineOf(obj Object) (seconds int32, ok bool) {
	seconds, err := progressDeadline(obj)
	return seconds, err == nil && seconds != math.MaxInt32
}

// progressDeadline is math.MaxInt32 if there is none, as in a Deployment's spec.
func progressDeadline(obj Object) (int32, error) {
	text, annotated := obj.GetAnnotations()[ProgressDeadlineAnnotation]
	switch inSpec := KindOf(obj).rules.strategy(obj).deadline; {
	case inSpec != nil:
		return *inSpec, nil
	case annotated && KindOf(obj).HasRollouts():
		seconds, err := strconv.ParseUint(text, 10, 31)
		return int32(seconds), err
	case RollsBack(obj):
		return defaultProgressDeadline, nil
	}
	return math.MaxInt32, nil
}

// validateProgressDeadline checks a deadline that comes from the annotations.
func validateProgressDeadline(obj Object) field.ErrorList {
	if !KindOf(obj).HasRollouts() || KindOf(obj).rules.strategy(obj).deadline != nil {
		return nil
	}
	path := metadataPath.Child("annotations").Key(ProgressDeadlineAnnotation)
	text, annotated := obj.GetAnnotations()[ProgressDeadlineAnnotation]
	switch seconds, err := progressDeadline(obj); {
	case err != nil || seconds == 0:
		const form = "must be a whole number of seconds from 1 to %d"
		return field.ErrorList{field.Invalid(path, text, fmt.Sprintf(form, math.MaxInt32))}
	case seconds == math.MaxInt32 || seconds > PodCountsOf(obj).MinReadySeconds:
		return nil
	case annotated:
		return field.ErrorList{field.Invalid(path, text, "must be more than minReadySeconds")}
	}
	const tooShort = "the default of %d is not more than minReadySeconds, so every release would be rolled back"
	return field.ErrorList{field.Required(path, fmt.Sprintf(tooShort, defaultProgressDeadline))}
}

// RecordTemplateAsApplied puts a workload's template into its last applied manifest, after a rollback.
// The next apply then removes the fields that its manifest lacks, although the last one lacked them too.
func RecordTemplateAsApplied(workload Object) {
	annotations := workload.GetAnnotations()
	applied := []byte(annotations[LastAppliedAnnotation])
	template, _ := PodTemplateOf(workload)
	template = template.DeepCopy()
	delete(template.Annotations, RestartedAtAnnotation) // no manifest's
	encoded, err := json.Marshal(template)
	if err == nil && json.Valid(applied) {
		applied = editAt(applied, []string{"spec"}, func(spec members) { spec["template"] = encoded })
		annotations[LastAppliedAnnotation] = string(applied) + "\n"
	}
}
