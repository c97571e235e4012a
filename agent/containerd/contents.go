package containerd

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/containerd/containerd/v2/client"
	"github.com/containerd/containerd/v2/core/containers"
	"github.com/containerd/containerd/v2/pkg/oci"
	"github.com/opencontainers/go-digest"
	"github.com/opencontainers/image-spec/identity"
	imagespec "github.com/opencontainers/image-spec/specs-go/v1"
	"github.com/opencontainers/runtime-spec/specs-go"

	"berth/agent/pod"
)

// cache caches values that are costly to compute and never change. When it is full it is cleared.
type cache[K comparable, V any] struct {
	mu    sync.Mutex
	known map[K]V
}

const cacheSize = 128

func (m *cache[K, V]) get(key K) (V, bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	value, ok := m.known[key]
	return value, ok
}

func (m *cache[K, V]) put(key K, value V) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.known == nil || len(m.known) == cacheSize {
		m.known = map[K]V{}
	}
	m.known[key] = value
}

// contents is what a container needs to know of an image. It depends only on the image's digest, so replicas share it.
type contents struct {
	config imagespec.ImageConfig
	// layers names the snapshot that a container's own starts from.
	layers digest.Digest
	users  *cache[account, specs.User]
}

func (r *Runtime) contentsOf(ctx context.Context, image client.Image) (contents, error) {
	if found, ok := r.contents.get(image.Target().Digest); ok {
		return found, nil
	}
	spec, err := image.Spec(ctx)
	if err != nil {
		return contents{}, convertError(err)
	}
	found := contents{
		config: spec.Config,
		layers: identity.ChainID(spec.RootFS.DiffIDs),
		users:  new(cache[account, specs.User]),
	}
	r.contents.put(image.Target().Digest, found)
	return found, nil
}

// account is the user that a container asks to run as.
type account struct {
	user string // USER or USER:GROUP
	// imageGroups adds the groups that the image's /etc/group has the user in.
	imageGroups bool
}

func (c contents) accountOf(config pod.Config) account {
	return account{user: userOf(c.config.User, config.Security), imageGroups: !config.OnlyGroups}
}

// canBuildSpec reports whether a container's spec can be made without reading its snapshot.
func (c contents) canBuildSpec(config pod.Config) bool {
	_, known := c.users.get(c.accountOf(config))
	return known && len(c.volumes(config)) == 0
}

// withUser sets a process's user and groups. The first time, that takes mounting the container's snapshot.
func (c contents) withUser(who account) oci.SpecOpts {
	return func(ctx context.Context, runtime oci.Client, record *containers.Container, spec *oci.Spec) error {
		user, known := c.users.get(who)
		if !known {
			err := oci.WithUser(who.user)(ctx, runtime, record, spec)
			if err == nil && who.imageGroups {
				name, _, _ := strings.Cut(who.user, ":")
				err = oci.WithAdditionalGIDs(name)(ctx, runtime, record, spec)
			}
			if err != nil {
				return fmt.Errorf("looking up the user %q in the image: %w", who.user, err)
			}
			user = spec.Process.User
			c.users.put(who, user)
		}
		user.AdditionalGids = slices.Clone(user.AdditionalGids)
		spec.Process.User = user
		return nil
	}
}
