package source

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/sha256"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"errors"
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/opencontainers/go-digest"

	"berth/agent/api"
	"berth/internal/artifact"
	"berth/specs"
	"berth/store"
)

const refused = `BadManifestVersion: sha256:\w{12} is not applied: `

func TestMovingTheTagIsARelease(t *testing.T) {
	onNode(t, func(n *node) {
		n.start()
		n.want("", "ManifestSourceUnavailable: Cannot follow oci://registry.test/site:stable: the registry does not have it")
		first := n.push("a.yaml", configMap("a", "1"), "deep/b.yml", configMap("b", "1"), ".hidden.yaml", "[", "README", "[")
		wait(2 * interval)
		n.want("a=1 b=1")
		n.wantInForce(first)
		n.wantIdle()

		second := n.push("a.yaml", "\ufeff"+configMap("a", "2"), "skipped.yaml", "{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: x}}")
		n.want("a=2")
		n.wantInForce(second)
		n.deleteByHand("a")
		n.want("a=2")
	})
}

func TestABadVersionChangesNothing(t *testing.T) {
	onNode(t, func(n *node) {
		files := []string{"a.yaml", configMap("a", "1"), "b.yaml", configMap("b", "1", "immutable: true"), "c.yaml", configMap("c", "1")}
		good := n.push(files...)
		n.start()
		n.want("a=1 b=1 c=1")
		for want, files := range map[string][]string{
			"z.yaml.*":                        {"a.yaml", configMap("a", "2"), "z.yaml", "kind: [\n"},
			"z.yaml: it has no manifest.*":    {"a.yaml", configMap("a", "2"), "z.yaml", ""},
			"oci://.*: it is empty.*":         {"README", "nothing"},
			"b.yaml.*immutable.*":             {"a.yaml", configMap("a", "2"), "b.yaml", configMap("b", "2", "immutable: true")},
			"app: .* base outside the folder": {"app/kustomization.yaml", "resources: [../../../../local]"},
		} {
			n.push(files...)
			n.want("a=1 b=1 c=1", refused+want)
			n.wantInForce(good)
			n.wantIdle()
		}
		n.start()
		n.deleteByHand("c")
		n.want("a=1 b=1 c=1", refused+".*")
		n.push(files...)
		n.want("a=1 b=1 c=1")
	})
}

func TestWhatTheNodeLacksIsTriedAgain(t *testing.T) {
	onNode(t, func(n *node) {
		var byHand specs.Reader
		byHand.Read("by hand", strings.NewReader(configMap("b", "0", "immutable: true")))
		n.must(n.store.Update(func(tx *store.Tx) error {
			_, byHand.Problems = api.Parts{Store: n.store}.Apply(tx, byHand.Manifests[0])
			return byHand.Err()
		}))
		n.push("all.yaml", configMap("a", "1")+configMap("b", "1"))
		n.start()
		n.want("b=0", refused+"all.yaml.*immutable.*")
		n.deleteByHand("b")
		n.want("a=1 b=1")

		n.Setenv("PATH", n.path("bin"))
		n.push("kustomization.yaml", "{}")
		n.want("a=1 b=1", refused+".*neither is on PATH")
		n.write("bin/kustomize", "#!/bin/sh\necho '"+configMap("a", "rendered")+"'")
		n.must(os.Chmod(n.path("bin/kustomize"), 0o700))
		wait(minRefetchBackoff)
		n.want("a=rendered")

		n.must(os.RemoveAll(n.path("bin")))
		n.start()
		n.deleteByHand("a")
		n.want("a=rendered")
	})
}

func TestTheLastGoodVersionNeedsNoUplink(t *testing.T) {
	onNode(t, func(n *node) {
		const offline = "ManifestSourceUnavailable: .*: read udp 192.0.2.1:53: timeout"
		good := n.push("a.yaml", configMap("a", "1"))
		n.start()
		n.want("a=1")
		n.registry.Fail(errors.New("read udp 192.0.2.7:40123->192.0.2.1:53: timeout"))
		n.start()
		n.deleteByHand("a")
		n.want("a=1", offline)

		n.stop()
		n.must(n.store.Close())
		n.openStore("after-a-loss.db")
		n.start()
		n.want("a=1", offline)
		n.wantInForce(good)

		n.stop()
		n.must(os.RemoveAll(n.path("source"))) // as after a restore on a new disk
		n.start()
		n.want("a=1", offline)

		n.write("source/version.json", "{")
		n.want("a=1", "BadManifest: .*version.json.*", offline)
		n.registry.Fail(nil)
		wait(9 * interval)
		n.want("a=1")
	})
}

