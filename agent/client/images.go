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
	r := request{method: http.MethodPost, path: api.ImportPath, contentType: "application/x-tar", body: archive}
	return fetch(ctx, c, r, []pod.Image{})
}

// RemoveImage removes an image that nothing needs, and returns it under its full name.
func (c *Client) RemoveImage(ctx context.Context, name string) ([]pod.Image, error) {
	query := url.Values{"name": {name}}
	return fetch(ctx, c, request{method: http.MethodDelete, path: api.ImagesPath, query: query}, []pod.Image{})
}

// PruneImages removes all images that nothing needs, and returns them. Imported ones stay unless asked for.
func (c *Client) PruneImages(ctx context.Context, imported bool) ([]pod.Image, error) {
	query := url.Values{"imported": {fmt.Sprint(imported)}}
	return fetch(ctx, c, request{method: http.MethodPost, path: api.PrunePath, query: query}, []pod.Image{})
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
