package artifact

import (
	"context"
	"encoding/json"
	"fmt"

	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
)

// fetch returns content that has its descriptor's digest. It does not ask for any that is past the limit.
func fetch(ctx context.Context, from Registry, r Reference, what ocispec.Descriptor, limit int64) ([]byte, error) {
	if err := what.Digest.Validate(); err != nil {
		return nil, invalid("%q: %w", what.Digest, err)
	}
	if what.Size < 0 || what.Size > limit {
		return nil, invalid("too large: %s has %d bytes, and the limit is %d MiB", what.Digest, what.Size, limit>>20)
	}
	// The rest of a descriptor may have URLs, which would send the node to any host.
	data, err := from.Fetch(ctx, r, ocispec.Descriptor{MediaType: what.MediaType, Digest: what.Digest, Size: what.Size})
	if err != nil {
		return nil, err
	}
	if what.Digest.Algorithm().FromBytes(data) != what.Digest {
		return nil, fmt.Errorf("what the registry has sent for %s has another digest", what.Digest)
	}
	return data, nil
}

func fetchJSON[T any](ctx context.Context, from Registry, r Reference, what ocispec.Descriptor) (value T, err error) {
	data, err := fetch(ctx, from, r, what, maxDocumentBytes)
	if err != nil {
		return value, err
	}
	if err := json.Unmarshal(data, &value); err != nil {
		return value, invalid("%s: %w", what.Digest, err)
	}
	return value, nil
}
