package specs

import (
	"cmp"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"

	"berth/specs/kruise"
)

// CloneSets are OpenKruise's workload with partitions and in-place updates.
var CloneSets = define(Kind{
	GroupVersionKind: schema.GroupVersionKind{Group: kruise.Group, Version: kruise.V1Beta1, Kind: "CloneSet"},
	Resource:         "clonesets",
	ShortName:        "clone",
	InAll:            true,
	Columns:          columns("Name,Desired,Updated,Updated_Ready,Updated_Available,Ready,Total,Age", workloadColumns),
	olderVersions:    []string{kruise.V1Alpha1},
	versionedFields:  []string{"updateStrategy"},
	sharesGroup:      true,
}, rules[*kruise.CloneSet]{
	setDefaults:    defaultCloneSet,
	validate:       validateCloneSet,
	validateUpdate: validateCloneSetUpdate,
	warnings:       cloneSetWarnings,
	convert:        (*kruise.CloneSet).In,
	row:            cloneSetRow,
	milestone:      progressMilestone[*kruise.CloneSet],
	metrics:        cloneSetMetrics,
	export:         exportCloneSet,
	template:       func(s *kruise.CloneSet) *corev1.PodTemplateSpec { return &s.Spec.Template },
	selector:       func(s *kruise.CloneSet) *metav1.LabelSelector { return s.Spec.Selector },
	replicas:       func(s *kruise.CloneSet) *int32 { return s.Spec.Replicas },
	pods:           cloneSetPods,
	strategy:       cloneSetStrategy,
})

// maxCloneSetName leaves room for a dash and a hash in a label's 63 characters.
const maxCloneSetName = 63 - 1 - hashLength

var (
	updatePath = specPath.Child("updateStrategy")
	scalePath  = specPath.Child("scaleStrategy")
	// PodsToDeletePath is where a CloneSet names the pods that it is to replace.
	PodsToDeletePath = scalePath.Child("podsToDelete")

	// A partition, unlike maxSurge and maxUnavailable, may be a fraction of a percent.
	partitionPercent = lazyRegexp(`^\d+(\.\d+)?%$`)
)

func defaultCloneSet(set *kruise.CloneSet) {
	spec := &set.Spec
	strategy := &set.Spec.UpdateStrategy
	spec.Replicas = cmp.Or(spec.Replicas, new(int32(1)))
	spec.RevisionHistoryLimit = cmp.Or(spec.RevisionHistoryLimit, new(int32(10)))
	if set.IsAlpha() {
		strategy.Type = cmp.Or(strategy.Type, string(kruise.ReCreate))
	} else if strategy.Type != kruise.OnDeleteType {
		strategy.Type = cmp.Or(strategy.Type, kruise.RollingUpdateType)
		strategy.RollingUpdate = cmp.Or(strategy.RollingUpdate, &kruise.RollingUpdate{})
	}
	if _, params := set.Rolling(); params != nil {
		params.Partition = cmp.Or(params.Partition, new(intstr.FromInt32(0)))
		params.MaxUnavailable = cmp.Or(params.MaxUnavailable, new(intstr.FromString("20%")))
		params.MaxSurge = cmp.Or(params.MaxSurge, new(intstr.FromInt32(0)))
	}
	if rolling := strategy.RollingUpdate; rolling != nil {
		rolling.PodUpdatePolicy = cmp.Or(rolling.PodUpdatePolicy, kruise.ReCreate)
	}
	for i, c := range spec.Template.Spec.Containers { // whatever the tag, unlike in a Deployment
		spec.Template.Spec.Containers[i].ImagePullPolicy = cmp.Or(c.ImagePullPolicy, corev1.PullAlways)
	}
	defaultPodSpec(&spec.Template.Spec)
}

func validateCloneSet(set *kruise.CloneSet) field.ErrorList {
	var c checks
	spec := set.Spec
	c.replicated(*spec.Replicas, spec.MinReadySeconds, spec.Selector, &spec.Template)
	c.history(*spec.RevisionHistoryLimit, spec.ProgressDeadlineSeconds, spec.MinReadySeconds)
	if len(set.Name) > maxCloneSetName {
		c.add(field.Invalid(metadataPath.Child("name"), set.Name,
			fmt.Sprintf("must be at most %d characters, so that its revisions' names fit in a label", maxCloneSetName)))
	}
	c.selectorAvoids(spec.Selector, "CloneSet",
		kruise.RevisionLabel, kruise.HashLabel, kruise.InstanceLabel, kruise.StateLabel, kruise.DeleteLabel)
	if _, marked := spec.Template.Labels[kruise.DeleteLabel]; marked {
		path := specPath.Child("template", "metadata", "labels").Key(kruise.DeleteLabel)
		c.add(field.Forbidden(path, "would have each pod replaced as soon as it is made"))
	}
	listed := sets.New[string]()
	for i, name := range spec.ScaleStrategy.PodsToDelete {
		c.unique(PodsToDeletePath.Index(i), name, listed)
	}
	if limit := spec.ScaleStrategy.MaxUnavailable; limit != nil {
		c.countOrPercent(scalePath.Child("maxUnavailable"), *limit)
	}
	c.cloneSetVersionFields(set)
	c.cloneSetUpdateStrategy(set)
	c.cloneSetUnsupportedFields(set)
	return c.errs
}

