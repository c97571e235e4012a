// Package client talks to an agent's API.
package client

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"net"
	"net/http"
	"net/url"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilnet "k8s.io/apimachinery/pkg/util/net"

	"berth/agent/api"
)

// ErrNoAgent is wrapped by the error of a call that found nobody listening.
var ErrNoAgent = errors.New("no agent is running")

// Client is a connection to an agent.
type Client struct {
	// Warn is given the server's warnings.
	Warn func(string)
	// DryRun has every write checked and answered, but not stored.
	DryRun bool

	http http.Client
}

// New returns a client that reaches its agent through dial.
func New(dial func(context.Context) (net.Conn, error)) *Client {
	return &Client{Warn: func(string) {}, http: http.Client{Transport: &http.Transport{
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) { return dial(ctx) },
	}}}
}

// AtSocket returns a client of the agent that listens on a socket.
func AtSocket(path string) *Client {
	return New(func(ctx context.Context) (net.Conn, error) {
		conn, err := (&net.Dialer{}).DialContext(ctx, "unix", path)
		switch {
		case errors.Is(err, fs.ErrPermission):
			return nil, fmt.Errorf("you have no right to the agent's socket %s; "+
				"use sudo, or join the group that owns it (which is as good as root)", path)
		case errors.Is(err, fs.ErrNotExist) || utilnet.IsConnectionRefused(err):
			return nil, fmt.Errorf("%w at %s; start one with 'sudo systemctl start berth' or 'sudo berth agent', "+
				"or set BERTH_SOCKET to where it listens", ErrNoAgent, path)
		}
		return conn, err
	})
}

// Close drops idle connections.
func (c *Client) Close() { c.http.CloseIdleConnections() }

type request struct {
	method, path string
	query        url.Values
	contentType  string
	body         io.Reader
	length       int64 // of a body that net/http cannot measure
}

func (r request) url() string { return "http://berth" + r.path + "?" + r.query.Encode() }

func withJSON[T any](r request, body T) (request, error) {
	var data bytes.Buffer
	encoder := json.NewEncoder(&data)
	encoder.SetEscapeHTML(false)
	r.contentType = "application/json"
	r.body = &data
	return r, encoder.Encode(body)
}

// withParts gives a request a body of JSON that is in memory already, without another copy of it.
func withParts(r request, parts [][]byte) request {
	for _, part := range parts {
		r.length += int64(len(part))
	}
	buffers := net.Buffers(parts)
	r.contentType = "application/json"
	r.body = &buffers
	return r
}

// open makes a request and returns the body of a successful response.
func (c *Client) open(ctx context.Context, r request) (io.ReadCloser, error) {
	if c.DryRun && r.method != http.MethodGet {
		query := url.Values{"dryRun": {metav1.DryRunAll}}
		maps.Copy(query, r.query)
		r.query = query
	}
	sent, err := http.NewRequestWithContext(ctx, r.method, r.url(), r.body)
	if err != nil {
		return nil, err
	}
	sent.ContentLength = max(sent.ContentLength, r.length)
	sent.Header.Set("User-Agent", "berth") // its name in managedFields
	if r.contentType != "" {
		sent.Header.Set("Content-Type", r.contentType)
	}
	response, err := c.do(sent)
	if err != nil {
		return nil, err
	}
	return response.Body, nil
}

// do sends a request. An error response becomes a StatusError.
func (c *Client) do(sent *http.Request) (*http.Response, error) {
	response, err := c.http.Do(sent)
	if failure, ok := errors.AsType[*url.Error](err); ok { // its URL would mean nothing to the user
		err = failure.Err
		if utilnet.IsProbableEOF(err) {
			err = fmt.Errorf("the agent went away before it answered, and may or may not have acted: %w", err)
		}
	}
	if err != nil {
		return nil, err
	}
	warnings, _ := utilnet.ParseWarningHeaders(response.Header["Warning"])
	for _, warning := range warnings {
		c.Warn(warning.Text)
	}
	if response.StatusCode < http.StatusMultipleChoices {
		return response, nil
	}
	defer func() { _ = response.Body.Close() }()
	var status metav1.Status
	if json.NewDecoder(response.Body).Decode(&status) != nil || status.Message == "" {
		return nil, fmt.Errorf("the answer was %q, which is not an agent's", response.Status)
	}
	return nil, &apierrors.StatusError{ErrStatus: status}
}

// fetch makes a request and decodes its response.
func fetch[T any](ctx context.Context, c *Client, r request, into T) (T, error) {
	body, err := c.open(ctx, r)
	if err != nil {
		return into, err
	}
	defer func() { _ = body.Close() }()
	data, err := io.ReadAll(body)
	if err == nil {
		err = json.Unmarshal(data, &into)
	}
	return into, err
}

// fetchWith makes a request whose response may be too large to hold twice, and has read decode it piece by piece.
func (c *Client) fetchWith(ctx context.Context, r request, read func(*json.Decoder) error) error {
	body, err := c.open(ctx, r)
	if err != nil {
		return err
	}
	defer func() { _ = body.Close() }()
	if err := read(json.NewDecoder(body)); err != nil {
		return err
	}
	_, err = io.Copy(io.Discard, body) // so that the connection can be used again
	return err
}

// eachIn calls read for each entry of the list or the object that comes next.
func eachIn(decoder *json.Decoder, read func() error) error {
	opening, err := decoder.Token()
	if err != nil || opening == nil {
		return err
	}
	for decoder.More() {
		if err := read(); err != nil {
			return err
		}
	}
	_, err = decoder.Token()
	return err
}

// Backup returns the node's store, as one file.
func (c *Client) Backup(ctx context.Context) (io.ReadCloser, error) {
	return c.open(ctx, request{method: http.MethodGet, path: api.BackupPath})
}

// IngressAuthority returns the certificate of the ingress's own authority, as PEM.
func (c *Client) IngressAuthority(ctx context.Context) (io.ReadCloser, error) {
	return c.open(ctx, request{method: http.MethodGet, path: api.AuthorityPath})
}
