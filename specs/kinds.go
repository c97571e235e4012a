// Package specs understands manifests: it reads, defaults, validates and merges
// them, and holds the one table of kinds that drives the store, the API and the CLI.
package specs

import (
	"reflect"
	"slices"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"berth/specs/kruise"
)

// Object is a pointer to one of the API types in the table of kinds.
type Object interface {
	metav1.Object
	runtime.Object
}

// Kind is one row of the table of kinds.
type Kind struct {
	schema.GroupVersionKind
	Resource  string // the plural, as in API paths
	ShortName string
	// NodeWide objects are in no namespace.
	NodeWide bool
	// InAll says that "get all" lists the kind.
	InAll bool
	// Internal objects are written by the agent alone.
	Internal bool
	// Diagnostic objects are internal, and are not worth a commit of their own.
	Diagnostic bool
	Columns    []metav1.TableColumnDefinition

	olderVersions []string
	goType        reflect.Type
	isWorkload    bool
	rules         rules[Object]
}

// rules is what differs between kinds. A kind leaves out what it does not have.
type rules[T Object] struct {
	setDefaults    func(T)
	validate       func(T) field.ErrorList
	validateUpdate func(next, old T) field.ErrorList
	warnings       func(T) []string
	convert        func(obj T, version string) T
	workload       func(T) Workload
	row            func(obj T, now time.Time) []string
	selectable     func(T) fields.Set
}

