package specs

import (
	"encoding/json"
	"reflect"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

// rules is what differs between kinds. A kind leaves out what it does not have; only row is required.
type rules[T Object] struct {
	setDefaults    func(T)
	validate       func(T) field.ErrorList
	validateUpdate func(next, old T) field.ErrorList
	warnings       func(T) []string
	// dropDisabled removes the fields that Kubernetes drops while their feature gate is off, and warns of them.
	dropDisabled func(T) []string
	// initStatus gives a new object its first status.
	initStatus func(T)
	// observe completes the status of an admitted object whose kind has no controller to do that.
	observe func(T)
	// generate fills in what is made of a new object's identity, such as a Job's selector.
	generate func(T)
	// inherit carries over what the agent has chosen, such as an address, to an update that does not repeat it.
	inherit func(next, old T)
	// convert is required of a kind with olderVersions.
	convert func(obj T, version string) T

	// rewriteManifest changes a manifest before it is applied. obj is the same manifest, decoded and defaulted.
	rewriteManifest func(obj T, manifest json.RawMessage) json.RawMessage
	// ambiguousLists names the lists in the spec that apply must replace whole. See withoutAmbiguousLists.
	ambiguousLists func(T) []string
	// row returns a cell for each of the kind's Columns.
	row        func(obj T, now time.Time) []string
	selectable func(T) fields.Set
	milestone  func(T) string
	metrics    func(T) Metrics
	// export removes what this node has added to an object, and says what a cluster needs for it.
	export func(obj, applied T) []string

	// The abilities of a workload, which are independent of each other: a DaemonSet has no replicas, and a CronJob
	// no selector. The pointers lead into the object. pods goes with template.
	template func(T) *corev1.PodTemplateSpec
	pods     func(T) PodCounts
	selector func(T) *metav1.LabelSelector
	replicas func(T) *int32
	strategy func(T) strategy
}

// define completes a row, so that its rules can be called on any Object of its kind.
// A rule that the kind lacks does nothing, and returns the zero value.
func define[T Object](kind Kind, typed rules[T]) *Kind {
	kind.goType = reflect.TypeFor[T]()
	kind.abilities = abilities{
		template: typed.template != nil,
		selector: typed.selector != nil,
		replicas: typed.replicas != nil,
		rollouts: typed.strategy != nil,
	}
	kind.rules = rules[Object]{
		setDefaults: eraseSetter(typed.setDefaults),
		initStatus:  eraseSetter(typed.initStatus),
		observe:     eraseSetter(typed.observe),
		generate:    eraseSetter(typed.generate),
		inherit: func(next, old Object) {
			if typed.inherit != nil {
				typed.inherit(next.(T), old.(T))
			}
		},
		rewriteManifest: func(obj Object, manifest json.RawMessage) json.RawMessage {
			if typed.rewriteManifest == nil {
				return manifest
			}
			return typed.rewriteManifest(obj.(T), manifest)
		},
		convert:        func(obj Object, version string) Object { return typed.convert(obj.(T), version) },
		row:            func(obj Object, now time.Time) []string { return typed.row(obj.(T), now) },
		validateUpdate: erasePair(typed.validateUpdate),
		export:         erasePair(typed.export),
		validate:       erase(typed.validate),
		warnings:       erase(typed.warnings),
		dropDisabled:   erase(typed.dropDisabled),
		ambiguousLists: erase(typed.ambiguousLists),
		selectable:     erase(typed.selectable),
		milestone:      erase(typed.milestone),
		metrics:        erase(typed.metrics),
		template:       erase(typed.template),
		pods:           erase(typed.pods),
		selector:       erase(typed.selector),
		replicas:       erase(typed.replicas),
		strategy:       erase(typed.strategy),
	}
	return &kind
}

func erase[T Object, Result any](rule func(T) Result) func(Object) Result {
	return func(obj Object) (result Result) {
		if rule != nil {
			result = rule(obj.(T))
		}
		return result
	}
}

func erasePair[T Object, Result any](rule func(a, b T) Result) func(a, b Object) Result {
	return func(a, b Object) (result Result) {
		if rule != nil {
			result = rule(a.(T), b.(T))
		}
		return result
	}
}

func eraseSetter[T Object](rule func(T)) func(Object) {
	return func(obj Object) {
		if rule != nil {
			rule(obj.(T))
		}
	}
}

// Default fills in what Kubernetes fills in.
//
// The defaults of a pod template feed its hash. Changing one, or adding one for
// a field that is already accepted, would roll every workload at the next apply.
func Default(obj Object) { KindOf(obj).rules.setDefaults(obj) }

// Milestone returns the part of an object's status that must survive a lost store, because it decides what happens
// next: a pod that has ended is not run again, and a completed rollout is not undone.
func Milestone(obj Object) string { return KindOf(obj).rules.milestone(obj) }

// Metrics is an object's Prometheus metrics, with kube-state-metrics' names where those exist.
type Metrics struct {
	// Prefix begins each name.
	Prefix string
	Gauges map[string]int64
	// Owner and Conditions ask for the series "owner" and "status_condition".
	Owner, Conditions bool
	// Samples are those that have labels of their own.
	Samples []Sample
}

// Sample is one value of a metric.
type Sample struct {
	Name   string
	Labels map[string]string
	Value  int64
}

// MetricsOf returns a workload's metrics. Other kinds have none here.
func MetricsOf(obj Object) Metrics { return KindOf(obj).rules.metrics(obj) }

// Export removes from an object what this node has added to its spec, and returns what a cluster needs for it.
// applied is the manifest that was last applied to it, or an empty object of its kind.
func Export(obj, applied Object) (needs []string) {
	if template, ok := PodTemplateOf(obj); ok {
		delete(template.Annotations, ConfigHashAnnotation)
		delete(template.Annotations, RestartedAtAnnotation)
	}
	return KindOf(obj).rules.export(obj, applied)
}
