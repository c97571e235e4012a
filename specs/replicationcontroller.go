package specs

import (
	"cmp"
	"maps"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"
)

// ReplicationControllers are the forerunners of ReplicaSets.
var ReplicationControllers = define(Kind{
	GroupVersionKind: corev1.SchemeGroupVersion.WithKind("ReplicationController"),
	Resource:         "replicationcontrollers",
	ShortName:        "rc",
	InAll:            true,
	Columns:          columns("Name,Desired,Current,Ready,Age", workloadColumns),
}, rules[*corev1.ReplicationController]{
	setDefaults: defaultReplicationController,
	validate:    validateReplicationController,
	row:         replicationControllerRow,
	metrics:     replicationControllerMetrics,
	template:    func(c *corev1.ReplicationController) *corev1.PodTemplateSpec { return c.Spec.Template },
	selector:    replicationControllerSelector,
	replicas:    func(c *corev1.ReplicationController) *int32 { return c.Spec.Replicas },
	pods:        replicationControllerPods,
})

func defaultReplicationController(c *corev1.ReplicationController) {
	c.Spec.Replicas = cmp.Or(c.Spec.Replicas, new(int32(1)))
	if c.Spec.Template == nil {
		return
	}
	if len(c.Spec.Selector) == 0 {
		c.Spec.Selector = maps.Clone(c.Spec.Template.Labels)
	}
	if len(c.Labels) == 0 {
		c.Labels = maps.Clone(c.Spec.Template.Labels)
	}
	defaultPodSpec(&c.Spec.Template.Spec)
}

func validateReplicationController(rc *corev1.ReplicationController) field.ErrorList {
	if rc.Spec.Template == nil {
		return field.ErrorList{field.Required(specPath.Child("template"), "")}
	}
	var c checks
	c.replicated(*rc.Spec.Replicas, rc.Spec.MinReadySeconds, replicationControllerSelector(rc), rc.Spec.Template)
	for _, err := range c.errs { // its selector is a plain map
		err.Field = strings.Replace(err.Field, "spec.selector.matchLabels", "spec.selector", 1)
	}
	return c.errs
}

func replicationControllerRow(c *corev1.ReplicationController, now time.Time) []string {
	return append([]string{
		c.Name, count(*c.Spec.Replicas), count(c.Status.Replicas), count(c.Status.ReadyReplicas),
		Age(c.CreationTimestamp, now),
	}, workloadCells(c.Spec.Template, replicationControllerSelector(c))...)
}

func replicationControllerSelector(c *corev1.ReplicationController) *metav1.LabelSelector {
	return &metav1.LabelSelector{MatchLabels: c.Spec.Selector}
}

func replicationControllerPods(c *corev1.ReplicationController) PodCounts {
	return PodCounts{
		Desired:         ptr.Deref(c.Spec.Replicas, 1),
		Current:         c.Status.Replicas,
		MinReadySeconds: c.Spec.MinReadySeconds,
	}
}

func replicationControllerMetrics(c *corev1.ReplicationController) Metrics {
	return Metrics{Prefix: "kube_replicationcontroller_", Gauges: map[string]int64{
		"spec_replicas":         int64(*c.Spec.Replicas),
		"status_replicas":       int64(c.Status.Replicas),
		"status_ready_replicas": int64(c.Status.ReadyReplicas),
	}}
}
