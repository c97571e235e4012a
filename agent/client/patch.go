package client

import (
	"bytes"
	"context"
	"net/http"
	"net/url"
	"path"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"berth/agent/api"
	"berth/specs"
)

// Patch has the agent patch an object, in the version that obj has. A field that the kind lacks is an error.
func (c *Client) Patch(
	ctx context.Context, obj specs.Object, patchType types.PatchType, patch []byte,
) (specs.Object, error) {
	key := specs.KeyOf(obj)
	root := api.Root(key.Kind)
	r := objectRequest(http.MethodPatch, key, "")
	r.path = path.Join(path.Dir(root), specs.VersionOf(obj)) + strings.TrimPrefix(r.path, root)
	r.query = url.Values{"fieldValidation": {metav1.FieldValidationStrict}}
	r.contentType = string(patchType)
	r.body = bytes.NewReader(patch)
	return fetch(ctx, c, r, key.Kind.New())
}
