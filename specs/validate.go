package specs

import (
	"maps"
	"slices"
	"strconv"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/validation"
	metavalidation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

var (
	metadataPath = field.NewPath("metadata")
	specPath     = field.NewPath("spec")
)

// Validate checks a defaulted object. It returns everything that is wrong or
// that berth cannot run, and a warning for everything that berth passes over.
func Validate(obj Object) (errs field.ErrorList, warnings []string) {
	errs = append(ValidateMetadata(obj), KindOf(obj).rules.validate(obj)...)
	refused, warnings := treat(obj)
	return append(errs, refused...), slices.Concat(warnings, KindOf(obj).rules.warnings(obj), traps(obj))
}

// ValidateMetadata checks an object's name, namespace, labels, annotations and owners.
func ValidateMetadata(obj Object) field.ErrorList {
	// The applied manifest is bounded by MaxObjectBytes, not by the limit on annotations.
	if _, ok := obj.GetAnnotations()[LastAppliedAnnotation]; ok {
		obj = Copy(obj)
		delete(obj.GetAnnotations(), LastAppliedAnnotation)
	}
	return validation.ValidateObjectMetaAccessor(obj, !KindOf(obj).NodeWide, validation.NameIsDNSSubdomain, metadataPath)
}

// checks collects the errors of one object.
type checks struct{ errs field.ErrorList }

func (c *checks) add(errs ...*field.Error) { c.errs = append(c.errs, errs...) }

func (c *checks) atLeast(path *field.Path, value, least int64) {
	if value < least {
		c.add(field.Invalid(path, value, "must be "+strconv.FormatInt(least, 10)+" or more"))
	}
}

func (c *checks) required(path *field.Path, value string) {
	if value == "" {
		c.add(field.Required(path, ""))
	}
}

// matches adds the complaints of one of apimachinery's format checks.
func (c *checks) matches(path *field.Path, value string, format func(string) []string) {
	if c.required(path, value); value == "" {
		return
	}
	for _, complaint := range format(value) {
		c.add(field.Invalid(path, value, complaint))
	}
}

func oneOf[T ~string](c *checks, path *field.Path, value T, allowed ...T) {
	if !slices.Contains(allowed, value) {
		c.add(field.NotSupported(path, value, allowed))
	}
}

func validateDeployment(d *appsv1.Deployment) field.ErrorList {
	var c checks
	c.workload(deploymentWorkload(d))
	c.history(*d.Spec.RevisionHistoryLimit, d.Spec.ProgressDeadlineSeconds, d.Spec.MinReadySeconds)
	c.strategy(specPath.Child("strategy"), d.Spec.Strategy)
	return c.errs
}

// history checks the fields that every workload with rollouts has.
func (c *checks) history(limit int32, deadline *int32, minReadySeconds int32) {
	c.atLeast(specPath.Child("revisionHistoryLimit"), int64(limit), 0)
	if deadline != nil && *deadline <= max(minReadySeconds, 0) {
		c.add(field.Invalid(specPath.Child("progressDeadlineSeconds"), *deadline, "must be more than minReadySeconds"))
	}
}

const noPodCouldBeReplaced = "cannot be 0 when maxSurge is 0: no pod could ever be replaced"

func (c *checks) strategy(path *field.Path, strategy appsv1.DeploymentStrategy) {
	oneOf(c, path.Child("type"), strategy.Type, appsv1.RecreateDeploymentStrategyType, appsv1.RollingUpdateDeploymentStrategyType)
	path = path.Child("rollingUpdate")
	switch {
	case strategy.Type == appsv1.RecreateDeploymentStrategyType && strategy.RollingUpdate != nil:
		c.add(field.Forbidden(path, "does not go with the strategy type Recreate"))
	case strategy.Type == appsv1.RollingUpdateDeploymentStrategyType:
		limit := *strategy.RollingUpdate.MaxUnavailable
		surge := c.countOrPercent(path.Child("maxSurge"), *strategy.RollingUpdate.MaxSurge)
		unavailable := c.countOrPercent(path.Child("maxUnavailable"), limit)
		if limit.Type == intstr.String && unavailable > 100 {
			c.add(field.Invalid(path.Child("maxUnavailable"), limit.StrVal, "must be 100% or less"))
		}
		if surge == 0 && unavailable == 0 {
			c.add(field.Invalid(path.Child("maxUnavailable"), limit, noPodCouldBeReplaced))
		}
	}
}

// countOrPercent returns the number in a value such as 3 or "25%", or a negative one if it is invalid.
func (c *checks) countOrPercent(path *field.Path, value intstr.IntOrString) int64 {
	if value.Type == intstr.Int {
		c.atLeast(path, int64(value.IntVal), 0)
		return int64(value.IntVal)
	}
	digits, isPercent := strings.CutSuffix(value.StrVal, "%")
	percent, err := strconv.ParseUint(digits, 10, 31)
	if !isPercent || err != nil {
		c.add(field.Invalid(path, value.StrVal, `must be a whole number without quotes, or a percentage such as "25%"`))
		return -1
	}
	return int64(percent)
}

func validateSet(s *appsv1.ReplicaSet) field.ErrorList {
	var c checks
	c.workload(setWorkload(s))
	return c.errs
}

func validateController(rc *corev1.ReplicationController) field.ErrorList {
	if rc.Spec.Template == nil {
		return field.ErrorList{field.Required(specPath.Child("template"), "")}
	}
	var c checks
	c.workload(controllerWorkload(rc))
	for _, err := range c.errs { // its selector is a plain map
		err.Field = strings.Replace(err.Field, "spec.selector.matchLabels", "spec.selector", 1)
	}
	return c.errs
}

func (c *checks) workload(w Workload) {
	c.atLeast(specPath.Child("replicas"), int64(*w.Replicas), 0)
	c.atLeast(specPath.Child("minReadySeconds"), int64(w.MinReadySeconds), 0)

	template, selector := specPath.Child("template"), specPath.Child("selector")
	selectorErrs := metavalidation.ValidateLabelSelector(w.Selector, metavalidation.LabelSelectorValidationOptions{}, selector)
	switch {
	case w.Selector == nil || len(w.Selector.MatchLabels)+len(w.Selector.MatchExpressions) == 0:
		c.add(field.Required(selector, "say which pods belong to this workload, by the labels of its template"))
	case len(selectorErrs) > 0:
		c.add(selectorErrs...)
	case !w.LabelSelector().Matches(labels.Set(w.Template.Labels)):
		c.add(field.Invalid(template.Child("metadata", "labels"), labels.Set(w.Template.Labels).String(),
			"does not match spec.selector ("+w.LabelSelector().String()+")"))
	}

	c.add(metavalidation.ValidateLabels(w.Template.Labels, template.Child("metadata", "labels"))...)
	c.add(validation.ValidateAnnotations(w.Template.Annotations, template.Child("metadata", "annotations"))...)
	c.podMetadata(template.Child("metadata"), w.Template.Labels, w.Template.Annotations)
	c.podSpec(template.Child("spec"), &w.Template.Spec)
	oneOf(c, template.Child("spec", "restartPolicy"), w.Template.Spec.RestartPolicy, corev1.RestartPolicyAlways)
}

func (c *checks) podMetadata(path *field.Path, podLabels, annotations map[string]string) {
	for _, key := range slices.Sorted(maps.Keys(podLabels)) {
		if IsReservedLabel(key) {
			c.add(field.Forbidden(path.Child("labels").Key(key), "this key is reserved on containers, which carry their pod's labels"))
		}
	}
	if cost, ok := annotations[corev1.PodDeletionCost]; ok {
		if _, err := strconv.ParseInt(cost, 10, 32); err != nil {
			c.add(field.Invalid(path.Child("annotations").Key(corev1.PodDeletionCost), cost, "must be a whole number of 32 bits"))
		}
	}
}

func validateDeploymentUpdate(next, old *appsv1.Deployment) field.ErrorList {
	return validation.ValidateImmutableField(next.Spec.Selector, old.Spec.Selector, specPath.Child("selector"))
}

func validateSetUpdate(next, old *appsv1.ReplicaSet) field.ErrorList {
	return validation.ValidateImmutableField(next.Spec.Selector, old.Spec.Selector, specPath.Child("selector"))
}
