package specs

import (
	"encoding/json"
	"fmt"
	"math"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
)

// Annotations that a Deployment sets to "true".
const (
	// AutoRollbackAnnotation has it go back to the last revision that completed when its progress deadline passes.
	AutoRollbackAnnotation = "berth/auto-rollback"
	// PullFirstAnnotation keeps its old pods until the new images are on disk.
	PullFirstAnnotation = "berth/pull-first"
)

// unattendedWarnings says where those annotations will not do what they promise.
func unattendedWarnings(obj Object) (warnings []string) {
	d, isDeployment := obj.(*appsv1.Deployment)
	w, isWorkload := WorkloadOf(obj)
	for _, name := range []string{AutoRollbackAnnotation, PullFirstAnnotation} {
		switch value, given := obj.GetAnnotations()[name]; {
		case !given && isWorkload && w.Template.Annotations[name] != "":
			warnings = append(warnings, "the annotation "+name+" has no effect in the template; move it to the Deployment's own metadata")
		case !given || value == "false":
		case value != "true":
			warnings = append(warnings, fmt.Sprintf(`the annotation %s has no effect: it is %q, not "true"`, name, value))
		case !isDeployment:
			warnings = append(warnings, "the annotation "+name+" has no effect: it is for Deployments")
		}
	}
	if !isDeployment || d.Annotations[AutoRollbackAnnotation] != "true" {
		return warnings
	}
	if *d.Spec.ProgressDeadlineSeconds == math.MaxInt32 {
		warnings = append(warnings, "the annotation "+AutoRollbackAnnotation+" has no effect without a progress deadline")
	}
	if CountsAtOnce(d) {
		warnings = append(warnings, "with neither a readiness probe nor minReadySeconds, a release that crashes counts as completed, and "+
			AutoRollbackAnnotation+" will not undo it")
	}
	return warnings
}

// CountsAtOnce reports whether an object has pods that count as available as soon as they run.
func CountsAtOnce(obj Object) bool {
	spec, _, runs := PodSpecOf(obj)
	w, _ := WorkloadOf(obj)
	return runs && w.MinReadySeconds == 0 && !slices.ContainsFunc(spec.Containers, func(c corev1.Container) bool { return c.ReadinessProbe != nil })
}

// optsDiffer reports whether two objects differ in the annotations that opt in to what Kubernetes lacks.
func optsDiffer(a, b Object) bool {
	return slices.ContainsFunc([]string{RollOnConfigAnnotation, AutoRollbackAnnotation, PullFirstAnnotation}, func(name string) bool {
		return a.GetAnnotations()[name] != b.GetAnnotations()[name]
	})
}

// CountTemplateAsApplied puts a Deployment's template into its last applied manifest, after a rollback.
// The next apply then removes the fields that its manifest lacks, although the last one lacked them too.
func CountTemplateAsApplied(d *appsv1.Deployment) {
	applied := d.Annotations[LastAppliedAnnotation]
	template := d.Spec.Template.DeepCopy()
	delete(template.Annotations, RestartedAtAnnotation) // no manifest's
	encoded, err := json.Marshal(template)
	if err == nil && json.Valid([]byte(applied)) {
		d.Annotations[LastAppliedAnnotation] = string(editAt([]byte(applied), []string{"spec"}, func(spec members) { spec["template"] = encoded })) + "\n"
	}
}
