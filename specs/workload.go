package specs

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	metavalidation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

// What workloads have in common: the checks and the columns for each ability.

// workloadColumns are those that "-o wide" adds for a kind with a template and a selector.
const workloadColumns = "Containers,Images,Selector"

func workloadCells(template *corev1.PodTemplateSpec, selector *metav1.LabelSelector) []string {
	var names, images []string
	for _, c := range template.Spec.Containers {
		names = append(names, c.Name)
		images = append(images, c.Image)
	}
	return []string{strings.Join(names, ","), strings.Join(images, ","), compileSelector(selector).String()}
}

// replicated checks a workload that keeps a number of pods running.
func (c *checks) replicated(
	replicas, minReadySeconds int32, selector *metav1.LabelSelector, template *corev1.PodTemplateSpec,
) {
	c.atLeast(specPath.Child("replicas"), int64(replicas), 0)
	c.atLeast(specPath.Child("minReadySeconds"), int64(minReadySeconds), 0)
	c.selector(selector, template.Labels)
	c.podTemplate(templatePath, template, corev1.RestartPolicyAlways)
}

func (c *checks) selector(selector *metav1.LabelSelector, podLabels labels.Set) {
	path := specPath.Child("selector")
	errs := metavalidation.ValidateLabelSelector(selector, metavalidation.LabelSelectorValidationOptions{}, path)
	switch compiled := compileSelector(selector); {
	case selector == nil || len(selector.MatchLabels)+len(selector.MatchExpressions) == 0:
		c.add(field.Required(path, "say which pods belong to this workload, by the labels of its template"))
	case len(errs) > 0:
		c.add(errs...)
	case !compiled.Matches(podLabels):
		c.add(field.Invalid(templatePath.Child("metadata", "labels"), podLabels.String(),
			"does not match spec.selector ("+compiled.String()+")"))
	}
}

func (c *checks) podTemplate(path *field.Path, template *corev1.PodTemplateSpec, policies ...corev1.RestartPolicy) {
	metadata := path.Child("metadata")
	c.add(metavalidation.ValidateLabels(template.Labels, metadata.Child("labels"))...)
	c.add(validation.ValidateAnnotations(template.Annotations, metadata.Child("annotations"))...)
	c.podMetadata(metadata, template.Labels, template.Annotations)
	c.podSpec(path.Child("spec"), &template.Spec)
	oneOf(c, path.Child("spec", "restartPolicy"), template.Spec.RestartPolicy, policies...)
	if template.Spec.ActiveDeadlineSeconds != nil && slices.Contains(policies, corev1.RestartPolicyAlways) {
		c.add(field.Forbidden(path.Child("spec", "activeDeadlineSeconds"), "is for a Job's pods and for single pods"))
	}
}

// history checks the fields that every workload with rollouts has.
func (c *checks) history(limit int32, deadline *int32, minReadySeconds int32) {
	c.atLeast(specPath.Child("revisionHistoryLimit"), int64(limit), 0)
	if deadline != nil && *deadline <= max(minReadySeconds, 0) {
		c.add(field.Invalid(specPath.Child("progressDeadlineSeconds"), *deadline, "must be more than minReadySeconds"))
	}
}

const noPodCouldBeReplaced = "cannot be 0 when maxSurge is 0: no pod could ever be replaced"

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

// countOrShare is countOrPercent for a part of a whole.
func (c *checks) countOrShare(path *field.Path, value intstr.IntOrString) int64 {
	number := c.countOrPercent(path, value)
	if value.Type == intstr.String && number > 100 {
		c.add(field.Invalid(path, value.StrVal, "must be 100% or less"))
	}
	return number
}

// surges reports whether a maxSurge allows any extra pod.
func surges(maxSurge *intstr.IntOrString) bool {
	return strings.TrimLeft(maxSurge.String(), "0%") != ""
}

// SelectsOn reports whether a selector looks at a label.
func SelectsOn(selector *metav1.LabelSelector, key string) bool {
	selector = cmp.Or(selector, &metav1.LabelSelector{})
	_, byValue := selector.MatchLabels[key]
	byExpression := func(e metav1.LabelSelectorRequirement) bool { return e.Key == key }
	return byValue || slices.ContainsFunc(selector.MatchExpressions, byExpression)
}

// selectorAvoids refuses a selector that tests any of the labels which a kind of workload sets on each of its pods.
func (c *checks) selectorAvoids(selector *metav1.LabelSelector, kind string, podLabels ...string) {
	for _, key := range podLabels {
		if SelectsOn(selector, key) {
			detail := fmt.Sprintf("must not test the label %s, which the %s sets on each pod", key, kind)
			c.add(field.Forbidden(specPath.Child("selector"), detail))
		}
	}
}
