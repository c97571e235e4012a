package rollout

import (
	"maps"
	"slices"
	"strconv"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"berth/specs"
)

// What all workloads with rollouts share, whichever kind keeps their history.

const hashLabel = appsv1.DefaultDeploymentUniqueLabelKey

// isUncopiedAnnotation reports whether an annotation is skipped when annotations are copied between a
// workload and its revisions.
func isUncopiedAnnotation(annotation string) bool {
	return slices.Contains([]string{
		specs.RevisionAnnotation, historyAnnotation, desiredReplicasAnnotation, maxReplicasAnnotation,
		specs.LastAppliedAnnotation, appsv1.DeprecatedRollbackTo, specs.RestoreDataAnnotation,
	}, annotation)
}

func copyAnnotations(to, from map[string]string) {
	for key, value := range from {
		if !isUncopiedAnnotation(key) {
			to[key] = value
		}
	}
}

// Revision returns the revision of a Deployment or of one of its sets, or 0 if it has none.
func Revision(obj metav1.Object) int64 {
	revision, _ := strconv.ParseInt(obj.GetAnnotations()[specs.RevisionAnnotation], 10, 64)
	return revision
}

// withoutHash returns a shallow copy of a template without the label that a Deployment adds.
func withoutHash(template corev1.PodTemplateSpec) corev1.PodTemplateSpec {
	template.Labels = maps.Clone(template.Labels)
	delete(template.Labels, hashLabel)
	return template
}

// SameTemplate reports whether two templates are equal, leaving aside the label with their hash.
func SameTemplate(a, b corev1.PodTemplateSpec) bool {
	return equality.Semantic.DeepEqual(withoutHash(a), withoutHash(b))
}
