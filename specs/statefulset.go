package specs

import (
	"cmp"
	"fmt"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilvalidation "k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"
)

// StatefulSets number their pods. Each ordinal keeps its name and its claims.
var StatefulSets = define(Kind{
	GroupVersionKind: appsv1.SchemeGroupVersion.WithKind("StatefulSet"),
	Resource:         "statefulsets", ShortName: "sts", InAll: true,
	Columns: columns("Name,Ready,Age", "Containers,Images"),
}, rules[*appsv1.StatefulSet]{
	dropDisabled:   dropMaxUnavailable,
	setDefaults:    defaultStatefulSet,
	validate:       validateStatefulSet,
	validateUpdate: validateStatefulSetUpdate,
	warnings:       statefulSetWarnings,
	row:            statefulSetRow,
	milestone:      func(s *appsv1.StatefulSet) string { return s.Status.CurrentRevision + progressMilestone(s) },
	metrics:        statefulSetMetrics,
	export:         exportStatefulSet,
	template:       func(s *appsv1.StatefulSet) *corev1.PodTemplateSpec { return &s.Spec.Template },
	selector:       func(s *appsv1.StatefulSet) *metav1.LabelSelector { return s.Spec.Selector },
	replicas:       func(s *appsv1.StatefulSet) *int32 { return s.Spec.Replicas },
	pods:           statefulSetPods,
	// A pod has gone before its replacement is made, so there is no surge or overlap to warn of.
	strategy: func(s *appsv1.StatefulSet) strategy {
		return strategy{onDelete: s.Spec.UpdateStrategy.Type == appsv1.OnDeleteStatefulSetStrategyType}
	},
})

// maxStatefulSetName leaves room in a label for a dash and a hash, or a dash and the longest ordinal.
const maxStatefulSetName = utilvalidation.LabelValueMaxLength - 1 - hashLength

func dropMaxUnavailable(set *appsv1.StatefulSet) []string {
	rolling := set.Spec.UpdateStrategy.RollingUpdate
	if rolling == nil || rolling.MaxUnavailable == nil {
		return nil
	}
	limit := rolling.MaxUnavailable.String()
	rolling.MaxUnavailable = nil
	if limit == "1" {
		return nil
	}
	return []string{"spec.updateStrategy.rollingUpdate.maxUnavailable is ignored: pods are updated one at a time"}
}

func defaultStatefulSet(set *appsv1.StatefulSet) {
	spec, strategy := &set.Spec, &set.Spec.UpdateStrategy
	spec.Replicas = cmp.Or(spec.Replicas, new(int32(1)))
	spec.RevisionHistoryLimit = cmp.Or(spec.RevisionHistoryLimit, new(int32(10)))
	spec.PodManagementPolicy = cmp.Or(spec.PodManagementPolicy, appsv1.OrderedReadyPodManagement)
	if strategy.Type == "" { // a type that is written out gets no block
		strategy.Type = appsv1.RollingUpdateStatefulSetStrategyType
		strategy.RollingUpdate = cmp.Or(strategy.RollingUpdate, &appsv1.RollingUpdateStatefulSetStrategy{})
	}
	if strategy.Type == appsv1.RollingUpdateStatefulSetStrategyType && strategy.RollingUpdate != nil {
		strategy.RollingUpdate.Partition = cmp.Or(strategy.RollingUpdate.Partition, new(int32(0)))
	}
	defaultClaimTemplates(spec)
	defaultPodSpec(&spec.Template.Spec)
}

func validateStatefulSet(set *appsv1.StatefulSet) field.ErrorList {
	var c checks
	spec := set.Spec
	c.nameIsLabel(set.Name)
	if len(set.Name) > maxStatefulSetName {
		c.add(field.Invalid(metadataPath.Child("name"), set.Name, fmt.Sprintf(
			"must be at most %d characters, so that its revisions' names fit in a label", maxStatefulSetName)))
	}
	if spec.ServiceName != "" {
		c.matches(specPath.Child("serviceName"), spec.ServiceName, utilvalidation.IsDNS1123Label)
	}
	if spec.Ordinals != nil {
		c.atLeast(specPath.Child("ordinals", "start"), int64(spec.Ordinals.Start), 0)
	}
	oneOf(&c, specPath.Child("podManagementPolicy"), spec.PodManagementPolicy,
		appsv1.OrderedReadyPodManagement, appsv1.ParallelPodManagement)
	c.replicated(*spec.Replicas, spec.MinReadySeconds, spec.Selector, templateWithClaimVolumes(set))
	c.selectorAvoids(spec.Selector, "StatefulSet",
		appsv1.StatefulSetPodNameLabel, appsv1.PodIndexLabel, appsv1.ControllerRevisionHashLabelKey)
	c.statefulSetStrategy(specPath.Child("updateStrategy"), spec.UpdateStrategy)
	c.claimTemplates(set)
	return c.errs
}

