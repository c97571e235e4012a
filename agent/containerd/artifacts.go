package containerd

import (
	"bytes"
	"context"
	"errors"
	"io"
	"time"

	"github.com/containerd/containerd/v2/core/content"
	"github.com/containerd/containerd/v2/core/remotes"
	"github.com/containerd/containerd/v2/core/remotes/docker"
	"github.com/containerd/errdefs"
	"github.com/containerd/log"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"berth/agent/pod"
	"berth/agent/registry"
	"berth/internal/artifact"
)

// sessionLifetime is how long a change of mirrors or credentials may go unnoticed while the old ones work.
const sessionLifetime = time.Hour

// Artifacts is a client of registries with the mirrors and credentials of a pull. It needs no containerd.
// Its calls must not overlap.
type Artifacts struct {
	options Options
	session *session
}

// NewArtifacts uses the options DockerConfig, HostsDir and PullTimeout.
func NewArtifacts(options Options) *Artifacts {
	_ = log.SetLevel("fatal") // the client logs what it also returns
	return &Artifacts{options: options}
}

// Resolve implements artifact.Registry.
func (a *Artifacts) Resolve(ctx context.Context, r artifact.Reference) (resolved ocispec.Descriptor, err error) {
	err = a.do(ctx, r, func(ctx context.Context, resolver remotes.Resolver) (err error) {
		_, resolved, err = resolver.Resolve(ctx, r.Name())
		return err
	})
	return resolved, err
}

// Fetch implements artifact.Registry.
func (a *Artifacts) Fetch(ctx context.Context, r artifact.Reference, what ocispec.Descriptor) (data []byte, err error) {
	err = a.do(ctx, r, func(ctx context.Context, resolver remotes.Resolver) error {
		fetcher, err := resolver.Fetcher(ctx, r.Name())
		if err != nil {
			return err
		}
		body, err := fetcher.Fetch(ctx, what)
		if err != nil {
			return err
		}
		defer func() { _ = body.Close() }()
		data, err = io.ReadAll(io.LimitReader(body, what.Size))
		return err
	})
	return data, err
}

// Referrers implements artifact.Registry.
func (a *Artifacts) Referrers(ctx context.Context, r artifact.Reference) (referrers []ocispec.Descriptor, err error) {
	err = a.do(ctx, r, func(ctx context.Context, resolver remotes.Resolver) error {
		fetcher, err := resolver.Fetcher(ctx, r.Name())
		if err != nil {
			return err
		}
		referrers, err = fetcher.(remotes.ReferrersFetcher).FetchReferrers(ctx, r.Digest)
		return err
	})
	return referrers, err
}

// Push implements artifact.Registry.
func (a *Artifacts) Push(ctx context.Context, r artifact.Reference, what ocispec.Descriptor, data []byte) error {
	return a.do(ctx, r, func(ctx context.Context, resolver remotes.Resolver) error {
		pusher, err := resolver.Pusher(ctx, r.Name())
		if err != nil {
			return err
		}
		upload, err := pusher.Push(ctx, what)
		if errdefs.IsAlreadyExists(err) {
			return nil
		} else if err != nil {
			return err
		}
		defer func() { _ = upload.Close() }()
		return content.Copy(ctx, upload, bytes.NewReader(data), what.Size, what.Digest)
	})
}

type registryCall func(context.Context, remotes.Resolver) error

// do makes a call in the session of the last one. If that is refused, it tries each credential in a new session.
func (a *Artifacts) do(ctx context.Context, r artifact.Reference, call registryCall) (err error) {
	// try reports whether the outcome is final.
	try := func(s *session) bool {
		err = s.do(ctx, call)
		a.session = nil // it remembers even a failure to get a token
		if err == nil || errors.Is(err, artifact.ErrNotFound) {
			a.session = s
		}
		_, throttled := errors.AsType[artifact.ThrottledError](err)
		return a.session != nil || throttled || ctx.Err() != nil || errors.Is(err, pod.ErrRegistryUnreachable)
	}
	if s := a.session; s != nil && s.repository == r.Repository() && time.Now().Before(s.expires) && try(s) {
		return err
	}
	keyring, err := readKeyring(a.options.DockerConfig)
	if err != nil {
		return err
	}
	if err := checkHosts(a.options.HostsDir, r.Host); err != nil {
		return err
	}
	for attempt := range max(len(keyring.For(r.Host, r.Path)), 1) {
		s, openErr := a.open(ctx, r, nthCredential(keyring, r.Path, attempt))
		if openErr != nil {
			return openErr
		}
		if try(s) {
			break
		}
	}
	return err
}

// session keeps a repository's connections and tokens from one call to the next, so that a call is one request.
type session struct {
	repository string
	expires    time.Time
	hosts      []docker.RegistryHost
	meter      *meter
	throttle   throttle
}

func (a *Artifacts) open(
	ctx context.Context, r artifact.Reference, login func(host string) registry.Credential,
) (s *session, err error) {
	s = &session{
		repository: r.Repository(), expires: time.Now().Add(sessionLifetime),
		meter: &meter{stallTimeout: a.options.PullTimeout},
	}
	s.hosts, err = registryHosts(ctx, a.options.HostsDir, s.meter, login)(r.Host)
	for _, host := range s.hosts {
		s.throttle.watch(host.Client)
	}
	return s, err
}

func (s *session) do(ctx context.Context, call registryCall) error {
	ctx, abort := context.WithCancelCause(ctx)
	defer abort(nil)
	s.meter.abortWith(abort)
	hosts := func(string) ([]docker.RegistryHost, error) { return s.hosts, nil }
	err := call(ctx, docker.NewResolver(docker.ResolverOptions{Hosts: hosts}))
	throttled := s.throttle.asked.Swap(nil)
	switch {
	case err != nil && throttled != nil:
		return *throttled
	case errdefs.IsNotFound(err):
		return artifact.ErrNotFound
	}
	return markUnreachable(ctx, err)
}
