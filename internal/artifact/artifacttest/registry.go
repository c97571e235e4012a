// Package artifacttest has a registry in memory, for tests with a fake clock.
package artifacttest

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"strings"
	"sync"

	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"berth/internal/artifact"
)

// Registry is one repository. The zero value is empty.
type Registry struct {
	mu       sync.Mutex
	content  map[string][]byte // by tag or digest
	failure  error
	requests int
}

// Put stores content under a tag or a digest, and under its true digest.
func (m *Registry) Put(name string, data []byte) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.content == nil {
		m.content = map[string][]byte{}
	}
	m.content[digest.FromBytes(data).String()] = data
	m.content[name] = data
}

// Fail has every read fail, until it is called with nil.
func (m *Registry) Fail(err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.failure = err
}

// Requests counts the reads since it was last called.
func (m *Registry) Requests() (n int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	n, m.requests = m.requests, 0
	return n
}

func (m *Registry) get(name string) ([]byte, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.requests++
	data, ok := m.content[name]
	if m.failure != nil || !ok {
		return nil, cmp.Or(m.failure, artifact.ErrNotFound)
	}
	return data, nil
}

// Resolve implements artifact.Registry.
func (m *Registry) Resolve(_ context.Context, r artifact.Reference) (ocispec.Descriptor, error) {
	data, err := m.get(cmp.Or(r.Tag, r.Digest.String()))
	return ocispec.Descriptor{Digest: digest.FromBytes(data), Size: int64(len(data))}, err
}

// Fetch implements artifact.Registry.
func (m *Registry) Fetch(_ context.Context, _ artifact.Reference, what ocispec.Descriptor) ([]byte, error) {
	return m.get(what.Digest.String())
}

// Referrers implements artifact.Registry, with the index under the tag sha256-HEX.
func (m *Registry) Referrers(_ context.Context, r artifact.Reference) ([]ocispec.Descriptor, error) {
	data, err := m.get(strings.Replace(r.Digest.String(), ":", "-", 1))
	if errors.Is(err, artifact.ErrNotFound) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	var index ocispec.Index
	err = json.Unmarshal(data, &index)
	return index.Manifests, err
}

// Push implements artifact.Registry.
func (m *Registry) Push(_ context.Context, r artifact.Reference, what ocispec.Descriptor, data []byte) error {
	if what.MediaType == ocispec.MediaTypeImageManifest {
		m.Put(r.Tag, data)
	}
	m.Put(what.Digest.String(), data)
	return nil
}
