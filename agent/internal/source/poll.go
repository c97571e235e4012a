package source

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"berth/agent/folder"
	"berth/internal/artifact"
	"berth/specs"
)

const (
	maxRevisionBytes = 128
	// A version that cannot be rendered or saved is fetched again, for a tool, a base or some room may have turned up.
	minRefetchBackoff = time.Minute
	maxRefetchBackoff = 30 * time.Minute
)

// identity is the digests of an artifact, and of the keys that it is judged by.
type identity struct{ digest, keys string }

// refusal is why the registry's current version is not applied, and when to look at it again.
type refusal struct {
	identity
	err error
	// final says that the fault is in the version itself.
	final bool
	// version is set if only the node's objects stand in its way. It is tried at each poll, with no download.
	version *folder.Version
	backoff time.Duration
	retryAt time.Time
}

func (r *refusal) messages() (messages []string) {
	if r.err == nil {
		return nil
	}
	causes := []string{r.err.Error()}
	if problems, ok := errors.AsType[specs.Problems](r.err); ok {
		causes = nil
		for _, problem := range problems {
			causes = append(causes, problem.String())
		}
	}
	for _, cause := range causes {
		messages = append(messages, specs.Printable(fmt.Sprintf("%.19s is not applied: %s", r.digest, cause)))
	}
	return messages
}

// refuse records a fault of the version, or of the node's.
func (r *refusal) refuse(err error) {
	_, inFiles := errors.AsType[specs.Problems](err)
	r.err, r.version = err, nil
	r.final = inFiles || errors.Is(err, artifact.ErrInvalid)
	r.backoff = min(max(2*r.backoff, minRefetchBackoff), maxRefetchBackoff)
	r.retryAt = time.Now().Add(r.backoff)
}

// poll saves the registry's current version, or records why not. It returns an error if it cannot tell.
func (p *Poller) poll(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, pollTimeout)
	defer cancel()
	keys, keysDigest, err := p.readKeys()
	if err != nil {
		return err
	}
	current := identity{p.Reference.Digest.String(), keysDigest}
	var resolved ocispec.Descriptor
	if p.Reference.Digest == "" || current != p.saved { // what a digest names never changes
		resolved, err = p.Registry.Resolve(ctx, p.Reference)
		if err != nil {
			return err
		}
		current.digest = resolved.Digest.String()
	}
	if current != p.refused.identity {
		p.refused = refusal{identity: current}
	}
	switch {
	case current == p.saved, p.refused.final, time.Now().Before(p.refused.retryAt):
	case p.refused.version != nil:
		p.offer(*p.refused.version)
	default:
		return p.fetch(ctx, resolved, keys)
	}
	return nil
}

// readKeys is called at each poll, so that a key can be replaced without a restart.
func (p *Poller) readKeys() (keys artifact.Keys, fileDigest string, err error) {
	if p.KeyFile == "" {
		return nil, "", nil
	}
	text, err := os.ReadFile(p.KeyFile)
	if err == nil {
		keys, err = artifact.ParseKeys(text)
	}
	if err != nil {
		return nil, "", fmt.Errorf("--manifest-key %s: %w", p.KeyFile, err)
	}
	return keys, digest.FromBytes(text).String(), nil
}

// fetch downloads nothing of a version that lacks its signature.
func (p *Poller) fetch(ctx context.Context, resolved ocispec.Descriptor, keys artifact.Keys) error {
	if p.KeyFile != "" {
		err := keys.Verify(ctx, p.Registry, p.Reference.WithDigest(resolved.Digest))
		if errors.Is(err, artifact.ErrUnsigned) {
			p.refused.err = err // with no back-off: the signature usually follows the push
			return nil
		} else if err != nil {
			return err
		}
	}
	pulled, err := artifact.Pull(ctx, p.Registry, p.Reference, resolved)
	if errors.Is(err, artifact.ErrInvalid) {
		p.refused.refuse(err)
		return nil
	} else if err != nil {
		return err
	}
	v, err := p.unpack(ctx, pulled)
	if err != nil {
		p.refused.refuse(err)
		return nil
	}
	p.offer(v)
	return nil
}

func (p *Poller) unpack(ctx context.Context, pulled artifact.Artifact) (v folder.Version, err error) {
	v.Reference, v.Digest, v.Keys = p.Reference.String(), p.refused.digest, p.refused.keys
	v.Revision = strings.ToValidUTF8(pulled.Revision[:min(len(pulled.Revision), maxRevisionBytes)], "")
	scratch, err := p.Dir.emptyScratch()
	if err != nil {
		return v, err
	}
	v.Files, err = folder.Unpack(ctx, pulled.Archive, scratch)
	if err != nil {
		return v, err
	}
	return v, v.Read(p.SkipUnsupported).Err()
}

// offer saves a version if the node would take all of it.
func (p *Poller) offer(v folder.Version) {
	if problems := p.DryRun(v); len(problems) > 0 {
		p.refused.err, p.refused.version = problems, &v
		return
	}
	if err := p.Dir.save(v); err != nil {
		p.refused.refuse(err)
		return
	}
	p.saved, p.refused = p.refused.identity, refusal{}
}
