package client

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"berth/agent/api"
	"berth/specs"
)

// Diff returns what applying some manifests would change, which may be more than the objects that they name.
func (c *Client) Diff(ctx context.Context, manifests []specs.Manifest) ([]api.Difference[specs.Object], error) {
	var differences []api.Difference[specs.Object]
	var file [][]byte
	for _, manifest := range manifests {
		file = append(file, manifest.JSON, []byte("\n---\n"))
	}
	r := withParts(request{method: http.MethodPost, path: api.DiffPath}, file)
	err := c.fetchWith(ctx, r, func(response *json.Decoder) error {
		return eachIn(response, func() error {
			var raw api.Difference[json.RawMessage]
			if err := response.Decode(&raw); err != nil {
				return err
			}
			before, beforeErr := decode(raw.Before)
			after, afterErr := decode(raw.After)
			differences = append(differences, api.Difference[specs.Object]{Before: before, After: after})
			return errors.Join(beforeErr, afterErr)
		})
	})
	return differences, err
}

// decode reads an object of any kind, or nothing.
func decode(data json.RawMessage) (specs.Object, error) {
	if data == nil {
		return nil, nil
	}
	var head metav1.TypeMeta
	if err := json.Unmarshal(data, &head); err != nil {
		return nil, err
	}
	kind, ok := specs.KindFor(head.APIVersion, head.Kind)
	if !ok {
		return nil, fmt.Errorf("the agent has sent a %s, which this client does not know", head.Kind)
	}
	obj := kind.New()
	return obj, json.Unmarshal(data, obj)
}