func (c *checks) statefulSetStrategy(path *field.Path, strategy appsv1.StatefulSetUpdateStrategy) {
	oneOf(c, path.Child("type"), strategy.Type,
		appsv1.RollingUpdateStatefulSetStrategyType, appsv1.OnDeleteStatefulSetStrategyType)
	switch {
	case strategy.RollingUpdate == nil:
	case strategy.Type == appsv1.OnDeleteStatefulSetStrategyType:
		c.add(field.Forbidden(path.Child("rollingUpdate"), "does not go with the type OnDelete; set it to null"))
	case strategy.RollingUpdate.Partition != nil:
		c.atLeast(path.Child("rollingUpdate", "partition"), int64(*strategy.RollingUpdate.Partition), 0)
	}
}

func validateStatefulSetUpdate(next, old *appsv1.StatefulSet) field.ErrorList {
	var c checks
	a, b := next.Spec, old.Spec
	c.add(validation.ValidateImmutableField(a.Selector, b.Selector, specPath.Child("selector"))...)
	for _, f := range []struct {
		name    string
		changed bool
	}{
		{"serviceName", a.ServiceName != b.ServiceName},
		{"podManagementPolicy", a.PodManagementPolicy != b.PodManagementPolicy},
		{"volumeClaimTemplates", !sameClaimTemplates(next, old)},
	} {
		if f.changed {
			c.add(field.Forbidden(specPath.Child(f.name), "field is immutable; delete the StatefulSet with "+
				"--cascade=orphan, which keeps its pods and claims, and apply it again"))
		}
	}
	return c.errs
}

func statefulSetWarnings(set *appsv1.StatefulSet) []string {
	warnings := claimTemplateWarnings(set)
	if *set.Spec.RevisionHistoryLimit < 0 {
		warnings = append(warnings, "spec.revisionHistoryLimit is negative, so every revision and its images are kept")
	}
	return warnings
}

func statefulSetRow(set *appsv1.StatefulSet, now time.Time) []string {
	ready := fmt.Sprintf("%d/%d", set.Status.ReadyReplicas, *set.Spec.Replicas)
	containersAndImages := workloadCells(&set.Spec.Template, set.Spec.Selector)[:2]
	return append([]string{set.Name, ready, Age(set.CreationTimestamp, now)}, containersAndImages...)
}

func statefulSetPods(set *appsv1.StatefulSet) PodCounts {
	return PodCounts{
		Desired:         ptr.Deref(set.Spec.Replicas, 1),
		Current:         set.Status.Replicas,
		MinReadySeconds: set.Spec.MinReadySeconds,
	}
}

func statefulSetMetrics(set *appsv1.StatefulSet) Metrics {
	gauges := map[string]int64{
		"created":                    set.CreationTimestamp.Unix(),
		"metadata_generation":        set.Generation,
		"replicas":                   int64(*set.Spec.Replicas),
		"status_observed_generation": set.Status.ObservedGeneration,
		"status_replicas":            int64(set.Status.Replicas),
		"status_replicas_available":  int64(set.Status.AvailableReplicas),
		"status_replicas_current":    int64(set.Status.CurrentReplicas),
		"status_replicas_ready":      int64(set.Status.ReadyReplicas),
		"status_replicas_updated":    int64(set.Status.UpdatedReplicas),
	}
	if set.Spec.Ordinals != nil {
		gauges["ordinals_start"] = int64(set.Spec.Ordinals.Start)
	}
	return Metrics{Prefix: "kube_statefulset_", Conditions: true, Gauges: gauges}
}

// HasOrdinal reports whether a pod was made by a StatefulSet under its present name.
// No two such pods of one name may run at once.
func HasOrdinal(pod metav1.Object) bool {
	return pod.GetLabels()[appsv1.StatefulSetPodNameLabel] == pod.GetName()
}
