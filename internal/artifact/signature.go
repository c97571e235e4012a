package artifact

import (
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
)

// cosign has two formats. Up to version 2, each signature is a layer under the tag sha256-HEX.sig.
// From version 3, each is a Sigstore bundle, in a manifest that refers to the artifact.
const (
	payloadType         = "application/vnd.dev.cosign.simplesigning.v1+json"
	signatureAnnotation = "dev.cosignproject.cosign/signature"
	signatureClaim      = "cosign container image signature"

	bundleType    = "application/vnd.dev.sigstore.bundle.v0.3+json"
	statementType = "application/vnd.in-toto+json"
	// signPredicate tells a signature from an attestation, such as the report of a scan that has failed.
	signPredicate = "https://sigstore.dev/cosign/sign/v1"

	// maxSignatures is how many are looked at in each format.
	maxSignatures = 32
)

// ErrUnsigned is returned by Verify when the registry has answered, and has no fitting signature.
var ErrUnsigned = errors.New("it has no signature by a trusted key")

// Verify returns nil if one of the keys has signed r's digest. It asks no transparency log.
func (k Keys) Verify(ctx context.Context, from Registry, r Reference) error {
	v := verifier{keys: k, from: from, signed: r}
	if v.anyTagged(ctx) || v.anyBundle(ctx) {
		return nil
	}
	return cmp.Or(v.failure, ErrUnsigned)
}

type verifier struct {
	keys    Keys
	from    Registry
	signed  Reference
	failure error // the first that may have hidden a signature
}

// ok reports whether a step has succeeded. One bad signature does not hide the next.
func (v *verifier) ok(err error) bool {
	if !errors.Is(err, ErrNotFound) && !errors.Is(err, ErrInvalid) {
		v.failure = cmp.Or(v.failure, err)
	}
	return err == nil
}

func (v *verifier) layers(ctx context.Context, of ocispec.Descriptor, mediaType string) []ocispec.Descriptor {
	manifest, err := fetchJSON[ocispec.Manifest](ctx, v.from, v.signed, of)
	if !v.ok(err) {
		return nil
	}
	return slices.DeleteFunc(manifest.Layers, func(l ocispec.Descriptor) bool { return l.MediaType != mediaType })
}

// anyOf tries the last ones, which are the newest. It stops when the registry fails.
func (v *verifier) anyOf(candidates []ocispec.Descriptor, fits func(ocispec.Descriptor) bool) bool {
	candidates = candidates[max(len(candidates)-maxSignatures, 0):]
	return slices.ContainsFunc(candidates, func(d ocispec.Descriptor) bool { return v.failure == nil && fits(d) })
}

func (v *verifier) anyTagged(ctx context.Context) bool {
	d := v.signed.Digest
	tagged, err := v.from.Resolve(ctx, v.signed.WithTag(fmt.Sprintf("%s-%s.sig", d.Algorithm(), d.Encoded())))
	return v.ok(err) && v.anyOf(v.layers(ctx, tagged, payloadType), func(layer ocispec.Descriptor) bool {
		payload, err := fetch(ctx, v.from, v.signed, layer, maxDocumentBytes)
		if !v.ok(err) {
			return false
		}
		signature, err := base64.StdEncoding.DecodeString(layer.Annotations[signatureAnnotation])
		return err == nil && v.keys.signed(payload, signature) && payloadNames(payload, d)
	})
}

func payloadNames(payload []byte, d digest.Digest) bool {
	var claim struct {
		Critical struct {
			Type  string `json:"type"`
			Image struct {
				Digest digest.Digest `json:"docker-manifest-digest"`
			} `json:"image"`
		} `json:"critical"`
	}
	return json.Unmarshal(payload, &claim) == nil &&
		claim.Critical.Type == signatureClaim && claim.Critical.Image.Digest == d
}

// bundle is the part of a Sigstore bundle that a key can verify.
type bundle struct {
	Envelope struct {
		Payload     []byte `json:"payload"`
		PayloadType string `json:"payloadType"`
		Signatures  []struct {
			Sig []byte `json:"sig"`
		} `json:"signatures"`
	} `json:"dsseEnvelope"`
}

func (v *verifier) anyBundle(ctx context.Context) bool {
	if v.failure != nil {
		return false
	}
	referrers, err := v.from.Referrers(ctx, v.signed) // not by their artifactType, which some registries get wrong
	return v.ok(err) && v.anyOf(referrers, func(referrer ocispec.Descriptor) bool {
		layers := v.layers(ctx, referrer, bundleType)
		if len(layers) != 1 {
			return false
		}
		b, err := fetchJSON[bundle](ctx, v.from, v.signed, layers[0])
		if !v.ok(err) || b.Envelope.PayloadType != statementType || len(b.Envelope.Signatures) != 1 {
			return false
		}
		statement := b.Envelope.Payload
		message := fmt.Appendf(nil, "DSSEv1 %d %s %d %s", len(statementType), statementType, len(statement), statement)
		return v.keys.signed(message, b.Envelope.Signatures[0].Sig) && statementNames(statement, v.signed.Digest)
	})
}

func statementNames(payload []byte, d digest.Digest) bool {
	type subject struct {
		Digest map[digest.Algorithm]string `json:"digest"`
	}
	var statement struct {
		Subject       []subject `json:"subject"`
		PredicateType string    `json:"predicateType"`
	}
	return json.Unmarshal(payload, &statement) == nil && statement.PredicateType == signPredicate &&
		slices.ContainsFunc(statement.Subject, func(s subject) bool { return s.Digest[d.Algorithm()] == d.Encoded() })
}