func (c *checks) cloneSetVersionFields(set *kruise.CloneSet) {
	refuse := func(given bool, path *field.Path, hint string) {
		if given {
			c.add(field.Forbidden(path, unknownField+" in "+set.APIVersion+hint))
		}
	}
	alpha := set.IsAlpha()
	strategy := set.Spec.UpdateStrategy
	scale := set.Spec.ScaleStrategy
	refuse(alpha && strategy.RollingUpdate != nil, updatePath.Child("rollingUpdate"),
		"; its fields go directly under updateStrategy")
	refuse(alpha && scale.EnablePVCReuse, scalePath.Child("enablePVCReuse"), "")
	refuse(alpha && scale.ExcludePreparingDelete, scalePath.Child("excludePreparingDelete"), "")
	refuse(!alpha && scale.DisablePVCReuse, scalePath.Child("disablePVCReuse"), "")
	for name, value := range jsonFields(reflect.ValueOf(strategy.Pace)) {
		refuse(!alpha && !isUnset(value), updatePath.Child(name), "; it goes under updateStrategy.rollingUpdate")
	}
}

func (c *checks) cloneSetUpdateStrategy(set *kruise.CloneSet) {
	policy, params := set.Rolling()
	path := cloneSetRollingPath(set)
	policyPath := updatePath.Child("type")
	if !set.IsAlpha() {
		oneOf(c, policyPath, set.Spec.UpdateStrategy.Type, kruise.RollingUpdateType, kruise.OnDeleteType)
		policyPath = path.Child("podUpdatePolicy")
	}
	oneOf(c, policyPath, policy, kruise.ReCreate, kruise.InPlaceIfPossible, kruise.InPlaceOnly)
	if params == nil {
		return
	}
	if !partitionPercent().MatchString(params.Partition.StrVal) {
		c.countOrPercent(path.Child("partition"), *params.Partition)
	}
	grace := params.InPlaceUpdateStrategy.GracePeriodSeconds
	c.atLeast(path.Child("inPlaceUpdateStrategy", "gracePeriodSeconds"), int64(grace), 0)
	surge := c.countOrPercent(path.Child("maxSurge"), *params.MaxSurge)
	unavailable := c.countOrPercent(path.Child("maxUnavailable"), *params.MaxUnavailable)
	some := *set.Spec.Replicas > 0
	if some && surge == 0 && unavailable == 0 {
		c.add(field.Invalid(path.Child("maxUnavailable"), *params.MaxUnavailable, noPodCouldBeReplaced))
	}
	if policy == kruise.InPlaceOnly && surge > 0 && (some || params.MaxSurge.Type == intstr.Int) {
		c.add(field.Invalid(path.Child("maxSurge"), *params.MaxSurge,
			"must be 0 with InPlaceOnly, which never replaces a pod"))
	}
}

// cloneSetUnsupportedFields refuses the Kruise features that berth does not implement.
func (c *checks) cloneSetUnsupportedFields(set *kruise.CloneSet) {
	refuse := func(path *field.Path, value reflect.Value, why string) {
		if !isUnset(value) {
			c.add(field.Forbidden(path, "berth does not support this: "+why))
		}
	}
	const (
		ordersUpdates = "it updates pods in one order, unready and young ones first"
		ordersStarts  = "containers start in the order of the list, without waiting"
	)
	refuse(specPath.Child("lifecycle"), reflect.ValueOf(set.Spec.Lifecycle),
		"the hooks would wait for ever for another controller")
	refuse(specPath.Child("volumeClaimTemplates"), reflect.ValueOf(set.Spec.VolumeClaimTemplates),
		"it makes no claim for each pod")
	if _, params := set.Rolling(); params != nil {
		path := cloneSetRollingPath(set)
		refuse(path.Child("priorityStrategy"), reflect.ValueOf(params.PriorityStrategy), ordersUpdates)
		refuse(path.Child("scatterStrategy"), reflect.ValueOf(params.ScatterStrategy), ordersUpdates)
	}
	const launchPriority = "apps.kruise.io/container-launch-priority"
	template := set.Spec.Template
	path := specPath.Child("template")
	refuse(metadataPath.Child("annotations").Key(launchPriority),
		reflect.ValueOf(set.Annotations[launchPriority]), ordersStarts)
	refuse(path.Child("metadata", "annotations").Key(launchPriority),
		reflect.ValueOf(template.Annotations[launchPriority]), ordersStarts)
	for i, container := range template.Spec.Containers {
		for j, env := range container.Env {
			given := env.Name == "KRUISE_CONTAINER_PRIORITY"
			at := path.Child("spec", "containers").Index(i).Child("env").Index(j)
			refuse(at, reflect.ValueOf(given), env.Name+" has no effect; "+ordersStarts)
		}
	}
}

