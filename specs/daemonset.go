package specs

import (
	"cmp"
	"fmt"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"
	utilvalidation "k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

// DaemonSets run one pod, if their template selects this node.
var DaemonSets = define(Kind{
	GroupVersionKind: appsv1.SchemeGroupVersion.WithKind("DaemonSet"),
	Resource:         "daemonsets", ShortName: "ds", InAll: true,
	Columns:           columns("Name,Desired,Current,Ready,Up-to-date,Available,Node Selector,Age", workloadColumns),
	serverAnnotations: []string{appsv1.DeprecatedTemplateGeneration},
	selectsNodes:      true,
}, rules[*appsv1.DaemonSet]{
	setDefaults:    defaultDaemonSet,
	validate:       validateDaemonSet,
	validateUpdate: validateDaemonSetUpdate,
	row:            daemonSetRow,
	milestone:      progressMilestone[*appsv1.DaemonSet],
	metrics:        daemonSetMetrics,
	export:         exportDaemonSet,
	template:       func(ds *appsv1.DaemonSet) *corev1.PodTemplateSpec { return &ds.Spec.Template },
	selector:       func(ds *appsv1.DaemonSet) *metav1.LabelSelector { return ds.Spec.Selector },
	pods:           daemonSetPods,
	strategy:       daemonSetStrategy,
})

// maxDaemonSetName leaves room for a dash and a hash in the name of a revision.
const maxDaemonSetName = utilvalidation.DNS1123SubdomainMaxLength - 1 - hashLength

func defaultDaemonSet(ds *appsv1.DaemonSet) {
	spec, strategy := &ds.Spec, &ds.Spec.UpdateStrategy
	spec.RevisionHistoryLimit = cmp.Or(spec.RevisionHistoryLimit, new(int32(10)))
	strategy.Type = cmp.Or(strategy.Type, appsv1.RollingUpdateDaemonSetStrategyType)
	if strategy.Type == appsv1.RollingUpdateDaemonSetStrategyType {
		rolling := cmp.Or(strategy.RollingUpdate, &appsv1.RollingUpdateDaemonSet{})
		rolling.MaxUnavailable = cmp.Or(rolling.MaxUnavailable, new(intstr.FromInt32(1)))
		rolling.MaxSurge = cmp.Or(rolling.MaxSurge, new(intstr.FromInt32(0)))
		strategy.RollingUpdate = rolling
	}
	defaultPodSpec(&spec.Template.Spec)
}

func validateDaemonSet(ds *appsv1.DaemonSet) field.ErrorList {
	var c checks
	spec := &ds.Spec
	c.replicated(1, spec.MinReadySeconds, spec.Selector, &spec.Template)
	c.history(*spec.RevisionHistoryLimit, nil, spec.MinReadySeconds)
	c.nodeSelection(templatePath.Child("spec"), &spec.Template.Spec)
	c.daemonSetStrategy(spec.UpdateStrategy)
	if len(ds.Name) > maxDaemonSetName {
		c.add(field.Invalid(metadataPath.Child("name"), ds.Name,
			fmt.Sprintf("must be at most %d characters, so that its revisions' names are valid", maxDaemonSetName)))
	}
	c.selectorAvoids(spec.Selector, "DaemonSet", appsv1.DefaultDaemonSetUniqueLabelKey)
	return c.errs
}

func (c *checks) daemonSetStrategy(strategy appsv1.DaemonSetUpdateStrategy) {
	oneOf(c, updatePath.Child("type"), strategy.Type,
		appsv1.RollingUpdateDaemonSetStrategyType, appsv1.OnDeleteDaemonSetStrategyType)
	if strategy.Type != appsv1.RollingUpdateDaemonSetStrategyType {
		return
	}
	path, rolling := updatePath.Child("rollingUpdate"), strategy.RollingUpdate
	surge := c.countOrShare(path.Child("maxSurge"), *rolling.MaxSurge)
	unavailable := c.countOrShare(path.Child("maxUnavailable"), *rolling.MaxUnavailable)
	switch {
	case surge == 0 && unavailable == 0:
		c.add(field.Invalid(path.Child("maxUnavailable"), *rolling.MaxUnavailable, noPodCouldBeReplaced))
	case surge > 0 && unavailable > 0:
		c.add(field.Invalid(path.Child("maxSurge"), *rolling.MaxSurge,
			"must be 0 unless maxUnavailable is 0, and the default of that is 1"))
	}
}

func validateDaemonSetUpdate(next, old *appsv1.DaemonSet) field.ErrorList {
	return validation.ValidateImmutableField(next.Spec.Selector, old.Spec.Selector, specPath.Child("selector"))
}

func daemonSetRow(ds *appsv1.DaemonSet, now time.Time) []string {
	s := ds.Status
	return append([]string{
		ds.Name, count(s.DesiredNumberScheduled), count(s.CurrentNumberScheduled), count(s.NumberReady),
		count(s.UpdatedNumberScheduled), count(s.NumberAvailable),
		labels.FormatLabels(ds.Spec.Template.Spec.NodeSelector), Age(ds.CreationTimestamp, now),
	}, workloadCells(&ds.Spec.Template, ds.Spec.Selector)...)
}

// daemonSetPods assumes one pod until the controller has matched the present template against the node.
func daemonSetPods(ds *appsv1.DaemonSet) PodCounts {
	counts := PodCounts{Desired: 1, Current: ds.Status.CurrentNumberScheduled, MinReadySeconds: ds.Spec.MinReadySeconds}
	if ds.Status.ObservedGeneration >= max(ds.Generation, 1) {
		counts.Desired = ds.Status.DesiredNumberScheduled
	}
	return counts
}

// Surges reports whether a DaemonSet starts a new pod before it stops the old one.
func Surges(ds *appsv1.DaemonSet) bool {
	strategy := ds.Spec.UpdateStrategy
	return strategy.Type == appsv1.RollingUpdateDaemonSetStrategyType &&
		strategy.RollingUpdate != nil && surges(strategy.RollingUpdate.MaxSurge)
}

func daemonSetStrategy(ds *appsv1.DaemonSet) strategy {
	s := strategy{onDelete: ds.Spec.UpdateStrategy.Type == appsv1.OnDeleteDaemonSetStrategyType}
	if Surges(ds) {
		s.surgeRemedy = "use a maxSurge of 0 and a maxUnavailable of 1"
		s.overlapRemedy = s.surgeRemedy
	}
	return s
}

func daemonSetMetrics(ds *appsv1.DaemonSet) Metrics {
	s := ds.Status
	return Metrics{Prefix: "kube_daemonset_", Conditions: true, Gauges: map[string]int64{
		"created":                         ds.CreationTimestamp.Unix(),
		"metadata_generation":             ds.Generation,
		"status_current_number_scheduled": int64(s.CurrentNumberScheduled),
		"status_desired_number_scheduled": int64(s.DesiredNumberScheduled),
		"status_number_available":         int64(s.NumberAvailable),
		"status_number_misscheduled":      int64(s.NumberMisscheduled),
		"status_number_ready":             int64(s.NumberReady),
		"status_number_unavailable":       int64(s.NumberUnavailable),
		"status_observed_generation":      s.ObservedGeneration,
		"status_updated_number_scheduled": int64(s.UpdatedNumberScheduled),
	}}
}

func exportDaemonSet(_, _ *appsv1.DaemonSet) []string {
	return []string{"a cluster runs a pod of it on every node that its template selects"}
}