// The kinds that berth stores.
var (
	Pods = define(Kind{
		GroupVersionKind: corev1.SchemeGroupVersion.WithKind("Pod"),
		Resource:         "pods", ShortName: "po", Columns: podColumns, InAll: true,
	}, rules[*corev1.Pod]{
		setDefaults: defaultPod, validate: validatePod, validateUpdate: validatePodUpdate,
		row: podRow, selectable: podFields,
	})
	ReplicationControllers = define(Kind{
		GroupVersionKind: corev1.SchemeGroupVersion.WithKind("ReplicationController"),
		Resource:         "replicationcontrollers", ShortName: "rc", Columns: setColumns, InAll: true,
	}, rules[*corev1.ReplicationController]{
		setDefaults: defaultController, validate: validateController,
		workload: controllerWorkload, row: controllerRow,
	})
	Services = define(Kind{
		GroupVersionKind: corev1.SchemeGroupVersion.WithKind("Service"),
		Resource:         "services", ShortName: "svc", Columns: serviceColumns, InAll: true,
	}, rules[*corev1.Service]{
		setDefaults: defaultService, validate: validateService, validateUpdate: validateServiceUpdate, warnings: serviceWarnings,
		row: serviceRow, selectable: serviceFields,
	})
	Deployments = define(Kind{
		GroupVersionKind: appsv1.SchemeGroupVersion.WithKind("Deployment"),
		Resource:         "deployments", ShortName: "deploy", Columns: deploymentColumns, InAll: true,
	}, rules[*appsv1.Deployment]{
		setDefaults: defaultDeployment, validate: validateDeployment, validateUpdate: validateDeploymentUpdate,
		workload: deploymentWorkload, row: deploymentRow,
	})
	ReplicaSets = define(Kind{
		GroupVersionKind: appsv1.SchemeGroupVersion.WithKind("ReplicaSet"),
		Resource:         "replicasets", ShortName: "rs", Columns: setColumns, InAll: true,
	}, rules[*appsv1.ReplicaSet]{
		setDefaults: defaultSet, validate: validateSet, validateUpdate: validateSetUpdate,
		workload: setWorkload, row: setRow,
	})
	CloneSets = define(Kind{
		GroupVersionKind: schema.GroupVersionKind{Group: kruise.Group, Version: kruise.V1Beta1, Kind: "CloneSet"},
		Resource:         "clonesets", ShortName: "clone", Columns: cloneSetColumns, InAll: true, olderVersions: []string{kruise.V1Alpha1},
	}, rules[*kruise.CloneSet]{
		setDefaults: defaultCloneSet, validate: validateCloneSet, validateUpdate: validateCloneSetUpdate, warnings: cloneSetWarnings,
		convert: (*kruise.CloneSet).In, workload: cloneSetWorkload, row: cloneSetRow,
	})
	ControllerRevisions = define(Kind{
		GroupVersionKind: appsv1.SchemeGroupVersion.WithKind("ControllerRevision"),
		Resource:         "controllerrevisions", Columns: revisionColumns, Internal: true,
	}, rules[*appsv1.ControllerRevision]{row: revisionRow})
	Namespaces = define(Kind{
		GroupVersionKind: corev1.SchemeGroupVersion.WithKind("Namespace"),
		Resource:         "namespaces", ShortName: "ns", Columns: namespaceColumns, NodeWide: true,
	}, rules[*corev1.Namespace]{setDefaults: defaultNamespace, validate: validateNamespace, row: namespaceRow})
	ConfigMaps = define(Kind{
		GroupVersionKind: corev1.SchemeGroupVersion.WithKind("ConfigMap"),
		Resource:         "configmaps", ShortName: "cm", Columns: configMapColumns,
	}, rules[*corev1.ConfigMap]{validate: validateConfigMap, validateUpdate: validateConfigMapUpdate, row: configMapRow})
	Secrets = define(Kind{
		GroupVersionKind: corev1.SchemeGroupVersion.WithKind("Secret"),
		Resource:         "secrets", Columns: secretColumns,
	}, rules[*corev1.Secret]{
		setDefaults: defaultSecret, validate: validateSecret, validateUpdate: validateSecretUpdate, warnings: secretWarnings,
		row: secretRow, selectable: secretFields,
	})
	Claims = define(Kind{
		GroupVersionKind: corev1.SchemeGroupVersion.WithKind("PersistentVolumeClaim"),
		Resource:         "persistentvolumeclaims", ShortName: "pvc", Columns: claimColumns,
	}, rules[*corev1.PersistentVolumeClaim]{setDefaults: defaultClaim, validate: validateClaim, validateUpdate: validateClaimUpdate, row: claimRow})
	Volumes = define(Kind{
		GroupVersionKind: corev1.SchemeGroupVersion.WithKind("PersistentVolume"),
		Resource:         "persistentvolumes", ShortName: "pv", Columns: volumeColumns, NodeWide: true,
	}, rules[*corev1.PersistentVolume]{setDefaults: defaultVolume, validate: validateVolume, validateUpdate: validateVolumeUpdate, row: volumeRow})
	Endpoints = define(Kind{
		GroupVersionKind: corev1.SchemeGroupVersion.WithKind("Endpoints"),
		Resource:         "endpoints", ShortName: "ep", Columns: endpointsColumns, Internal: true, Diagnostic: true,
	}, rules[*corev1.Endpoints]{row: endpointsRow})
	EndpointSlices = define(Kind{
		GroupVersionKind: discoveryv1.SchemeGroupVersion.WithKind("EndpointSlice"),
		Resource:         "endpointslices", Columns: sliceColumns, Internal: true, Diagnostic: true,
	}, rules[*discoveryv1.EndpointSlice]{row: sliceRow})
	Events = define(Kind{
		GroupVersionKind: corev1.SchemeGroupVersion.WithKind("Event"),
		Resource:         "events", ShortName: "ev", Columns: eventColumns, Internal: true, Diagnostic: true,
	}, rules[*corev1.Event]{row: eventRow, selectable: eventFields})
)

// Kinds lists every kind, in the order that "get all" prints them.
func Kinds() []*Kind {
	return []*Kind{
		Pods, ReplicationControllers, Services, Deployments, ReplicaSets, CloneSets, ControllerRevisions,
		Namespaces, ConfigMaps, Secrets, Claims, Volumes, Endpoints, EndpointSlices, Events,
	}
}