func cloneSetRollingPath(set *kruise.CloneSet) *field.Path {
	if set.IsAlpha() {
		return updatePath
	}
	return updatePath.Child("rollingUpdate")
}

func validateCloneSetUpdate(next, old *kruise.CloneSet) field.ErrorList {
	errs := validation.ValidateImmutableField(next.Spec.Selector, old.Spec.Selector, specPath.Child("selector"))
	policy, _ := next.Rolling()
	if policy == kruise.InPlaceOnly && !DifferOnlyInImages(&next.Spec.Template.Spec, &old.Spec.Template.Spec) {
		errs = append(errs, field.Forbidden(specPath.Child("template", "spec"),
			"with InPlaceOnly nothing but the containers' images can change; use InPlaceIfPossible for this release"))
	}
	return errs
}

func cloneSetWarnings(set *kruise.CloneSet) (warnings []string) {
	var ignored []string
	gather := func(path *field.Path, fields reflect.Value, used ...string) {
		for name, value := range jsonFields(fields) {
			if !isUnset(value) && !slices.Contains(used, name) {
				ignored = append(ignored, path.Child(name).String())
			}
		}
	}
	gather(scalePath, reflect.ValueOf(set.Spec.ScaleStrategy), "podsToDelete", "maxUnavailable")
	if _, params := set.Rolling(); params != nil {
		path := cloneSetRollingPath(set).Child("inPlaceUpdateStrategy")
		gather(path, reflect.ValueOf(params.InPlaceUpdateStrategy), "gracePeriodSeconds")
	}
	for _, key := range slices.Sorted(maps.Keys(set.Annotations)) {
		if strings.HasPrefix(key, "apps.kruise.io/image-predownload-") {
			ignored = append(ignored, "the annotation "+key)
		}
	}
	if key := "apps.kruise.io/cloneset-scaling-exclude-preparing-delete"; set.Labels[key] != "" {
		ignored = append(ignored, "the label "+key)
	}
	if len(ignored) > 0 {
		const effect = "these are ignored, so pods are scaled and updated as if they were not set: "
		warnings = append(warnings, effect+strings.Join(ignored, ", "))
	}
	if limit := set.Spec.ScaleStrategy.MaxUnavailable; limit != nil && strings.TrimSuffix(limit.String(), "%") == "0" {
		warnings = append(warnings, "spec.scaleStrategy.maxUnavailable is 0, so no pod will be created")
	}
	return warnings
}

func cloneSetRow(set *kruise.CloneSet, now time.Time) []string {
	s := set.Status
	return append([]string{
		set.Name, count(*set.Spec.Replicas),
		count(s.UpdatedReplicas), count(s.UpdatedReadyReplicas), count(s.UpdatedAvailableReplicas),
		count(s.ReadyReplicas), count(s.Replicas), Age(set.CreationTimestamp, now),
	}, workloadCells(&set.Spec.Template, set.Spec.Selector)...)
}

func cloneSetPods(set *kruise.CloneSet) PodCounts {
	return PodCounts{
		Desired:         ptr.Deref(set.Spec.Replicas, 1),
		Current:         set.Status.Replicas,
		MinReadySeconds: set.Spec.MinReadySeconds,
	}
}

func cloneSetStrategy(set *kruise.CloneSet) strategy {
	s := strategy{
		deadline: set.Spec.ProgressDeadlineSeconds,
		onDelete: set.Spec.UpdateStrategy.Type == kruise.OnDeleteType,
	}
	policy, rolling := set.Rolling()
	if policy != kruise.InPlaceOnly {
		s.overlapRemedy = "use the policy InPlaceOnly, or a claim of the mode ReadWriteOncePod"
	}
	if rolling == nil {
		return s
	}
	s.paused = &rolling.Paused
	if surges(rolling.MaxSurge) {
		s.surgeRemedy = "use a maxSurge of 0"
	}
	return s
}

func cloneSetMetrics(set *kruise.CloneSet) Metrics {
	return Metrics{Prefix: "kruise_cloneset_", Conditions: true, Gauges: map[string]int64{
		"spec_replicas":             int64(*set.Spec.Replicas),
		"status_replicas":           int64(set.Status.Replicas),
		"status_replicas_available": int64(set.Status.AvailableReplicas),
		"status_replicas_ready":     int64(set.Status.ReadyReplicas),
		"status_replicas_updated":   int64(set.Status.UpdatedReplicas),
	}}
}

func exportCloneSet(set, _ *kruise.CloneSet) []string {
	set.Spec.ScaleStrategy.PodsToDelete = nil
	return []string{"a cluster needs OpenKruise for it"}
}
