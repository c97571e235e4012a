package client

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"

	"berth/agent/api"
	"berth/agent/pod"
)

// Versions returns the versions of the agent and of its containerd.
func (c *Client) Versions(ctx context.Context) (api.Versions, error) {
	return fetch(ctx, c, request{method: http.MethodGet, path: api.VersionPath}, api.Versions{})
}

// Images lists the node's images.
func (c *Client) Images(ctx context.Context) ([]pod.Image, error) {
	return fetch(ctx, c, request{method: http.MethodGet, path: api.ImagesPath}, []pod.Image{})
}

// Import sends an image archive to the node, and returns the images that were in it.
func (c *Client) Import(ctx context.Context, archive io.Reader) ([]pod.Image, error) {
	return fetch(ctx, c, request{method: http.MethodPost, path: api.ImportPath, contentType: "application/x-tar", body: archive}, []pod.Image{})
}

// Pull has the node pull an image, and tells progress how many bytes have come.
func (c *Client) Pull(ctx context.Context, name string, progress func(done, total int64)) (pod.Image, error) {
	body, err := c.open(ctx, request{method: http.MethodPost, path: api.PullPath, query: url.Values{"name": {name}}})
	if err != nil {
		return pod.Image{}, err
	}
	defer func() { _ = body.Close() }()
	for decoder := json.NewDecoder(body); ; {
		var line api.PullProgress
		switch err := decoder.Decode(&line); {
		case err != nil:
			return pod.Image{}, fmt.Errorf("the agent went away during the pull: %w", err)
		case line.Error != nil:
			return pod.Image{}, errors.New(line.Error.Message)
		case line.Image != nil:
			return *line.Image, nil
		}
		progress(line.Done, line.Total)
	}
}
