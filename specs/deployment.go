package specs

import (
	"cmp"
	"fmt"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"
)

// Deployments roll their pods from one ReplicaSet to the next.
var Deployments = define(Kind{
	GroupVersionKind:  appsv1.SchemeGroupVersion.WithKind("Deployment"),
	Resource:          "deployments",
	ShortName:         "deploy",
	InAll:             true,
	Columns:           columns("Name,Ready,Up-to-date,Available,Age", workloadColumns),
	serverAnnotations: []string{RevisionAnnotation},
	// It copies its annotations to its ReplicaSets.
	annotationsAreSpec: true,
}, rules[*appsv1.Deployment]{
	setDefaults:    defaultDeployment,
	validate:       validateDeployment,
	validateUpdate: validateDeploymentUpdate,
	row:            deploymentRow,
	milestone:      progressMilestone[*appsv1.Deployment],
	metrics:        deploymentMetrics,
	template:       func(d *appsv1.Deployment) *corev1.PodTemplateSpec { return &d.Spec.Template },
	selector:       func(d *appsv1.Deployment) *metav1.LabelSelector { return d.Spec.Selector },
	replicas:       func(d *appsv1.Deployment) *int32 { return d.Spec.Replicas },
	pods:           deploymentPods,
	strategy:       deploymentStrategy,
})

func defaultDeployment(d *appsv1.Deployment) {
	spec := &d.Spec
	spec.Replicas = cmp.Or(spec.Replicas, new(int32(1)))
	spec.RevisionHistoryLimit = cmp.Or(spec.RevisionHistoryLimit, new(int32(10)))
	spec.ProgressDeadlineSeconds = cmp.Or(spec.ProgressDeadlineSeconds, new(defaultProgressDeadline))
	spec.Strategy.Type = cmp.Or(spec.Strategy.Type, appsv1.RollingUpdateDeploymentStrategyType)
	if spec.Strategy.Type == appsv1.RollingUpdateDeploymentStrategyType {
		rolling := cmp.Or(spec.Strategy.RollingUpdate, &appsv1.RollingUpdateDeployment{})
		rolling.MaxSurge = cmp.Or(rolling.MaxSurge, new(intstr.FromString("25%")))
		rolling.MaxUnavailable = cmp.Or(rolling.MaxUnavailable, new(intstr.FromString("25%")))
		spec.Strategy.RollingUpdate = rolling
	}
	defaultPodSpec(&spec.Template.Spec)
}

func validateDeployment(d *appsv1.Deployment) field.ErrorList {
	var c checks
	c.replicated(*d.Spec.Replicas, d.Spec.MinReadySeconds, d.Spec.Selector, &d.Spec.Template)
	c.history(*d.Spec.RevisionHistoryLimit, d.Spec.ProgressDeadlineSeconds, d.Spec.MinReadySeconds)
	c.deploymentStrategy(specPath.Child("strategy"), d.Spec.Strategy)
	return c.errs
}

func (c *checks) deploymentStrategy(path *field.Path, strategy appsv1.DeploymentStrategy) {
	oneOf(c, path.Child("type"), strategy.Type,
		appsv1.RecreateDeploymentStrategyType, appsv1.RollingUpdateDeploymentStrategyType)
	path = path.Child("rollingUpdate")
	switch {
	case strategy.Type == appsv1.RecreateDeploymentStrategyType && strategy.RollingUpdate != nil:
		c.add(field.Forbidden(path, "does not go with the strategy type Recreate"))
	case strategy.Type == appsv1.RollingUpdateDeploymentStrategyType:
		limit := *strategy.RollingUpdate.MaxUnavailable
		surge := c.countOrPercent(path.Child("maxSurge"), *strategy.RollingUpdate.MaxSurge)
		unavailable := c.countOrShare(path.Child("maxUnavailable"), limit)
		if surge == 0 && unavailable == 0 {
			c.add(field.Invalid(path.Child("maxUnavailable"), limit, noPodCouldBeReplaced))
		}
	}
}

func validateDeploymentUpdate(next, old *appsv1.Deployment) field.ErrorList {
	return validation.ValidateImmutableField(next.Spec.Selector, old.Spec.Selector, specPath.Child("selector"))
}

func deploymentRow(d *appsv1.Deployment, now time.Time) []string {
	return append([]string{
		d.Name, fmt.Sprintf("%d/%d", d.Status.ReadyReplicas, *d.Spec.Replicas),
		count(d.Status.UpdatedReplicas), count(d.Status.AvailableReplicas), Age(d.CreationTimestamp, now),
	}, workloadCells(&d.Spec.Template, d.Spec.Selector)...)
}

func deploymentPods(d *appsv1.Deployment) PodCounts {
	return PodCounts{
		Desired:         ptr.Deref(d.Spec.Replicas, 1),
		Current:         d.Status.Replicas,
		MinReadySeconds: d.Spec.MinReadySeconds,
	}
}

func deploymentStrategy(d *appsv1.Deployment) strategy {
	s := strategy{paused: &d.Spec.Paused, deadline: d.Spec.ProgressDeadlineSeconds}
	if d.Spec.Strategy.Type != appsv1.RollingUpdateDeploymentStrategyType {
		return s
	}
	s.overlapRemedy = "use the strategy Recreate"
	if rolling := d.Spec.Strategy.RollingUpdate; rolling != nil && surges(rolling.MaxSurge) {
		s.surgeRemedy = "use the strategy Recreate, or a maxSurge of 0"
	}
	return s
}

func deploymentMetrics(d *appsv1.Deployment) Metrics {
	paused := int64(0)
	if d.Spec.Paused {
		paused = 1
	}
	return Metrics{Prefix: "kube_deployment_", Conditions: true, Gauges: map[string]int64{
		"created":                     d.CreationTimestamp.Unix(),
		"metadata_generation":         d.Generation,
		"spec_paused":                 paused,
		"spec_replicas":               int64(*d.Spec.Replicas),
		"status_observed_generation":  d.Status.ObservedGeneration,
		"status_replicas":             int64(d.Status.Replicas),
		"status_replicas_available":   int64(d.Status.AvailableReplicas),
		"status_replicas_ready":       int64(d.Status.ReadyReplicas),
		"status_replicas_unavailable": int64(d.Status.UnavailableReplicas),
		"status_replicas_updated":     int64(d.Status.UpdatedReplicas),
	}}
}
