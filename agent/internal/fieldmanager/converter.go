package fieldmanager

import (
	"encoding/json"
	"errors"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/managedfields"

	"berth/agent/internal/openapi"
	"berth/specs"
)

// typeConverter knows how the lists and maps of each kind merge. It is built at its first use, and holds no more of
// the schemas than that.
var typeConverter = sync.OnceValues(func() (managedfields.TypeConverter, error) {
	writable := slices.DeleteFunc(openapi.Resources(), func(r openapi.Resource) bool { return r.ReadOnly })
	return managedfields.NewTypeConverter(openapi.Schemas(writable), false)
})

// scheme is what the library needs of a runtime.Scheme, for one row of the table of kinds.
type scheme struct{ kind *specs.Kind }

func (s scheme) empty(version string) specs.Object {
	obj := s.kind.New()
	obj.GetObjectKind().SetGroupVersionKind(s.kind.GroupKind().WithVersion(version))
	return obj
}

// New implements runtime.ObjectCreater.
func (s scheme) New(gvk schema.GroupVersionKind) (runtime.Object, error) {
	return s.empty(gvk.Version), nil
}

// Default implements runtime.ObjectDefaulter. Admission adds the defaults.
func (scheme) Default(runtime.Object) {}

// ConvertToVersion implements runtime.ObjectConvertor. The result is always of the kind's Go type.
func (s scheme) ConvertToVersion(in runtime.Object, target runtime.GroupVersioner) (runtime.Object, error) {
	gvk, _ := target.KindForGroupVersionKinds([]schema.GroupVersionKind{s.kind.GroupVersionKind})
	if kind, _ := specs.KindFor(gvk.ToAPIVersionAndKind()); kind != s.kind {
		return nil, runtime.NewNotRegisteredErrForKind("berth", gvk) // the library drops such an entry
	}
	merged, isUntyped := in.(runtime.Unstructured)
	if !isUntyped {
		return specs.Convert(in.(specs.Object), gvk.Version), nil
	}
	data, err := json.Marshal(merged.UnstructuredContent())
	if err != nil {
		return nil, err
	}
	obj, errs := s.kind.DecodeStored(data)
	return specs.Convert(obj, gvk.Version), specs.FirstErrors(errs).ToAggregate()
}

// Convert implements runtime.ObjectConvertor. The library does not call it.
func (scheme) Convert(_, _, _ any) error { return errors.ErrUnsupported }

// ConvertFieldLabel implements runtime.ObjectConvertor. The library does not call it.
func (scheme) ConvertFieldLabel(schema.GroupVersionKind, string, string) (string, string, error) {
	return "", "", errors.ErrUnsupported
}
