package specs

import (
	"fmt"
	"time"

	autoscalingv2 "k8s.io/api/autoscaling/v2"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"

	"berth/internal/autoscaler"
)

// Autoscalers scale nothing, and say so in their status.
var Autoscalers = define(autoscalerKind(),
	rules[*autoscaler.HorizontalPodAutoscaler]{
		setDefaults: func(a *autoscaler.HorizontalPodAutoscaler) { orDefault(&a.Spec.MinReplicas, 1) },
		validate:    validateAutoscaler,
		warnings:    autoscalerWarnings,
		initStatus:  initAutoscalerStatus,
		observe:     func(a *autoscaler.HorizontalPodAutoscaler) { a.Status.ObservedGeneration = new(a.Generation) },
		convert:     (*autoscaler.HorizontalPodAutoscaler).In,
		row:         autoscalerRow,
	})

func autoscalerKind() Kind {
	gvk := autoscalingv2.SchemeGroupVersion.WithKind("HorizontalPodAutoscaler")
	kind := storedKind(gvk, "horizontalpodautoscalers", "hpa", "Reference,MinPods,MaxPods")
	kind.olderVersions = []string{autoscaler.V1}
	kind.versionedFields = []string{"metrics", "targetCPUUtilizationPercentage"}
	return kind
}

func validateAutoscaler(a *autoscaler.HorizontalPodAutoscaler) field.ErrorList {
	var c checks
	c.required(specPath.Child("scaleTargetRef", "kind"), a.Spec.ScaleTargetRef.Kind)
	c.required(specPath.Child("scaleTargetRef", "name"), a.Spec.ScaleTargetRef.Name)
	c.atLeast(specPath.Child("minReplicas"), int64(*a.Spec.MinReplicas), 0)
	c.atLeast(specPath.Child("maxReplicas"), int64(a.Spec.MaxReplicas), int64(max(*a.Spec.MinReplicas, 1)))
	if !a.IsV1() && a.Spec.TargetCPUUtilizationPercentage != nil {
		c.add(field.Forbidden(specPath.Child("targetCPUUtilizationPercentage"),
			unknownField+" in "+a.APIVersion+"; use metrics"))
	}
	return c.errs
}

func autoscalerWarnings(a *autoscaler.HorizontalPodAutoscaler) []string {
	const format = "nothing will scale the %s %q: it keeps its own replicas, or 1 if it names none; use 'berth scale'"
	return []string{fmt.Sprintf(format, a.Spec.ScaleTargetRef.Kind, a.Spec.ScaleTargetRef.Name)}
}

func initAutoscalerStatus(a *autoscaler.HorizontalPodAutoscaler) {
	a.Generation = 1
	a.Status.Conditions = []autoscalingv2.HorizontalPodAutoscalerCondition{{
		Type:    autoscalingv2.ScalingActive,
		Status:  corev1.ConditionFalse,
		Reason:  "ScalingDisabled",
		Message: "berth stores autoscalers, and does not act on them",
	}}
}

func autoscalerRow(a *autoscaler.HorizontalPodAutoscaler, now time.Time) []string {
	target := a.Spec.ScaleTargetRef.Kind + "/" + a.Spec.ScaleTargetRef.Name
	return storedRow(a.ObjectMeta, now, target, count(ptr.Deref(a.Spec.MinReplicas, 1)), count(a.Spec.MaxReplicas))
}
