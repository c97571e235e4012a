package specs

import (
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

const (
	// RollbackDataAnnotation with the value "true" snapshots a pod's claims between two releases, so that
	// a rollback can bring the data back.
	RollbackDataAnnotation = "berth/rollback-data"
	// RestoreDataAnnotation asks for the data that the named revision left, for the template that is set with it.
	// The workload's controller takes it off at once.
	RestoreDataAnnotation = "berth/restore-data"
)

// DataRestore is the request that a workload's pods start on the data that an earlier revision left.
type DataRestore struct {
	From string `json:"from"`
	// Template is the hash of the template for which the request holds.
	Template string `json:"template"`
}

// RollsBackData reports whether a workload has RollbackDataAnnotation, and never runs two releases of one pod at once.
func RollsBackData(obj Object) bool {
	deployment, isDeployment := obj.(*appsv1.Deployment)
	_, isStatefulSet := obj.(*appsv1.StatefulSet)
	recreates := isDeployment && deployment.Spec.Strategy.Type == appsv1.RecreateDeploymentStrategyType
	return obj.GetAnnotations()[RollbackDataAnnotation] == "true" && (recreates || isStatefulSet)
}

func validateRollbackData(obj Object) field.ErrorList {
	path := metadataPath.Child("annotations").Key(RollbackDataAnnotation)
	template, isWorkload := PodTemplateOf(obj)
	switch value, given := obj.GetAnnotations()[RollbackDataAnnotation]; {
	case !isWorkload || value == "false":
	case KindOf(obj) == ReplicaSets && obj.GetAnnotations()[RevisionAnnotation] != "": // copied from its Deployment
	case !given && KindOf(obj).HasRollouts() && template.Annotations[RollbackDataAnnotation] == "true":
		return field.ErrorList{field.Required(path, "it has no effect in the template; move it here")}
	case given && value != "true":
		return field.ErrorList{field.NotSupported(path, value, []string{"true", "false"})}
	case given && !RollsBackData(obj):
		const only = "it is for StatefulSets, and Deployments with the strategy Recreate: " +
			"otherwise pods of two releases write to a claim at once"
		return field.ErrorList{field.Forbidden(path, only)}
	}
	return nil
}

// WrittenClaimsOf lists the claims that one of a pod's containers can write to.
func WrittenClaimsOf(pod *corev1.Pod) []Key {
	written := keySet{namespace: pod.Namespace}
	for _, volume := range pod.Spec.Volumes {
		claim := volume.PersistentVolumeClaim
		if claim == nil || claim.ReadOnly {
			continue
		}
		writes := func(m corev1.VolumeMount) bool { return m.Name == volume.Name && !m.ReadOnly }
		for c := range AllContainersWithEphemeral(&pod.Spec) {
			if slices.ContainsFunc(c.VolumeMounts, writes) {
				written.add(Claims, claim.ClaimName)
			}
		}
	}
	return written.sorted()
}
