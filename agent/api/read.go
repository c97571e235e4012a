package api

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"

	"berth/specs"
	"berth/store"
)

// List is a list of objects as the API sends it.
type List[T any] struct {
	metav1.TypeMeta `json:",inline"`
	Metadata        metav1.ListMeta `json:"metadata"`
	Items           []T             `json:"items"`
}

// filter is the objects that a request selects.
type filter struct {
	key    specs.Key
	labels labels.Selector
	fields fields.Selector
}

func (c call) filter() (filter, error) { return c.filterOn(specs.Selectable(c.key.Kind.New())) }

// filterOn reads the selectors of a request for objects that have some known fields.
func (c call) filterOn(known fields.Set) (f filter, err error) {
	f.key = c.key
	f.labels, err = labels.Parse(c.param("labelSelector"))
	if err != nil {
		return f, apierrors.NewBadRequest("labelSelector: " + err.Error())
	}
	f.fields, err = fields.ParseSelector(c.param("fieldSelector"))
	if err != nil {
		return f, apierrors.NewBadRequest("fieldSelector: " + err.Error())
	}
	for _, requirement := range f.fields.Requirements() {
		if !known.Has(requirement.Field) {
			return f, apierrors.NewBadRequest(fmt.Sprintf("field label not supported: %s", requirement.Field))
		}
	}
	return f, nil
}

func (f filter) matches(obj specs.Object) bool {
	if obj == nil || specs.KindOf(obj) != f.key.Kind {
		return false
	}
	return (f.key.Namespace == "" || f.key.Namespace == obj.GetNamespace()) &&
		f.labels.Matches(labels.Set(obj.GetLabels())) &&
		(f.fields.Empty() || f.fields.Matches(specs.Selectable(obj)))
}

// pick returns the matching objects by name, but events in the order in which they first happened.
func (f filter) pick(records []specs.Record) []specs.Object {
	objects := []specs.Object{}
	for _, record := range records {
		if f.matches(record.Object) {
			objects = append(objects, record.Object)
		}
	}
	if f.key.Kind != specs.Events {
		slices.SortFunc(objects, func(a, b specs.Object) int { return specs.KeyOf(a).Compare(specs.KeyOf(b)) })
	}
	return objects
}

func (s *server) get(c call) error {
	record, ok := s.Store.Get(c.key)
	switch {
	case !ok:
		return c.notFound()
	case c.wantsTable():
		send(c, http.StatusOK, c.table(record.Object.GetResourceVersion(), record.Object))
	default:
		send(c, http.StatusOK, c.versioned(record.Object))
	}
	return nil
}

func (s *server) list(c call) error {
	f, err := c.filter()
	if err != nil {
		return err
	}
	if c.flag("watch") {
		return s.watch(c, f)
	}
	records, version := s.Store.List(c.key.Kind, c.key.Namespace)
	c.sendList(store.FormatVersion(version), f.pick(records))
	return nil
}

func (c call) sendList(version string, objects []specs.Object) {
	if c.wantsTable() {
		sendItems(c, c.table(version), c.table(version, objects...).Rows, true)
		return
	}
	for i, obj := range objects {
		objects[i] = c.versioned(obj)
	}
	sendItems(c, List[specs.Object]{
		TypeMeta: metav1.TypeMeta{APIVersion: c.apiVersion(), Kind: c.key.Kind.Kind + "List"},
		Metadata: metav1.ListMeta{ResourceVersion: version}, Items: []specs.Object{},
	}, objects, true)
}

// table is metav1.Table, with cells that are known to be text.
type table struct {
	metav1.TypeMeta `json:",inline"`
	Metadata        metav1.ListMeta                `json:"metadata"`
	Columns         []metav1.TableColumnDefinition `json:"columnDefinitions"`
	Rows            []row                          `json:"rows"`
}

type row struct {
	Cells  []string      `json:"cells"`
	Object metav1.Object `json:"object,omitempty"`
}

func (c call) wantsTable() bool { return strings.Contains(c.Request.Header.Get("Accept"), "as=Table") }

func newTable(version string, columns []metav1.TableColumnDefinition) table {
	return table{
		TypeMeta: metav1.TypeMeta{APIVersion: metav1.SchemeGroupVersion.String(), Kind: "Table"},
		Metadata: metav1.ListMeta{ResourceVersion: version},
		Columns:  columns,
		Rows:     []row{},
	}
}

func (c call) table(version string, objects ...specs.Object) table {
	t := newTable(version, c.key.Kind.Columns)
	include := metav1.IncludeObjectPolicy(c.param("includeObject"))
	for _, obj := range objects {
		r := row{Cells: specs.Row(obj, time.Now())}
		endpoints, ok := c.objects.Get(specs.Endpoints.Key(obj.GetNamespace(), obj.GetName()))
		if ok && c.key.Kind == specs.Services {
			r.Cells[specs.EndpointsColumn] = specs.EndpointsCell(endpoints.Object.(*corev1.Endpoints))
		}
		switch include {
		case metav1.IncludeNone:
		case metav1.IncludeObject:
			r.Object = c.versioned(obj)
		default:
			r.Object = &metav1.PartialObjectMetadata{
				TypeMeta:   metav1.TypeMeta{APIVersion: t.APIVersion, Kind: "PartialObjectMetadata"},
				ObjectMeta: *obj.(metav1.ObjectMetaAccessor).GetObjectMeta().(*metav1.ObjectMeta),
			}
		}
		t.Rows = append(t.Rows, r)
	}
	return t
}
