package specs

import (
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// Annotations that a workload sets to "true" to opt in to a feature. See Kind.Supports.
const (
	// AutoRollbackAnnotation rolls back to the last completed revision when the progress deadline passes.
	AutoRollbackAnnotation = "berth/auto-rollback"
	// PullFirstAnnotation keeps the old pods until the new images are on disk.
	PullFirstAnnotation = "berth/pull-first"
)

// ProgressDeadlineAnnotation gives a progress deadline, in seconds, to a workload whose spec has none.
const ProgressDeadlineAnnotation = "berth/progress-deadline-seconds"

// defaultProgressDeadline is a Deployment's, and that of any workload with AutoRollbackAnnotation.
const defaultProgressDeadline int32 = 600

// optIns are the annotations that opt in to what Kubernetes lacks.
var optIns = []string{RollOnConfigAnnotation, AutoRollbackAnnotation, PullFirstAnnotation, ProgressDeadlineAnnotation}

// optInsDiffer reports whether two objects differ in any of those.
func optInsDiffer(a, b Object) bool {
	return slices.ContainsFunc(optIns, func(name string) bool {
		return a.GetAnnotations()[name] != b.GetAnnotations()[name]
	})
}

const (
	// RollOnConfigAnnotation with the value "true" rolls a workload out when a ConfigMap or Secret that
	// its template uses changes.
	RollOnConfigAnnotation = "berth/roll-on-config-change"
	// ConfigHashAnnotation is the template annotation that the agent changes to start such a rollout.
	ConfigHashAnnotation = "berth/config-hash"
)

// Annotations that Kubernetes' tools read and write.
const (
	RestartedAtAnnotation = "kubectl.kubernetes.io/restartedAt"
	RevisionAnnotation    = "deployment.kubernetes.io/revision"
	LastAppliedAnnotation = corev1.LastAppliedConfigAnnotation
)

// RollsOnConfig reports whether a workload, or its template, asks for RollOnConfigAnnotation.
func RollsOnConfig(obj Object) bool {
	template, ok := PodTemplateOf(obj)
	return obj.GetAnnotations()[RollOnConfigAnnotation] == "true" ||
		ok && template.Annotations[RollOnConfigAnnotation] == "true"
}

// optInWarnings warns of opt-in annotations that will have no effect, or less than they promise.
func optInWarnings(obj Object) (warnings []string) {
	kind := KindOf(obj)
	template, isWorkload := PodTemplateOf(obj)
	for _, name := range []string{AutoRollbackAnnotation, PullFirstAnnotation, ProgressDeadlineAnnotation} {
		isSwitch := name != ProgressDeadlineAnnotation
		switch value, given := obj.GetAnnotations()[name]; {
		case !given && isWorkload && template.Annotations[name] != "":
			remedy := "it is for " + kindsThatSupport(name)
			if kind.Supports(name) {
				remedy = "move it to the " + kind.Kind + "'s own metadata"
			}
			warnings = append(warnings, "the annotation "+name+" has no effect in the template; "+remedy)
		case !given || isSwitch && value == "false":
		case isSwitch && value != "true":
			warnings = append(warnings, notTrueWarning(name, value))
		case !kind.Supports(name):
			warnings = append(warnings, "the annotation "+name+" has no effect: it is for "+kindsThatSupport(name))
		case !isSwitch && kind.rules.strategy(obj).deadline != nil:
			warnings = append(warnings, "the annotation "+name+" has no effect: spec.progressDeadlineSeconds applies")
		case name != PullFirstAnnotation && UpdatesOnDelete(obj):
			warnings = append(warnings, "the annotation "+name+" has no effect with the update strategy OnDelete")
		}
	}
	if !RollsBack(obj) {
		return warnings
	}
	if _, hasDeadline := ProgressDeadlineOf(obj); !hasDeadline {
		warnings = append(warnings,
			"the annotation "+AutoRollbackAnnotation+" has no effect without a progress deadline")
	}
	if LacksReadinessCheck(obj) {
		warnings = append(warnings, "with neither a readiness probe nor minReadySeconds, a release that crashes "+
			"counts as completed, and "+AutoRollbackAnnotation+" will not undo it")
	}
	return warnings
}

func rollOnConfigWarnings(obj Object) []string {
	const name = RollOnConfigAnnotation
	switch value, given := obj.GetAnnotations()[name]; {
	case given && value != "true" && value != "false":
		return []string{notTrueWarning(name, value)}
	case RollsOnConfig(obj) && !KindOf(obj).Supports(name):
		return []string{"the annotation " + name + " has no effect: only " + kindsThatSupport(name) + " roll out"}
	}
	return nil
}

// userAnnotations are those of berth's annotations that a user sets.
var userAnnotations = append(slices.Clone(optIns),
	RollbackDataAnnotation, BackupDataAnnotation, AcceptFolderAnnotation, ClosedAnnotation)

// misspeltAnnotationWarnings warns of near misses, such as berth/rollback-date and berth.io/rollback-data.
func misspeltAnnotationWarnings(obj Object) (warnings []string) {
	var names []string
	for _, known := range userAnnotations {
		names = append(names, path.Base(known))
	}
	for _, key := range slices.Sorted(maps.Keys(obj.GetAnnotations())) {
		if !strings.HasPrefix(key, "berth") || slices.Contains(userAnnotations, key) {
			continue
		}
		if meant := closest(path.Base(key), names); meant != "" {
			warnings = append(warnings, "the annotation "+key+" has no effect; did you mean berth/"+meant+"?")
		}
	}
	return warnings
}

// dataAnnotationWarnings warns of a claim's annotation on a workload, and the reverse.
func dataAnnotationWarnings(obj Object) (warnings []string) {
	annotations, kind := obj.GetAnnotations(), KindOf(obj)
	if annotations[RollbackDataAnnotation] == "true" && !kind.HasPodTemplate() {
		warnings = append(warnings, "the annotation "+RollbackDataAnnotation+
			" has no effect: it is for the Deployment or StatefulSet that writes to a claim")
	}
	switch value, given := annotations[BackupDataAnnotation]; {
	case !given || value == "true":
	case kind.Kind != "PersistentVolumeClaim":
		warnings = append(warnings, "the annotation "+BackupDataAnnotation+" has no effect: it is for claims")
	case value != "false":
		const format = `the annotation %s has no effect: it is %q, not "false"`
		warnings = append(warnings, fmt.Sprintf(format, BackupDataAnnotation, value))
	}
	return warnings
}

func notTrueWarning(annotation, value string) string {
	return fmt.Sprintf(`the annotation %s has no effect: it is %q, not "true"`, annotation, value)
}

// kindsThatSupport names the kinds on which an annotation has an effect, as in "Deployments and CloneSets".
func kindsThatSupport(annotation string) string {
	var names []string
	for _, kind := range KindsWith(func(k *Kind) bool { return k.Supports(annotation) }) {
		names = append(names, kind.Kind+"s")
	}
	last := len(names) - 1
	if last == 0 {
		return names[0]
	}
	return strings.Join(names[:last], ", ") + " and " + names[last]
}

// LacksReadinessCheck reports whether an object's pods have neither a readiness probe nor minReadySeconds, and so count
// as available as soon as they run.
func LacksReadinessCheck(obj Object) bool {
	spec, _, runs := PodSpecOf(obj)
	hasProbe := func(c corev1.Container) bool { return c.ReadinessProbe != nil }
	return runs && PodCountsOf(obj).MinReadySeconds == 0 && !slices.ContainsFunc(spec.Containers, hasProbe)
}
