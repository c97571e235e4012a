package specs

import (
	"fmt"
	"maps"
	"slices"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/validation"
	"k8s.io/apimachinery/pkg/labels"
	utilvalidation "k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"

	"berth/internal/intervals"
)

// Kubernetes' limits. They keep a Job's status small.
const (
	maxIndexes = 100_000
	// maxIndexesOfLargeJob bounds the running and the failed indexes of a Job with more than maxIndexes completions.
	maxIndexesOfLargeJob = 10_000
	maxPolicyRules       = 20
	maxExitCodes         = 255
	maxIndexesText       = 64 << 10
)

func validateJob(j *batchv1.Job) field.ErrorList {
	var c checks
	c.jobSpec(specPath, &j.Spec)
	if ptr.Deref(j.Spec.ManualSelector, false) {
		c.selector(j.Spec.Selector, j.Spec.Template.Labels)
	} else {
		c.generatedSelector(j)
	}
	if completions := ptr.Deref(j.Spec.Completions, 0); isIndexed(&j.Spec) && completions > 0 {
		hostname := fmt.Sprintf("%s-%d", j.Name, completions-1)
		if len(utilvalidation.IsDNS1123Label(hostname)) > 0 {
			c.add(field.Invalid(metadataPath.Child("name"), j.Name,
				"its last pod would have the host name "+hostname+", which must be a DNS label of at most 63 characters"))
		}
	}
	return c.errs
}

func (c *checks) generatedSelector(j *batchv1.Job) {
	if len(j.Name) > utilvalidation.LabelValueMaxLength {
		c.add(field.Invalid(metadataPath.Child("name"), j.Name, "must be at most 63 characters: it labels the Job's pods"))
		return
	}
	if j.UID == "" { // a manifest, for which nothing has been generated yet
		return
	}
	const remedy = "leave it out, or set spec.manualSelector to true"
	generated := generatedJobLabels(j)
	for _, key := range slices.Sorted(maps.Keys(generated)) {
		if given := j.Spec.Template.Labels[key]; given != generated[key] {
			path := templatePath.Child("metadata", "labels").Key(key)
			c.add(field.Invalid(path, given, "this label is generated; "+remedy))
		}
	}
	if !compileSelector(j.Spec.Selector).Matches(labels.Set(generated)) {
		c.add(field.Forbidden(specPath.Child("selector"), "a Job's selector is generated; "+remedy))
	}
}

func isIndexed(spec *batchv1.JobSpec) bool {
	return ptr.Deref(spec.CompletionMode, "") == batchv1.IndexedCompletion
}

// jobSpec checks all but the selector. Inside a CronJob, the spec has no defaults.
func (c *checks) jobSpec(path *field.Path, spec *batchv1.JobSpec) {
	notNegative(c, path.Child("parallelism"), spec.Parallelism)
	notNegative(c, path.Child("completions"), spec.Completions)
	notNegative(c, path.Child("activeDeadlineSeconds"), spec.ActiveDeadlineSeconds)
	notNegative(c, path.Child("backoffLimit"), spec.BackoffLimit)
	notNegative(c, path.Child("backoffLimitPerIndex"), spec.BackoffLimitPerIndex)
	notNegative(c, path.Child("maxFailedIndexes"), spec.MaxFailedIndexes)
	notNegative(c, path.Child("ttlSecondsAfterFinished"), spec.TTLSecondsAfterFinished)
	if mode := spec.CompletionMode; mode != nil {
		oneOf(c, path.Child("completionMode"), *mode, batchv1.NonIndexedCompletion, batchv1.IndexedCompletion)
	}
	if ptr.Deref(spec.ManagedBy, batchv1.JobControllerName) != batchv1.JobControllerName {
		c.add(field.Forbidden(path.Child("managedBy"), "no other controller runs here, so the Job would never start"))
	}
	if spec.Scheduling != nil {
		c.add(field.Forbidden(path.Child("scheduling"), "berth does not support this field: "+notYetStable))
	}
	c.indexes(path, spec)

	restartPolicies := []corev1.RestartPolicy{corev1.RestartPolicyOnFailure, corev1.RestartPolicyNever}
	replacementPolicies := []batchv1.PodReplacementPolicy{batchv1.TerminatingOrFailed, batchv1.Failed}
	if spec.PodFailurePolicy != nil { // it judges pods that have ended
		restartPolicies = []corev1.RestartPolicy{corev1.RestartPolicyNever}
		replacementPolicies = []batchv1.PodReplacementPolicy{batchv1.Failed}
		c.failurePolicy(path.Child("podFailurePolicy", "rules"), spec)
	}
	if policy := spec.PodReplacementPolicy; policy != nil {
		oneOf(c, path.Child("podReplacementPolicy"), *policy, replacementPolicies...)
	}
	c.podTemplate(path.Child("template"), &spec.Template, restartPolicies...)
}

