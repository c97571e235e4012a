package openapi

import (
	"path"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/kube-openapi/pkg/validation/spec"
)

// Document is the OpenAPI 3 document of one group and version. Of the operations it has only those on one object that
// clients look for: a GET leads kubectl explain to a schema, and a PATCH says which options and patches the server has.
type Document struct {
	Version string `json:"openapi"`
	Info    struct {
		Title   string `json:"title"`
		Version string `json:"version"`
	} `json:"info"`
	Paths      map[string]pathItem `json:"paths"`
	Components struct {
		Schemas map[string]*spec.Schema `json:"schemas"`
	} `json:"components"`
}

type pathItem struct {
	Parameters []parameter `json:"parameters"`
	Get        operation   `json:"get"`
	Patch      *operation  `json:"patch,omitempty"`
}

type operation struct {
	Kind        metav1.GroupVersionKind `json:"x-kubernetes-group-version-kind"`
	Parameters  []parameter             `json:"parameters,omitempty"`
	RequestBody body                    `json:"requestBody,omitzero"`
	Responses   map[string]body         `json:"responses"`
}

type parameter struct {
	Name     string       `json:"name"`
	In       string       `json:"in"`
	Required bool         `json:"required,omitempty"`
	Schema   *spec.Schema `json:"schema"`
}

type body struct {
	Description string               `json:"description,omitempty"`
	Content     map[string]mediaType `json:"content"`
}

type mediaType struct {
	Schema *spec.Schema `json:"schema,omitempty"`
}

// NewDocument describes the resources of a group and version, which are served under root.
func NewDocument(gv schema.GroupVersion, root, serverVersion string) Document {
	resources := slices.DeleteFunc(Resources(), func(r Resource) bool { return r.Kind.GroupVersion() != gv })
	doc := Document{Version: "3.0.0", Paths: map[string]pathItem{}}
	doc.Info.Title, doc.Info.Version = "berth", serverVersion
	doc.Components.Schemas = Schemas(resources)
	for _, r := range resources {
		item := pathItem{Parameters: []parameter{pathParameter("name")}, Get: r.get()}
		scope := ""
		if !r.NodeWide {
			scope = "namespaces/{namespace}"
			item.Parameters = append(item.Parameters, pathParameter("namespace"))
		}
		if !r.ReadOnly {
			item.Patch = r.patch()
		}
		doc.Paths[path.Join(root, scope, r.Plural, "{name}")] = item
	}
	return doc
}

func pathParameter(name string) parameter {
	return parameter{Name: name, In: "path", Required: true, Schema: spec.StringProperty()}
}

func (r Resource) get() operation {
	content := map[string]mediaType{"application/json": {spec.RefSchema(referencePrefix + nameOf(r.Type))}}
	return operation{Kind: metav1.GroupVersionKind(r.Kind), Responses: map[string]body{"200": {"OK", content}}}
}

func (r Resource) patch() *operation {
	op := r.get()
	op.Parameters = []parameter{
		{Name: "dryRun", In: "query", Schema: spec.StringProperty()},
		{Name: "fieldManager", In: "query", Schema: spec.StringProperty()},
		{Name: "fieldValidation", In: "query", Schema: spec.StringProperty()},
		{Name: "force", In: "query", Schema: spec.BooleanProperty()},
	}
	op.RequestBody.Content = map[string]mediaType{
		string(types.ApplyYAMLPatchType): {},
		string(types.JSONPatchType):      {},
		string(types.MergePatchType):     {},
	}
	if r.isBuiltIn() { // so that kubectl apply merges a custom resource as it does in a cluster
		op.RequestBody.Content[string(types.StrategicMergePatchType)] = mediaType{}
	}
	return &op
}