// define completes a row, so that its rules can be called on any Object of its kind.
func define[T Object](kind Kind, typed rules[T]) *Kind {
	kind.goType, kind.isWorkload = reflect.TypeFor[T](), typed.workload != nil
	kind.rules = rules[Object]{
		setDefaults: func(obj Object) {
			if typed.setDefaults != nil {
				typed.setDefaults(obj.(T))
			}
		},
		validate: erase(typed.validate),
		validateUpdate: func(next, old Object) field.ErrorList {
			if typed.validateUpdate == nil {
				return nil
			}
			return typed.validateUpdate(next.(T), old.(T))
		},
		warnings:   erase(typed.warnings),
		convert:    func(obj Object, version string) Object { return typed.convert(obj.(T), version) },
		workload:   erase(typed.workload),
		row:        func(obj Object, now time.Time) []string { return typed.row(obj.(T), now) },
		selectable: erase(typed.selectable),
	}
	return &kind
}

func erase[T Object, Result field.ErrorList | []string | Workload | fields.Set](rule func(T) Result) func(Object) Result {
	return func(obj Object) (result Result) {
		if rule != nil {
			result = rule(obj.(T))
		}
		return result
	}
}

func findKind(matches func(*Kind) bool) (*Kind, bool) {
	kinds := Kinds()
	if i := slices.IndexFunc(kinds, matches); i >= 0 {
		return kinds[i], true
	}
	return nil, false
}

// KindOf returns the row for an object. It panics on a type that is not in the table.
func KindOf(obj Object) *Kind {
	goType := reflect.TypeOf(obj)
	kind, ok := findKind(func(k *Kind) bool { return k.goType == goType })
	if !ok {
		panic("specs: no kind has the type " + goType.String())
	}
	return kind
}

// KindFor returns the row with the given apiVersion and kind.
func KindFor(apiVersion, kind string) (*Kind, bool) {
	return findKind(func(k *Kind) bool { return k.Kind == kind && k.serves(apiVersion) })
}

// KindNamed returns the row that a user means by a word such as "deploy",
// "Deployment" or "deployments.v1.apps".
func KindNamed(word string) (*Kind, bool) {
	name, group, _ := strings.Cut(strings.ToLower(word), ".")
	return findKind(func(k *Kind) bool {
		return name != "" && slices.Contains([]string{k.Resource, k.Singular(), k.ShortName}, name) && (group == "" || group == k.Group ||
			slices.ContainsFunc(k.Versions(), func(version string) bool { return group == version+"."+k.Group }))
	})
}

// Key returns the key of an object of this kind. The namespace is dropped if the kind has none.
func (k *Kind) Key(namespace, name string) Key {
	if k.NodeWide {
		namespace = ""
	}
	return Key{k, namespace, name}
}

// New returns an empty object of this kind.
func (k *Kind) New() Object {
	obj := reflect.New(k.goType.Elem()).Interface().(Object)
	obj.GetObjectKind().SetGroupVersionKind(k.GroupVersionKind)
	return obj
}

// IsWorkload reports whether objects of this kind keep a number of pods.
func (k *Kind) IsWorkload() bool { return k.isWorkload }

// APIVersion is the kind's group and version as a manifest spells them.
func (k *Kind) APIVersion() string { return k.GroupVersion().String() }

// Singular is the kind's name in lower case.
func (k *Kind) Singular() string { return strings.ToLower(k.Kind) }

// GroupResource names the kind in API errors.
func (k *Kind) GroupResource() schema.GroupResource {
	return schema.GroupResource{Group: k.Group, Resource: k.Resource}
}

// Qualified is the kind as kubectl prints it: "deployment.apps".
func (k *Kind) Qualified() string {
	return schema.GroupResource{Group: k.Group, Resource: k.Singular()}.String()
}

// Ref names an object as kubectl prints it: "deployment.apps/web".
func Ref(obj Object) string { return KindOf(obj).Qualified() + "/" + obj.GetName() }

// Copy returns a deep copy of an object.
func Copy(obj Object) Object { return obj.DeepCopyObject().(Object) }

// part returns an object's Spec or Status. It is not valid for a kind that has none.
func part(obj Object, name string) reflect.Value {
	return reflect.ValueOf(obj).Elem().FieldByName(name)
}
