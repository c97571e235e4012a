package specs

import (
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"
)

// What the kinds of the Gateway API share.

func gatewayKind(name, resource, shortName, columnNames string) Kind {
	return Kind{
		GroupVersionKind: schema.GroupVersionKind{Group: gatewayv1.GroupName, Version: "v1", Kind: name},
		Resource:         resource,
		ShortName:        shortName,
		Columns:          columns(columnNames, ""),
		olderVersions:    []string{"v1beta1"},
		sharesGroup:      true,
		retiredLoss:      notRouted,
	}
}

// relabelVersion converts between versions that have the same fields.
func relabelVersion[T Object](obj T, version string) T {
	converted := obj.DeepCopyObject().(T)
	kind := converted.GetObjectKind()
	kind.SetGroupVersionKind(kind.GroupVersionKind().GroupKind().WithVersion(version))
	return converted
}

func orDefault[T any](field **T, value T) {
	if *field == nil {
		*field = &value
	}
}

// gatewayReference checks the fields of a reference to another object. Those that are nil may be left out.
func (c *checks) gatewayReference(
	path *field.Path, group gatewayv1.Group, kind gatewayv1.Kind, namespace *gatewayv1.Namespace,
	name *gatewayv1.ObjectName,
) {
	if group != "" {
		c.matches(path.Child("group"), string(group), validation.IsDNS1123Subdomain)
	}
	c.matches(path.Child("kind"), string(kind), isKindName)
	optionalMatches(c, path.Child("namespace"), namespace, validation.IsDNS1123Label)
	optionalMatches(c, path.Child("name"), name, isObjectName)
}

func isKindName(kind string) []string { return validation.IsDNS1035Label(strings.ToLower(kind)) }

func isObjectName(name string) []string {
	if len(name) > validation.DNS1123SubdomainMaxLength {
		return []string{validation.MaxLenError(validation.DNS1123SubdomainMaxLength)}
	}
	return nil
}