func (c *checks) indexes(path *field.Path, spec *batchv1.JobSpec) {
	if spec.MaxFailedIndexes != nil && spec.BackoffLimitPerIndex == nil {
		c.add(field.Required(path.Child("backoffLimitPerIndex"), "maxFailedIndexes needs it"))
	}
	if !isIndexed(spec) {
		for _, name := range slices.Sorted(slices.Values(trueKeys(map[string]bool{
			"backoffLimitPerIndex": spec.BackoffLimitPerIndex != nil,
			"maxFailedIndexes":     spec.MaxFailedIndexes != nil,
			"successPolicy":        spec.SuccessPolicy != nil,
		}))) {
			c.add(field.Forbidden(path.Child(name), "needs the completionMode Indexed"))
		}
		return
	}
	if spec.Completions == nil {
		c.add(field.Required(path.Child("completions"), "the completionMode Indexed needs it"))
		return
	}
	completions := int64(*spec.Completions)
	parallelism := int64(ptr.Deref(spec.Parallelism, 1))
	maxFailed := int64(ptr.Deref(spec.MaxFailedIndexes, 0))
	c.atMost(path.Child("parallelism"), parallelism, maxIndexes, "in an Indexed Job")
	c.atMost(path.Child("maxFailedIndexes"), maxFailed, min(max(completions, 0), maxIndexes), "for these completions")
	if completions > maxIndexes && spec.BackoffLimitPerIndex != nil {
		when := fmt.Sprintf("with backoffLimitPerIndex and more than %d completions", maxIndexes)
		if spec.MaxFailedIndexes == nil {
			c.add(field.Required(path.Child("maxFailedIndexes"), when))
		}
		c.atMost(path.Child("parallelism"), parallelism, maxIndexesOfLargeJob, when)
		c.atMost(path.Child("maxFailedIndexes"), maxFailed, maxIndexesOfLargeJob, when)
	}
	if spec.SuccessPolicy != nil {
		c.successPolicy(path.Child("successPolicy", "rules"), spec.SuccessPolicy.Rules, completions)
	}
}

func (c *checks) successPolicy(path *field.Path, rules []batchv1.SuccessPolicyRule, completions int64) {
	if len(rules) == 0 {
		c.add(field.Required(path, ""))
	}
	c.maxItems(path, len(rules), maxPolicyRules)
	for i, rule := range rules {
		if rule.SucceededIndexes == nil && rule.SucceededCount == nil {
			c.add(field.Required(path.Index(i), "give succeededIndexes, succeededCount or both"))
		}
		candidates := completions
		if rule.SucceededIndexes != nil {
			candidates = c.indexList(path.Index(i).Child("succeededIndexes"), *rule.SucceededIndexes, completions)
		}
		if needed := rule.SucceededCount; needed != nil {
			at := path.Index(i).Child("succeededCount")
			notNegative(c, at, needed)
			c.atMost(at, int64(*needed), candidates, "to be reached with these indexes")
		}
	}
}

// indexList returns how many indexes a list has, or completions if it is invalid.
func (c *checks) indexList(path *field.Path, text string, completions int64) int64 {
	if len(text) > maxIndexesText {
		c.add(field.TooLong(path, "", maxIndexesText))
		return completions
	}
	set, err := intervals.Parse(text)
	switch {
	case err != nil:
		c.add(field.Invalid(path, text, err.Error()))
	case set.Below(completions).Len() < set.Len():
		c.add(field.Invalid(path, text, "each index must be less than completions"))
	default:
		return set.Len()
	}
	return completions
}

