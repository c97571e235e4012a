package specs

import (
	"cmp"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"
)

// ReplicaSets keep a number of pods. They are also the revisions of Deployments.
var ReplicaSets = define(Kind{
	GroupVersionKind: appsv1.SchemeGroupVersion.WithKind("ReplicaSet"),
	Resource:         "replicasets",
	ShortName:        "rs",
	InAll:            true,
	Columns:          columns("Name,Desired,Current,Ready,Age", workloadColumns),
}, rules[*appsv1.ReplicaSet]{
	setDefaults:    defaultReplicaSet,
	validate:       validateReplicaSet,
	validateUpdate: validateReplicaSetUpdate,
	row:            replicaSetRow,
	metrics:        replicaSetMetrics,
	template:       func(s *appsv1.ReplicaSet) *corev1.PodTemplateSpec { return &s.Spec.Template },
	selector:       func(s *appsv1.ReplicaSet) *metav1.LabelSelector { return s.Spec.Selector },
	replicas:       func(s *appsv1.ReplicaSet) *int32 { return s.Spec.Replicas },
	pods:           replicaSetPods,
})

func defaultReplicaSet(s *appsv1.ReplicaSet) {
	s.Spec.Replicas = cmp.Or(s.Spec.Replicas, new(int32(1)))
	defaultPodSpec(&s.Spec.Template.Spec)
}

func validateReplicaSet(s *appsv1.ReplicaSet) field.ErrorList {
	var c checks
	c.replicated(*s.Spec.Replicas, s.Spec.MinReadySeconds, s.Spec.Selector, &s.Spec.Template)
	return c.errs
}

func validateReplicaSetUpdate(next, old *appsv1.ReplicaSet) field.ErrorList {
	return validation.ValidateImmutableField(next.Spec.Selector, old.Spec.Selector, specPath.Child("selector"))
}

func replicaSetRow(s *appsv1.ReplicaSet, now time.Time) []string {
	return append([]string{
		s.Name, count(*s.Spec.Replicas), count(s.Status.Replicas), count(s.Status.ReadyReplicas),
		Age(s.CreationTimestamp, now),
	}, workloadCells(&s.Spec.Template, s.Spec.Selector)...)
}

func replicaSetPods(s *appsv1.ReplicaSet) PodCounts {
	return PodCounts{
		Desired:         ptr.Deref(s.Spec.Replicas, 1),
		Current:         s.Status.Replicas,
		MinReadySeconds: s.Spec.MinReadySeconds,
	}
}

func replicaSetMetrics(s *appsv1.ReplicaSet) Metrics {
	return Metrics{Prefix: "kube_replicaset_", Owner: true, Gauges: map[string]int64{
		"spec_replicas":         int64(*s.Spec.Replicas),
		"status_replicas":       int64(s.Status.Replicas),
		"status_ready_replicas": int64(s.Status.ReadyReplicas),
	}}
}
