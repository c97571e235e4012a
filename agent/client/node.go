package client

import (
	"context"
	"errors"
	"net/http"
	"net/url"

	corev1 "k8s.io/api/core/v1"

	"berth/agent/api"
	"berth/specs"
)

// Node returns the host, as Kubernetes would describe it.
func (c *Client) Node(ctx context.Context) (*corev1.Node, error) {
	list, err := fetch(ctx, c, request{method: http.MethodGet, path: "/api/v1/nodes"}, api.List[*corev1.Node]{})
	if err != nil {
		return nil, err
	}
	if len(list.Items) == 0 {
		return nil, errors.New("the agent has not said which node it is")
	}
	return list.Items[0], nil
}

// Usage measures the node's containers.
func (c *Client) Usage(ctx context.Context) (api.Usage, error) {
	return fetch(ctx, c, request{method: http.MethodGet, path: api.UsagePath}, api.Usage{})
}

// Pulls lists the pulls that are under way.
func (c *Client) Pulls(ctx context.Context) ([]api.Pull, error) {
	return fetch(ctx, c, request{method: http.MethodGet, path: api.PullsPath}, []api.Pull{})
}

// CompletedRevision returns the last revision of a workload whose pods were all available at once.
func (c *Client) CompletedRevision(ctx context.Context, key specs.Key) (api.CompletedRevision, error) {
	query := url.Values{"resource": {key.Kind.Resource}, "namespace": {key.Namespace}, "name": {key.Name}}
	r := request{method: http.MethodGet, path: api.CompletedPath, query: query}
	return fetch(ctx, c, r, api.CompletedRevision{})
}
