package client

import (
	"context"
	"net/http"
	"net/url"

	"berth/agent/access"
	"berth/agent/api"
)

// Grant has the node hand out a client certificate. Without a name the node makes one up.
func (c *Client) Grant(ctx context.Context, name string) (access.Credentials, error) {
	r := request{method: http.MethodPost, path: api.KubeconfigsPath, query: url.Values{"name": {name}}}
	return fetch(ctx, c, r, access.Credentials{})
}

// GrantOrOpen is Grant, but has a node that does not listen on the network open a loopback port.
func (c *Client) GrantOrOpen(ctx context.Context, name string) (access.Credentials, error) {
	query := url.Values{"name": {name}, "orLocal": {"true"}}
	return fetch(ctx, c, request{method: http.MethodPost, path: api.KubeconfigsPath, query: query}, access.Credentials{})
}

// Grants lists the client certificates that are valid.
func (c *Client) Grants(ctx context.Context) ([]access.Grant, error) {
	return fetch(ctx, c, request{method: http.MethodGet, path: api.KubeconfigsPath}, []access.Grant{})
}

// Revoke revokes one client certificate.
func (c *Client) Revoke(ctx context.Context, name string) ([]access.Grant, error) {
	r := request{method: http.MethodDelete, path: api.KubeconfigsPath + "/" + url.PathEscape(name)}
	return fetch(ctx, c, r, []access.Grant{})
}

// RevokeAll revokes every client certificate.
func (c *Client) RevokeAll(ctx context.Context) ([]access.Grant, error) {
	return fetch(ctx, c, request{method: http.MethodDelete, path: api.KubeconfigsPath}, []access.Grant{})
}
