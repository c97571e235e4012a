package api

import (
	"strings"

	"google.golang.org/protobuf/encoding/protowire"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"berth/agent/internal/openapi"
)

const openAPIPath = "/openapi/v3"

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

func (s *server) openAPIOf(gv schema.GroupVersion) openapi.Document {
	return openapi.NewDocument(gv, rootOf(gv), s.Version)
}

// openAPIV2 sends a document with nothing but its version. kubectl wants one for a List, and takes it only as protobuf.
func openAPIV2(c call) error {
	const swaggerField = 1
	c.ResponseWriter.Header().Set("Content-Type", "application/com.github.proto-openapi.spec.v2.v1.0+protobuf")
	tag := protowire.AppendTag(nil, swaggerField, protowire.BytesType)
	_, _ = c.ResponseWriter.Write(protowire.AppendString(tag, "2.0"))
	return nil
}
