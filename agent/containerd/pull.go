package containerd

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"

	"github.com/containerd/containerd/v2/client"
	"github.com/containerd/containerd/v2/core/remotes/docker"
	"github.com/containerd/containerd/v2/core/remotes/docker/config"
	remoteerrors "github.com/containerd/containerd/v2/core/remotes/errors"

	"berth/agent/pod"
)

// Pull implements pod.Runtime. progress is told the bytes received and the bytes
// known to be coming, by one caller at a time, and never after Pull returns.
func (r *Runtime) Pull(ctx context.Context, name string, progress func(done, total int64)) error {
	counter := &byteCounter{report: progress}
	defer counter.stop()
	resolver := docker.NewResolver(docker.ResolverOptions{
		Hosts: config.ConfigureHosts(ctx, config.HostOptions{UpdateClient: func(c *http.Client) error {
			c.Transport = countingTransport{c.Transport, counter}
			return nil
		}}),
	})
	err := r.withLease(ctx, func(ctx context.Context) error {
		_, err := r.client.Pull(ctx, name, client.WithResolver(resolver), client.WithPullUnpack, client.WithPullSnapshotter(r.options.Snapshotter))
		return err
	})
	_, noAnswer := errors.AsType[net.Error](err)
	answer, answered := errors.AsType[remoteerrors.ErrUnexpectedStatus](err)
	if noAnswer || answered && answer.StatusCode >= http.StatusInternalServerError {
		return fmt.Errorf("%w: %w", pod.ErrRegistryUnreachable, err)
	}
	return translate(err)
}

type byteCounter struct {
	mu          sync.Mutex
	done, total int64
	report      func(done, total int64)
}

func (c *byteCounter) add(done, total int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.done, c.total = c.done+done, c.total+total
	if c.report != nil {
		c.report(c.done, max(c.done, c.total))
	}
}

func (c *byteCounter) stop() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.report = nil
}

func (c *byteCounter) Write(p []byte) (int, error) {
	c.add(int64(len(p)), 0)
	return len(p), nil
}

// countingTransport counts the bodies that a registry sends.
type countingTransport struct {
	next    http.RoundTripper
	counter *byteCounter
}

func (t countingTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := t.next.RoundTrip(request)
	if err == nil && request.Method == http.MethodGet && strings.HasPrefix(response.Status, "2") {
		t.counter.add(0, max(response.ContentLength, 0))
		response.Body = struct {
			io.Reader
			io.Closer
		}{io.TeeReader(response.Body, t.counter), response.Body}
	}
	return response, err
}
