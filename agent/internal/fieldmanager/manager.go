// Package fieldmanager does server-side apply, and records in metadata.managedFields who set which field.
//
// An object is tracked from its creation through Kubernetes' API, or else from its first server-side apply. What
// controllers, berth apply and the manifest folder create has no managedFields until then, and costs nothing here.
package fieldmanager

import (
	"errors"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/managedfields"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"

	"berth/specs"
)

// The subresources through which fields are written.
const (
	Scale               = "scale"
	EphemeralContainers = "ephemeralcontainers"
)

// Manager is who makes a write, and through which path.
type Manager struct {
	Name        string
	Kind        *specs.Kind
	Version     string
	Subresource string
}

// library returns apimachinery's field manager for the path.
func (m Manager) library() (*managedfields.FieldManager, error) {
	types, err := typeConverter()
	if err != nil {
		return nil, err
	}
	filters := map[fieldpath.APIVersion]fieldpath.Filter{}
	for _, version := range m.Kind.Versions() {
		filters[fieldpath.APIVersion(schema.GroupVersion{Group: m.Kind.Group, Version: version}.String())] = m.writable()
	}
	s := scheme{m.Kind}
	gvk := m.Kind.GroupKind().WithVersion(m.Version)
	return managedfields.NewDefaultFieldManager(types, s, s, s, gvk, gvk.GroupVersion(), m.Subresource, filters)
}

// writable passes the fields that a write through the path can change, and so own.
func (m Manager) writable() fieldpath.Filter {
	if m.Subresource == EphemeralContainers {
		return fieldpath.NewIncludeMatcherFilter(fieldpath.MakePrefixMatcherOrDie("spec", "ephemeralContainers"))
	}
	return fieldpath.NewExcludeSetFilter(fieldpath.NewSet(fieldpath.MakePathOrDie("status")))
}

// Update gives the manager the fields in which next differs from live, and sets next's managedFields. live is nil for
// a new object. As in Kubernetes it never fails: if the objects cannot be compared, the owners stay as they were.
func (m Manager) Update(live, next specs.Object) {
	if live == nil {
		live = scheme{m.Kind}.empty(m.Version)
	} else if len(live.GetManagedFields())+len(next.GetManagedFields()) == 0 {
		return
	}
	defaulted := specs.Copy(next)
	specs.Default(defaulted)
	if err := m.update(live, defaulted); err != nil {
		next.SetManagedFields(live.GetManagedFields())
		return
	}
	next.SetManagedFields(defaulted.GetManagedFields())
}

func (m Manager) update(live, next specs.Object) error {
	library, err := m.library()
	if err != nil {
		return err
	}
	_, err = library.Update(live, next, m.Name) // it sets next's managedFields
	return err
}

// Apply returns what live becomes when the manager applies a configuration, which is JSON that decodes as the kind.
// live is nil for a new object. A conflict with another manager is an error, unless force takes the field over.
func (m Manager) Apply(live specs.Object, configuration []byte, force bool) (specs.Object, error) {
	library, err := m.library()
	if err != nil {
		return nil, err
	}
	var applied unstructured.Unstructured
	if err := applied.UnmarshalJSON(configuration); err != nil {
		return nil, apierrors.NewBadRequest("an applied object must have apiVersion and kind")
	}
	if live == nil {
		live = scheme{m.Kind}.empty(m.Version)
	} else if len(live.GetManagedFields()) == 0 {
		live = withInferredOwners(live)
	}
	merged, err := library.Apply(specs.Convert(live, m.Version), &applied, m.Name, force)
	if _, isStatus := errors.AsType[*apierrors.StatusError](err); isStatus {
		return nil, err
	}
	if err != nil {
		return nil, apierrors.NewBadRequest(err.Error())
	}
	return merged.(specs.Object), nil
}
