// Package specs understands manifests: it reads, defaults, validates and merges
// them, and holds the one table of kinds that drives the store, the API and the CLI.
package specs

import (
	"cmp"
	"reflect"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation/field"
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
	// NodeWide objects are cluster-scoped: they are in no namespace.
	NodeWide bool
	// InAll says that "get all" lists the kind.
	InAll bool
	// Internal objects are written by the agent alone.
	Internal bool
	// Diagnostic objects are internal, and a change to one does not cause a commit by itself.
	Diagnostic bool
	Columns    []metav1.TableColumnDefinition

	olderVersions []string
	// versionedFields are the fields of the spec whose layout differs between the kind's versions.
	versionedFields []string
	// sharesGroup says that the kind's API group has many custom resources that berth does not know. An unknown
	// kind in that group is then skipped, unless it looks like a misspelling of this one.
	sharesGroup bool
	// retiredLoss, if it is set, has the versions that berth does not serve skipped, and says what follows from that.
	// An earlier release skipped the whole kind, and the other objects in such files must still be applied.
	retiredLoss string
	// storedOnly says that no controller acts on the kind. So its fields need no support level, and a manifest that
	// has its name and another apiVersion is skipped.
	storedOnly bool
	// validateName replaces the rule that a name is a DNS subdomain.
	validateName func(name string, isPrefix bool) []string
	// serverAnnotations are written by a cluster's controller, and so are dropped from manifests.
	serverAnnotations []string
	// templatePath is where a workload has its pod template, if that is not spec.template.
	templatePath *field.Path
	// selectsNodes says that a workload runs a pod on each node that its template selects. See Node.Mismatch.
	selectsNodes bool
	// annotationsAreSpec makes a change of the annotations raise the generation.
	annotationsAreSpec bool
	// metricLabel is MetricLabel, if that is not the singular.
	metricLabel string
	// runsOnce is RunsOnce.
	runsOnce bool

	// The rest is filled in by define.
	goType    reflect.Type
	abilities abilities
	rules     rules[Object]
}

// allKinds is the table of kinds, in the order that "get all" prints them. Each is defined in a file of its name.
var allKinds = []*Kind{
	Pods, ReplicationControllers, Services, DaemonSets, Deployments, ReplicaSets, StatefulSets, CloneSets,
	CronJobs, Jobs, ControllerRevisions, Ingresses, HTTPRoutes, Gateways, ReferenceGrants,
	Namespaces, ConfigMaps, Secrets, Claims, Volumes, Endpoints, EndpointSlices, Events,
	NetworkPolicies, VolumeSnapshots, ServiceAccounts, Roles, RoleBindings, ClusterRoles, ClusterRoleBindings,
	DisruptionBudgets, Autoscalers, LimitRanges, ResourceQuotas,
	PriorityClasses, StorageClasses, IngressClasses, RuntimeClasses,
}

// Kinds returns the table of kinds, in the order that "get all" prints them.
func Kinds() []*Kind { return slices.Clone(allKinds) }

func findKind(matches func(*Kind) bool) (*Kind, bool) {
	if i := slices.IndexFunc(allKinds, matches); i >= 0 {
		return allKinds[i], true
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
		names := []string{k.Resource, k.Singular(), k.ShortName}
		return name != "" && slices.Contains(names, name) && (group == "" || group == k.Group ||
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

// APIVersion is the kind's group and version as a manifest spells them.
func (k *Kind) APIVersion() string { return k.GroupVersion().String() }

// Singular is the kind's name in lower case.
func (k *Kind) Singular() string { return strings.ToLower(k.Kind) }

// MetricLabel is the Prometheus label that has an object's name.
func (k *Kind) MetricLabel() string { return cmp.Or(k.metricLabel, k.Singular()) }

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

// structField returns an object's Spec or Status. The value is invalid for a kind that has no such field.
func structField(obj Object, name string) reflect.Value {
	return reflect.ValueOf(obj).Elem().FieldByName(name)
}
