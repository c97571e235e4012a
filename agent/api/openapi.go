package api

import (
	"strings"

	"google.golang.org/protobuf/encoding/protowire"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// The OpenAPI documents have no schemas. They tell kubectl that the server checks each kind's
// fields, so kubectl leaves validation to specs. To merge, kubectl falls back on the types that it was built with.

const openAPIPath = "/openapi/v3"

type openAPI struct {
	Version string `json:"openapi"`
	Info    struct {
		Title   string `json:"title"`
		Version string `json:"version"`
	} `json:"info"`
	Paths map[string]openAPIOperations `json:"paths"`
}

type openAPIOperations struct {
	Patch struct {
		Kind       metav1.GroupVersionKind `json:"x-kubernetes-group-version-kind"`
		Parameters []openAPIParameter      `json:"parameters"`
	} `json:"patch"`
}

type openAPIParameter struct {
	Name string `json:"name"`
	In   string `json:"in"`
}

type openAPILinks struct {
	Paths map[string]openAPILink `json:"paths"`
}

type openAPILink struct {
	URL string `json:"serverRelativeURL"`
}

func openAPIIndex() openAPILinks {
	index := openAPILinks{Paths: map[string]openAPILink{}}
	for _, gv := range groupVersions() {
		index.Paths[strings.TrimPrefix(rootOf(gv), "/")] = openAPILink{openAPIPath + rootOf(gv)}
	}
	return index
}

func (s *server) openAPIOf(gv schema.GroupVersion) openAPI {
	doc := openAPI{Version: "3.0.0", Paths: map[string]openAPIOperations{}}
	doc.Info.Title, doc.Info.Version = "berth", s.Version
	for _, kind := range kindsIn(gv) {
		if _, one := pathsOf(kind); !kind.Internal {
			var operations openAPIOperations
			operations.Patch.Kind = metav1.GroupVersionKind(gv.WithKind(kind.Kind))
			operations.Patch.Parameters = []openAPIParameter{{"dryRun", "query"}, {"fieldValidation", "query"}}
			doc.Paths[rootOf(gv)+one] = operations
		}
	}
	return doc
}

// openAPIV2 sends a document with nothing but its version. kubectl wants one for a List, and takes it only as protobuf.
func openAPIV2(c call) error {
	const swaggerField = 1
	c.ResponseWriter.Header().Set("Content-Type", "application/com.github.proto-openapi.spec.v2.v1.0+protobuf")
	tag := protowire.AppendTag(nil, swaggerField, protowire.BytesType)
	_, _ = c.ResponseWriter.Write(protowire.AppendString(tag, "2.0"))
	return nil
}
