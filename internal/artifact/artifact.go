// Package artifact reads and writes a folder of manifests as an OCI artifact, in Flux's format, and verifies its
// signatures, in cosign's.
package artifact

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/opencontainers/go-digest"
	imagespecs "github.com/opencontainers/image-spec/specs-go"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
)

const (
	configType  = "application/vnd.cncf.flux.config.v1+json"
	contentType = "application/vnd.cncf.flux.content.v1.tar+gzip"

	// maxDocumentBytes bounds an OCI manifest, and a signature.
	maxDocumentBytes = 1 << 20
)

var (
	// ErrNotFound is what a Registry wraps when it lacks a tag or a digest.
	ErrNotFound = errors.New("the registry does not have it")
	// ErrInvalid is wrapped when the fault is in the artifact, so that asking for the same digest again is no use.
	ErrInvalid = errors.New("invalid artifact")
)

func invalid(format string, args ...any) error {
	return fmt.Errorf("%w: %w", ErrInvalid, fmt.Errorf(format, args...))
}

// ThrottledError is returned by a Registry that has asked for a pause.
type ThrottledError struct {
	Status string
	// RetryAfter is zero if it has not said for how long.
	RetryAfter time.Duration
}

func (e ThrottledError) Error() string { return "the registry asks for a pause: " + e.Status }

// Registry is where artifacts are. Nothing that it returns is taken on trust.
type Registry interface {
	Resolve(ctx context.Context, r Reference) (ocispec.Descriptor, error)
	// Fetch reads a manifest or a blob of r's repository, up to the size that its descriptor gives.
	Fetch(ctx context.Context, r Reference, what ocispec.Descriptor) ([]byte, error)
	// Referrers lists the manifests whose subject is r's digest.
	Referrers(ctx context.Context, r Reference) ([]ocispec.Descriptor, error)
	// Push uploads a blob, or a manifest under r's tag.
	Push(ctx context.Context, r Reference, what ocispec.Descriptor, data []byte) error
}

// Artifact is one version of a folder.
type Artifact struct {
	// Archive is what Pack returns.
	Archive []byte
	// Source and Revision say where the files are from, such as a git repository and a commit. They may be empty.
	Source, Revision string
}

// Pull downloads the artifact that a reference was resolved to.
func Pull(ctx context.Context, from Registry, r Reference, resolved ocispec.Descriptor) (Artifact, error) {
	manifest, err := fetchJSON[ocispec.Manifest](ctx, from, r, resolved)
	if err != nil {
		return Artifact{}, err
	}
	i := slices.IndexFunc(manifest.Layers, func(l ocispec.Descriptor) bool { return l.MediaType == contentType })
	if i < 0 {
		return Artifact{}, invalid("it has no layer of the type %s; publish it with 'berth push'", contentType)
	}
	archive, err := fetch(ctx, from, r, manifest.Layers[i], maxArchiveBytes)
	return Artifact{
		Archive:  archive,
		Source:   manifest.Annotations[ocispec.AnnotationSource],
		Revision: manifest.Annotations[ocispec.AnnotationRevision],
	}, err
}

// Push uploads the artifact, moves the tag last, and returns the digest. Equal artifacts have equal digests.
func (a Artifact) Push(ctx context.Context, to Registry, r Reference) (digest.Digest, error) {
	config := []byte("{}")
	manifest := ocispec.Manifest{
		Versioned: imagespecs.Versioned{SchemaVersion: 2}, MediaType: ocispec.MediaTypeImageManifest,
		Config:      describe(configType, config),
		Layers:      []ocispec.Descriptor{describe(contentType, a.Archive)},
		Annotations: map[string]string{},
	}
	if a.Source != "" {
		manifest.Annotations[ocispec.AnnotationSource] = a.Source
	}
	if a.Revision != "" {
		manifest.Annotations[ocispec.AnnotationRevision] = a.Revision
	}
	if err := to.Push(ctx, r, manifest.Config, config); err != nil {
		return "", err
	}
	if err := to.Push(ctx, r, manifest.Layers[0], a.Archive); err != nil {
		return "", err
	}
	data, _ := json.Marshal(manifest) // strings and numbers cannot fail
	described := describe(manifest.MediaType, data)
	return described.Digest, to.Push(ctx, r, described, data)
}

func describe(mediaType string, data []byte) ocispec.Descriptor {
	return ocispec.Descriptor{MediaType: mediaType, Digest: digest.FromBytes(data), Size: int64(len(data))}
}
