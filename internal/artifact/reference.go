package artifact

import (
	"errors"
	"fmt"
	"strings"

	"github.com/distribution/reference"
	"github.com/opencontainers/go-digest"
)

// Scheme begins every reference.
const Scheme = "oci://"

// Reference names an artifact by a tag or by a digest. The zero value names none.
type Reference struct {
	Host, Path string
	// Only one of these is set.
	Tag    string
	Digest digest.Digest
}

// ParseReference reads oci://REGISTRY/REPOSITORY:TAG or oci://REGISTRY/REPOSITORY@DIGEST.
// As in an image's name, a digest overrides a tag.
func ParseReference(text string) (Reference, error) {
	r, err := parseReference(text)
	if err != nil {
		return r, fmt.Errorf("%q is not oci://REGISTRY/REPOSITORY:TAG or oci://REGISTRY/REPOSITORY@DIGEST: %w", text, err)
	}
	return r, nil
}

func parseReference(text string) (Reference, error) {
	name, ok := strings.CutPrefix(text, Scheme)
	if !ok {
		return Reference{}, errors.New("it does not begin with " + Scheme)
	}
	named, err := reference.ParseNormalizedNamed(name)
	if err != nil {
		return Reference{}, err
	}
	r := Reference{Host: reference.Domain(named), Path: reference.Path(named)}
	if !strings.HasPrefix(name, r.Host+"/") { // Docker Hub is not to be asked by mistake
		return Reference{}, errors.New("it names no registry")
	}
	switch named := named.(type) {
	case reference.Digested:
		r.Digest = named.Digest()
	case reference.Tagged:
		r.Tag = named.Tag()
	default:
		return Reference{}, errors.New("it has no tag")
	}
	return r, nil
}

// Repository returns REGISTRY/REPOSITORY.
func (r Reference) Repository() string { return r.Host + "/" + r.Path }

// Name returns the reference as an image's name, without the scheme.
func (r Reference) Name() string {
	if r.Digest != "" {
		return r.Repository() + "@" + r.Digest.String()
	}
	return r.Repository() + ":" + r.Tag
}

func (r Reference) String() string { return Scheme + r.Name() }

// WithTag names a tag of the same repository.
func (r Reference) WithTag(tag string) Reference {
	return Reference{Host: r.Host, Path: r.Path, Tag: tag}
}

// WithDigest names a digest in the same repository.
func (r Reference) WithDigest(d digest.Digest) Reference {
	return Reference{Host: r.Host, Path: r.Path, Digest: d}
}
