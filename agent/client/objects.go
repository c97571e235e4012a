package client

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"berth/agent/api"
	"berth/specs"
)

// Query selects objects of one kind. An empty namespace means all of them.
type Query struct {
	Kind           *specs.Kind
	Namespace      string
	Labels, Fields string
}

func (q Query) request() request {
	path := api.Root(q.Kind)
	if q.Namespace != "" && !q.Kind.NodeWide {
		path += "/namespaces/" + url.PathEscape(q.Namespace)
	}
	return request{
		method: http.MethodGet, path: path + "/" + q.Kind.Resource,
		query: url.Values{"labelSelector": {q.Labels}, "fieldSelector": {q.Fields}},
	}
}

func objectRequest(method string, key specs.Key, subresource string) request {
	path := Query{Kind: key.Kind, Namespace: key.Namespace}.request().path
	return request{method: method, path: path + "/" + url.PathEscape(key.Name) + subresource}
}

// Get returns one object.
func (c *Client) Get(ctx context.Context, key specs.Key) (specs.Object, error) {
	return fetch(ctx, c, objectRequest(http.MethodGet, key, ""), key.Kind.New())
}

// List returns the objects that a query selects.
func (c *Client) List(ctx context.Context, q Query) ([]specs.Object, error) {
	objects, _, err := c.list(ctx, q)
	return objects, err
}

func (c *Client) list(ctx context.Context, q Query) (objects []specs.Object, version string, err error) {
	var metadata metav1.ListMeta
	err = c.fetchWith(ctx, q.request(), func(list *json.Decoder) error {
		return eachIn(list, func() error {
			switch name, err := list.Token(); {
			case err != nil:
				return err
			case name == "metadata":
				return list.Decode(&metadata)
			case name != "items":
				return list.Decode(new(json.RawMessage))
			}
			return eachIn(list, func() error {
				obj := q.Kind.New()
				objects = append(objects, obj)
				return list.Decode(obj)
			})
		})
	})
	if err != nil {
		return nil, "", err
	}
	return objects, metadata.ResourceVersion, nil
}

// Create stores a new object.
func (c *Client) Create(ctx context.Context, obj specs.Object) (specs.Object, error) {
	kind := specs.KindOf(obj)
	path := Query{Kind: kind, Namespace: obj.GetNamespace()}.request().path
	r, err := withJSON(request{method: http.MethodPost, path: path}, obj)
	if err != nil {
		return nil, err
	}
	return fetch(ctx, c, r, kind.New())
}

// Edit changes an object: it reads it, has change make the new one and writes
// that, all over again if somebody else wrote in between. It reports whether anything changed.
func (c *Client) Edit(
	ctx context.Context, key specs.Key, change func(specs.Object) (specs.Object, error),
) (specs.Object, bool, error) {
	const tries = 50
	for try := 1; ; try++ {
		current, err := c.Get(ctx, key)
		if err != nil {
			return nil, false, err
		}
		next, err := change(specs.Copy(current))
		if err != nil || specs.Equal(next, current) {
			return current, false, err
		}
		put, err := withJSON(objectRequest(http.MethodPut, key, ""), next)
		if err != nil {
			return nil, false, err
		}
		stored, err := fetch(ctx, c, put, key.Kind.New())
		if !apierrors.IsConflict(err) || try == tries {
			return stored, true, err
		}
	}
}

// Scale sets a workload's replicas.
func (c *Client) Scale(ctx context.Context, key specs.Key, replicas int64) error {
	patch := objectRequest(http.MethodPatch, key, "/scale")
	patch.contentType = string(types.MergePatchType)
	patch.body = bytes.NewReader(fmt.Appendf(nil, `{"spec":{"replicas":%d}}`, replicas))
	_, err := fetch(ctx, c, patch, struct{}{})
	return err
}

// Delete deletes an object, without waiting for it to go.
func (c *Client) Delete(ctx context.Context, key specs.Key, options metav1.DeleteOptions) error {
	r, err := withJSON(objectRequest(http.MethodDelete, key, ""), options)
	if err == nil {
		_, err = fetch(ctx, c, r, struct{}{})
	}
	return err
}

// Apply applies manifests, all or none. If the agent refuses them, the error is a specs.Problems.
func (c *Client) Apply(ctx context.Context, manifests []specs.Manifest) ([]api.Applied[specs.Object], error) {
	sources := [][]byte{[]byte("[")}
	for i, manifest := range manifests {
		if i > 0 {
			sources = append(sources, []byte(","))
		}
		name, _ := json.Marshal(manifest.Place.Source) // a string cannot fail
		sources = append(sources, fmt.Appendf(nil, `{"name":%s,"manifest":`, name), manifest.JSON, []byte("}"))
	}
	r := withParts(request{method: http.MethodPost, path: api.ApplyPath}, append(sources, []byte("]")))
	results := make([]api.Applied[specs.Object], 0, len(manifests))
	err := c.fetchWith(ctx, r, func(response *json.Decoder) error {
		return eachIn(response, func() error {
			var raw api.Applied[json.RawMessage]
			if err := response.Decode(&raw); err != nil {
				return err
			}
			obj, err := decode(raw.Object)
			result := api.Applied[specs.Object]{Outcome: raw.Outcome, Object: obj, Warnings: raw.Warnings}
			results = append(results, result)
			return err
		})
	})
	if refusal, ok := errors.AsType[*apierrors.StatusError](err); ok && apierrors.IsInvalid(err) {
		var problems specs.Problems
		for _, cause := range refusal.Status().Details.Causes {
			problems = append(problems, specs.Problem{Message: cause.Message})
		}
		return nil, problems
	}
	return results, err
}