func TestADigestIsFetchedOnce(t *testing.T) {
	onNode(t, func(n *node) {
		n.Reference = site.WithDigest(n.push("a.yaml", configMap("a", "1")))
		n.push("a.yaml", configMap("a", "2"))
		n.start()
		n.want("a=1")
		n.registry.Requests()
		n.start()
		n.want("a=1")
		if requests := n.registry.Requests(); requests != 0 {
			n.Errorf("%d more requests", requests)
		}
	})
}

func TestTheFolderHasTheLastWord(t *testing.T) {
	onNode(t, func(n *node) {
		n.write("local/mine.yaml", configMap("b", "local", "immutable: true")+configMap("c", "local"))
		n.start()
		n.want("b=local c=local", "ManifestSourceUnavailable: .*")
		n.push("all.yaml", configMap("a", "1")+configMap("b", "1"))
		wait(2 * interval)
		n.want("a=1 b=local c=local")
		n.write("local/mine.yaml", "[")
		n.push("all.yaml", configMap("a", "2")+configMap("b", "2"))
		n.want("a=2 b=local c=local", "BadManifest: .*mine.yaml.*")

		n.write("local/mine.yaml", configMap("c", "local"))
		n.deleteByHand("b")
		n.want("a=2 b=2 c=local")

		n.Options = Options{}
		n.start()
		n.want("a=2 b=2 c=local", "ManifestDiskMissing: .*their objects stay.*")
		n.must(os.WriteFile(regexp.MustCompile(`create the file (\S+)`).FindStringSubmatch(n.report())[1], nil, 0o600))
		n.want("c=local")
	})
}

// newSigner returns a public key, and a function that signs as cosign 2 does.
func (n *node) newSigner() (string, func(digest.Digest)) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	n.must(err)
	der, err := x509.MarshalPKIXPublicKey(key.Public())
	n.must(err)
	return string(pem.EncodeToMemory(&pem.Block{Type: "PUBLIC KEY", Bytes: der})), func(d digest.Digest) {
		payload := fmt.Appendf(nil, `{"critical": {"type": "cosign container image signature", "image": {"docker-manifest-digest": %q}}}`, d)
		hash := sha256.Sum256(payload)
		signature, err := ecdsa.SignASN1(rand.Reader, key, hash[:])
		n.must(err)
		n.registry.Put("payload", payload)
		n.registry.Put("sha256-"+d.Encoded()+".sig", fmt.Appendf(nil,
			`{"layers": [{"mediaType": "application/vnd.dev.cosign.simplesigning.v1+json", "digest": %q, "size": %d, "annotations": {"dev.cosignproject.cosign/signature": %q}}]}`,
			digest.FromBytes(payload), len(payload), base64.StdEncoding.EncodeToString(signature)))
	}
}

func TestOnlyASignedVersionIsApplied(t *testing.T) {
	onNode(t, func(n *node) {
		const unsigned = refused + "it has no signature by a trusted key"
		oldKey, signOld := n.newSigner()
		newKey, signNew := n.newSigner()
		n.KeyFile = n.path("cosign.pub")
		first := n.push("a.yaml", configMap("a", "1"))
		n.start()
		n.want("", "ManifestSourceUnavailable: .*--manifest-key .*no such file.*")
		n.write("cosign.pub", oldKey)
		wait(2 * interval)
		n.want("", unsigned)
		signOld(first)
		n.want("a=1")
		n.wantIdle()

		signNew(n.push("a.yaml", configMap("a", "2")))
		n.want("a=1", unsigned)
		n.write("cosign.pub", oldKey+newKey)
		n.want("a=2")
		n.write("cosign.pub", oldKey)
		n.want("a=2", unsigned)
	})
}

func TestPollsAreJitteredAndBackOff(t *testing.T) {
	p := Poller{Options: Options{Interval: time.Minute}}
	outage := errors.New("no route to host")
	seen := map[time.Duration]bool{}
	steps := []struct {
		failure error
		seconds time.Duration
	}{
		{nil, 60}, {nil, 60}, {nil, 60},
		{outage, 10}, {outage, 20}, {outage, 40}, {outage, 80}, {outage, 160}, {outage, 300}, {outage, 300}, {nil, 60},
		{artifact.ThrottledError{}, 60}, {artifact.ThrottledError{RetryAfter: time.Second}, 120},
		{artifact.ThrottledError{RetryAfter: time.Hour}, 3600}, {artifact.ThrottledError{RetryAfter: 999 * time.Hour}, 86400},
	}
	for i, step := range steps {
		got, least := p.nextDelay(step.failure), step.seconds*time.Second
		if got < least || got > least+least/10 || seen[got] {
			t.Errorf("step %d: the delay is %v, want a new one from %v", i, got, least)
		}
		seen[got] = true
	}
}
