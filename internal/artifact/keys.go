package artifact

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/sha256"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"slices"

	"berth/internal/pemfile"
)

// Keys is some public keys, of which any may sign.
type Keys []*ecdsa.PublicKey

// ParseKeys reads one or more public keys in PEM, such as cosign.pub.
func ParseKeys(text []byte) (keys Keys, err error) {
	text = pemfile.Normalize(text)
	for block, rest := pem.Decode(text); block != nil; block, rest = pem.Decode(rest) {
		if block.Type != "PUBLIC KEY" {
			return nil, fmt.Errorf("it has a block of the type %q, and only PUBLIC KEY belongs there", block.Type)
		}
		parsed, err := x509.ParsePKIXPublicKey(block.Bytes)
		if err != nil {
			return nil, err
		}
		key, ok := parsed.(*ecdsa.PublicKey)
		if !ok || key.Curve != elliptic.P256() {
			return nil, errors.New("it has a key that is not ECDSA P-256, which is cosign's default")
		}
		keys = append(keys, key)
	}
	if begun := countBlocks(text); begun > len(keys) {
		return nil, fmt.Errorf("only %d of its %d PEM blocks can be read; the rest are indented, cut short or damaged",
			len(keys), begun)
	}
	if len(keys) == 0 {
		return nil, errors.New("it has no PUBLIC KEY in PEM; 'cosign generate-key-pair' writes one to cosign.pub")
	}
	return keys, nil
}

// countBlocks leaves out those that are commented out.
func countBlocks(text []byte) (n int) {
	for line := range bytes.Lines(text) {
		if bytes.HasPrefix(bytes.TrimSpace(line), []byte("-----BEGIN ")) {
			n++
		}
	}
	return n
}

func (k Keys) signed(message, signature []byte) bool {
	hash := sha256.Sum256(message)
	return slices.ContainsFunc(k, func(key *ecdsa.PublicKey) bool { return ecdsa.VerifyASN1(key, hash[:], signature) })
}
