package e2e

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"
)

func TestANodeFollowsWhatIsPushed(t *testing.T) {
	onBareHost(t, func(h *host) {
		r := h.newRegistry()
		r.Start()
		url, site := "oci://"+r.name("stable"), filepath.Join(h.folder, "site")
		push := func(flags ...string) (digest string) {
			_, digest, _ = strings.Cut(strings.TrimSpace(h.berth(append([]string{"push", site, url}, flags...)...)), "@")
			return digest
		}
		values := func() string {
			return h.berth("get", "configmaps", "-o", "jsonpath={range .items[*]}{.metadata.name}={.data.v} {end}")
		}
		statusHas := func(text string) {
			h.Helper()
			eventually(h, "status has "+text, func() bool { return strings.Contains(h.berth("status"), text) }, true)
		}
		h.contains(h.refused("agent", "--manifest-source", r.name("stable")), "does not begin with oci://")
		h.contains(h.refused("agent", "--manifest-source", url, "--manifest-interval", "0"), "must be from 1s")
		h.contains(h.refused("agent", "--manifest-key", "cosign.pub"), "needs --manifest-source")

		h.write("site/README", "no manifest")
		h.contains(h.refused("push", site, url), "it is empty")
		h.write("site/a.yaml", configMapYAML("a", "one"))
		h.write("site/z.yaml", "kind: [")
		h.contains(h.refused("push", site, url), "z.yaml")
		h.write("site/z.yaml", "{apiVersion: v1, kind: ConfigMap, metadata: {name: z}, immutable: true, data: {v: one}}")
		push()
		flags := []string{"--manifest-source", url, "--manifest-interval", "1s", "--metrics-address", "127.0.0.1:10255"}
		h.startContainerd()
		h.startAgent(flags...)
		eventually(h, "ConfigMaps", values, "a=one z=one ")

		h.write("site/a.yaml", configMapYAML("a", "two"))
		good := push("--revision", "abc123")
		equal(h, "the digest of the same files", push("--revision", "abc123"), good)
		statusHas(fmt.Sprintf("Manifests: %s of %s, revision abc123", good, url))

		h.write("site/a.yaml", configMapYAML("a", "three"))
		h.write("site/z.yaml", configMapYAML("z", "three"))
		statusHas(push()[:19] + " is not applied: z.yaml")
		h.contains(h.get("127.0.0.1:10255/metrics"), "berth_bad_manifest 1", fmt.Sprintf("berth_manifest_source_info{digest=%q", good))
		equal(h, "ConfigMaps", values(), "a=two z=one ")

		r.Close()
		h.berth("delete", "configmap", "a")
		h.stopAgent()
		h.startAgent(flags...)
		eventually(h, "ConfigMaps with no registry", values, "a=two z=one ")
		statusHas("ManifestSourceUnavailable")
		statusHas("Manifests: " + good)
	})
}
