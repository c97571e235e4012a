// Package openapi derives the OpenAPI schemas of the API's kinds from their Go types. It keeps nothing between calls.
package openapi

import (
	"encoding/json"
	"maps"
	"reflect"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/kube-openapi/pkg/util"
	"k8s.io/kube-openapi/pkg/validation/spec"
)

const (
	kindExtension          = "x-kubernetes-group-version-kind"
	listTypeExtension      = "x-kubernetes-list-type"
	listKeysExtension      = "x-kubernetes-list-map-keys"
	mapTypeExtension       = "x-kubernetes-map-type"
	patchStrategyExtension = "x-kubernetes-patch-strategy"
	patchKeyExtension      = "x-kubernetes-patch-merge-key"
)

const referencePrefix = "#/components/schemas/"

// Schemas returns the schemas of some resources, and of all the types that they refer to, by name.
func Schemas(resources []Resource) map[string]*spec.Schema {
	b := builder{schemas: map[string]*spec.Schema{}, markers: readMarkers()}
	kinds := map[string][]schema.GroupVersionKind{} // one Go type may serve several versions
	for _, resource := range resources {
		b.schemaOf(resource.Type)
		name := nameOf(resource.Type)
		kinds[name] = append(kinds[name], resource.Kind)
	}
	for name, all := range kinds {
		b.schemas[name].AddExtension(kindExtension, untypedKinds(all))
	}
	return b.schemas
}

// untypedKinds has the form that decoded JSON has, which is the only one that kube-openapi's readers take.
func untypedKinds(kinds []schema.GroupVersionKind) (untyped []any) {
	for _, kind := range kinds {
		untyped = append(untyped, map[string]any{"group": kind.Group, "version": kind.Version, "kind": kind.Kind})
	}
	return untyped
}

// nameOf returns the name of a type's schema, as in io.k8s.api.core.v1.Pod.
func nameOf(t reflect.Type) string { return util.ToRESTFriendlyName(t.PkgPath() + "." + t.Name()) }

type builder struct {
	schemas map[string]*spec.Schema
	markers map[string]markers
}

// schemaOf returns the schema of a value. That of a named struct is a reference.
func (b builder) schemaOf(t reflect.Type) *spec.Schema {
	switch t.Kind() {
	case reflect.Pointer:
		return b.schemaOf(t.Elem())
	case reflect.String:
		return spec.StringProperty()
	case reflect.Bool:
		return spec.BooleanProperty()
	case reflect.Int32, reflect.Uint16:
		return spec.Int32Property()
	case reflect.Int64, reflect.Int:
		return spec.Int64Property()
	case reflect.Map:
		return spec.MapProperty(b.schemaOf(t.Elem()))
	case reflect.Slice:
		if t.Elem().Kind() == reflect.Uint8 {
			return spec.StrFmtProperty("byte")
		}
		return spec.ArrayProperty(b.schemaOf(t.Elem()))
	case reflect.Struct:
		if t.Name() == "" {
			return b.structSchema(t)
		}
		return b.reference(t)
	default:
		panic("openapi: no schema for the type " + t.String())
	}
}

func (b builder) reference(t reflect.Type) *spec.Schema {
	name := nameOf(t)
	if _, known := b.schemas[name]; !known {
		b.schemas[name] = nil // a type may refer to itself
		b.schemas[name] = b.structSchema(t)
	}
	return spec.RefSchema(referencePrefix + name)
}

// The optional methods by which Kubernetes' types describe themselves.
type (
	documented interface{ SwaggerDoc() map[string]string }
	scalar     interface {
		OpenAPISchemaType() []string
		OpenAPISchemaFormat() string
	}
	union interface{ OpenAPIV3OneOfTypes() []string }
)

// descriptions has those of a struct's fields by their JSON names, and its own under "".
func descriptions(t reflect.Type) map[string]string {
	if d, ok := reflect.TypeAssert[documented](reflect.New(t)); ok {
		return d.SwaggerDoc()
	}
	return nil
}

func (b builder) structSchema(t reflect.Type) *spec.Schema {
	s := new(spec.Schema).Typed("object", "").WithDescription(descriptions(t)[""])
	if encodesItself(t) {
		setEncodedType(s, t)
		return s
	}
	for _, f := range fieldsOf(t) {
		marked := f.impliedMarkers()
		maps.Copy(marked, b.markers[f.path()])
		s.SetProperty(f.name, *b.fieldSchema(f, marked))
		if marked[requiredMarker] == "true" {
			s.AddRequired(f.name)
		}
	}
	b.markers[nameOf(t)].applyTo(s)
	return s
}

// encodesItself reports whether a struct's JSON is not its fields, as with a time or a quantity.
func encodesItself(t reflect.Type) bool {
	return reflect.PointerTo(t).Implements(reflect.TypeFor[json.Unmarshaler]())
}

func setEncodedType(s *spec.Schema, t reflect.Type) {
	if v, ok := reflect.TypeAssert[scalar](reflect.New(t)); ok {
		s.Type, s.Format = v.OpenAPISchemaType(), v.OpenAPISchemaFormat()
	}
	if v, ok := reflect.TypeAssert[union](reflect.New(t)); ok {
		s.Type = nil
		for _, name := range v.OpenAPIV3OneOfTypes() {
			s.OneOf = append(s.OneOf, *new(spec.Schema).Typed(name, ""))
		}
	}
}

func (b builder) fieldSchema(f field, marked markers) *spec.Schema {
	s := b.schemaOf(f.Type)
	if s.Ref.String() != "" { // whatever stands beside a reference is ignored
		s = spec.ComposedSchema(*s)
	}
	s.Description = descriptions(f.parent)[f.name]
	if strategy := f.Tag.Get("patchStrategy"); strategy != "" {
		s.AddExtension(patchStrategyExtension, strategy)
	}
	if key := f.Tag.Get("patchMergeKey"); key != "" {
		s.AddExtension(patchKeyExtension, key)
	}
	marked.applyTo(s)
	return s
}

// field is a field of a JSON object, and parent the struct that declares it.
type field struct {
	reflect.StructField
	parent     reflect.Type
	name       string
	omitsEmpty bool
}

func (f field) path() string { return nameOf(f.parent) + "." + f.name }

// fieldsOf returns a struct's fields. Those of an inlined struct count as its own.
func fieldsOf(t reflect.Type) (fields []field) {
	for declared := range t.Fields() {
		name, options, _ := strings.Cut(declared.Tag.Get("json"), ",")
		switch {
		case declared.Anonymous && name == "":
			fields = append(fields, fieldsOf(declared.Type)...)
		case name != "" && name != "-":
			fields = append(fields, field{declared, t, name, strings.Contains(options, "omit")})
		}
	}
	return fields
}
