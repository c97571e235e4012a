package artifact_test

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"errors"
	"os"
	"strings"
	"testing"

	"github.com/opencontainers/go-digest"

	"berth/internal/artifact"
	"berth/internal/artifact/artifacttest"
)

func newPublicKey(t *testing.T, curve elliptic.Curve) string {
	key, err := ecdsa.GenerateKey(curve, rand.Reader)
	must(t, err)
	der, err := x509.MarshalPKIXPublicKey(key.Public())
	must(t, err)
	return string(pem.EncodeToMemory(&pem.Block{Type: "PUBLIC KEY", Bytes: der}))
}

// testdata/cosign.json is a repository, by tag and digest, after cosign 3.0.4 has run with the key of cosign.pub:
// "sign --new-bundle-format=false" on the tag "tagged", "sign" on "bundle", and "attest" on "attested".
func TestCosignsSignatures(t *testing.T) {
	recording, err := os.ReadFile("testdata/cosign.json")
	must(t, err)
	signer, err := os.ReadFile("testdata/cosign.pub")
	must(t, err)
	var content map[string]string
	must(t, json.Unmarshal(recording, &content))
	var registry artifacttest.Registry
	for name, data := range content {
		registry.Put(name, []byte(data))
	}
	hex := func(tag string) string { return digest.FromString(content[tag]).Encoded() }
	expect := func(tag, keyFile string, want error) {
		t.Helper()
		keys, err := artifact.ParseKeys([]byte(keyFile))
		must(t, err)
		if err := keys.Verify(t.Context(), &registry, site.WithDigest(digest.FromString(content[tag]))); !errors.Is(err, want) {
			t.Errorf("%s: got %v, want %v", tag, err, want)
		}
	}
	stranger := newPublicKey(t, elliptic.P256())
	for _, tag := range []string{"tagged", "bundle"} {
		expect(tag, string(signer), nil)
		expect(tag, "\ufeff"+strings.ReplaceAll(string(signer), "\n", "\r\n"), nil)
		expect(tag, stranger+string(signer), nil)
		expect(tag, "\ufeff"+stranger+"\ufeff"+string(signer), nil)
		expect(tag, stranger+"# "+strings.ReplaceAll(string(signer), "\n", "\n# "), artifact.ErrUnsigned)
		expect(tag, stranger, artifact.ErrUnsigned)
	}
	expect("attested", string(signer), artifact.ErrUnsigned)

	// Good signatures, but of other versions.
	registry.Put("sha256-"+hex("attested")+".sig", []byte(content["sha256-"+hex("tagged")+".sig"]))
	registry.Put("sha256-"+hex("attested"), []byte(content["sha256-"+hex("bundle")]))
	expect("attested", string(signer), artifact.ErrUnsigned)

	outage := errors.New("no route to host")
	registry.Fail(outage)
	expect("bundle", string(signer), outage)
}

func TestBadKeyFiles(t *testing.T) {
	for text, want := range map[string]string{
		"":                               "no PUBLIC KEY",
		newPublicKey(t, elliptic.P384()): "not ECDSA P-256",
		newPublicKey(t, elliptic.P256()) + newPublicKey(t, elliptic.P256())[:80]:       "only 1 of its 2 PEM blocks",
		string(pem.EncodeToMemory(&pem.Block{Type: "ENCRYPTED SIGSTORE PRIVATE KEY"})): "only PUBLIC KEY",
	} {
		if _, err := artifact.ParseKeys([]byte(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