func (c *checks) failurePolicy(path *field.Path, spec *batchv1.JobSpec) {
	c.maxItems(path, len(spec.PodFailurePolicy.Rules), maxPolicyRules)
	for i, rule := range spec.PodFailurePolicy.Rules {
		at := path.Index(i)
		oneOf(c, at.Child("action"), rule.Action,
			batchv1.PodFailurePolicyActionCount, batchv1.PodFailurePolicyActionFailIndex,
			batchv1.PodFailurePolicyActionFailJob, batchv1.PodFailurePolicyActionIgnore)
		if rule.Action == batchv1.PodFailurePolicyActionFailIndex && spec.BackoffLimitPerIndex == nil {
			c.add(field.Invalid(at.Child("action"), rule.Action, "needs backoffLimitPerIndex"))
		}
		if (rule.OnExitCodes != nil) == (len(rule.OnPodConditions) > 0) {
			c.add(field.Forbidden(at, "must have either onExitCodes or onPodConditions"))
		}
		if rule.OnExitCodes != nil {
			c.exitCodes(at.Child("onExitCodes"), rule.OnExitCodes, &spec.Template.Spec)
		}
		at = at.Child("onPodConditions")
		c.maxItems(at, len(rule.OnPodConditions), maxPolicyRules)
		for j, pattern := range rule.OnPodConditions {
			c.matches(at.Index(j).Child("type"), string(pattern.Type), utilvalidation.IsQualifiedName)
			oneOf(c, at.Index(j).Child("status"), pattern.Status,
				corev1.ConditionFalse, corev1.ConditionTrue, corev1.ConditionUnknown)
		}
	}
}

func (c *checks) exitCodes(path *field.Path, on *batchv1.PodFailurePolicyOnExitCodesRequirement, pod *corev1.PodSpec) {
	oneOf(c, path.Child("operator"), on.Operator,
		batchv1.PodFailurePolicyOnExitCodesOpIn, batchv1.PodFailurePolicyOnExitCodesOpNotIn)
	if on.ContainerName != nil {
		var names []string
		for container := range AllContainers(pod) {
			names = append(names, container.Name)
		}
		oneOf(c, path.Child("containerName"), *on.ContainerName, names...)
	}
	path = path.Child("values")
	if len(on.Values) == 0 {
		c.add(field.Required(path, ""))
	}
	c.maxItems(path, len(on.Values), maxExitCodes)
	for i, code := range on.Values {
		if code == 0 && on.Operator == batchv1.PodFailurePolicyOnExitCodesOpIn {
			c.add(field.Invalid(path.Index(i), code, "is no failure, so the operator In cannot list it"))
		}
		if i > 0 && code <= on.Values[i-1] {
			c.add(field.Invalid(path.Index(i), code, "must be more than the value before it"))
		}
	}
}

func validateJobUpdate(next, old *batchv1.Job) field.ErrorList {
	var c checks
	spec, was := &next.Spec, &old.Spec
	immutable(&c, "selector", spec.Selector, was.Selector)
	immutable(&c, "completionMode", spec.CompletionMode, was.CompletionMode)
	immutable(&c, "podFailurePolicy", spec.PodFailurePolicy, was.PodFailurePolicy)
	immutable(&c, "successPolicy", spec.SuccessPolicy, was.SuccessPolicy)
	immutable(&c, "backoffLimitPerIndex", spec.BackoffLimitPerIndex, was.BackoffLimitPerIndex)
	immutable(&c, "managedBy", spec.ManagedBy, was.ManagedBy)
	switch {
	case !isIndexed(spec):
		immutable(&c, "completions", spec.Completions, was.Completions)
	case !ptr.Equal(spec.Completions, was.Completions) && !ptr.Equal(spec.Completions, spec.Parallelism):
		c.add(field.Forbidden(specPath.Child("completions"), "can only be changed to the value of spec.parallelism"))
	}

	allowed := was.Template.DeepCopy()
	defaultPodSpec(&allowed.Spec) // it may have been stored by a release with fewer defaults
	if ptr.Deref(was.Suspend, false) && old.Status.StartTime == nil {
		copySchedulingFields(allowed, &spec.Template)
	}
	immutable(&c, "template", &spec.Template, allowed)
	return c.errs
}

// copySchedulingFields copies what may change in the template of a Job that has been suspended since its creation.
func copySchedulingFields(to, from *corev1.PodTemplateSpec) {
	to.Labels = from.Labels
	to.Annotations = from.Annotations
	to.Spec.NodeSelector = from.Spec.NodeSelector
	to.Spec.Tolerations = from.Spec.Tolerations
	to.Spec.Affinity = from.Spec.Affinity
}

func immutable[T any](c *checks, name string, next, old *T) {
	if !equality.Semantic.DeepEqual(next, old) {
		const remedy = "; delete the Job and apply it again, which runs it again"
		c.add(field.Forbidden(specPath.Child(name), validation.FieldImmutableErrorMsg+remedy))
	}
}
