package registry

import "github.com/distribution/reference"

// NameByDigest returns the name by which a pod pins an image: REPOSITORY@DIGEST. It is empty if name is invalid.
func NameByDigest(name, digest string) string {
	named, err := reference.ParseNormalizedNamed(name)
	if err != nil {
		return ""
	}
	return named.Name() + "@" + digest
}
