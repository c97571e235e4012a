package openapi

import (
	"reflect"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"berth/specs"
)

// Resource is a kind in one of its versions.
type Resource struct {
	Kind     schema.GroupVersionKind
	Plural   string
	Type     reflect.Type // a struct
	NodeWide bool
	ReadOnly bool
}

// Resources lists the Node, and each version of each kind in the table.
func Resources() []Resource {
	resources := []Resource{{
		Kind:     corev1.SchemeGroupVersion.WithKind("Node"),
		Plural:   "nodes",
		Type:     reflect.TypeFor[corev1.Node](),
		NodeWide: true,
		ReadOnly: true,
	}}
	for _, kind := range specs.Kinds() {
		for _, version := range kind.Versions() {
			resources = append(resources, Resource{
				Kind:     kind.GroupKind().WithVersion(version),
				Plural:   kind.Resource,
				Type:     reflect.TypeOf(kind.New()).Elem(),
				NodeWide: kind.NodeWide,
				ReadOnly: kind.Internal,
			})
		}
	}
	return resources
}

// isBuiltIn reports whether a cluster has the resource without a CustomResourceDefinition.
func (r Resource) isBuiltIn() bool {
	return strings.HasPrefix(r.Type.PkgPath(), "k8s.io/api/") || r.Kind.Group == specs.Autoscalers.Group
}
