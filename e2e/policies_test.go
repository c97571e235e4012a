package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
)

func networkPolicy(name, spec string) string {
	return fmt.Sprintf("{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: %s}, spec: {%s}}", name, spec)
}

func TestPoliciesHoldFromAPodsStartUntilAReset(t *testing.T) {
	onHost(t, func(h *host) {
		hasTable := func() bool { return strings.Contains(h.run("nft", "list", "tables"), "berth-policy") }
		h.deploy(service("web", "ports: [{port: 80, targetPort: 8080}]"), deployment("web", "v1", 1))
		web := h.pods()[0]
		equal(h, "a table without a policy", hasTable(), false)

		h.deploy(barePod("client", "image: localhost/demo:v1, "+httpProbe, "restartPolicy: Never",
			"initContainers: [{name: first, image: localhost/demo:v1, args: [unreachable, '"+web.Status.PodIP+":8080']}]"),
			networkPolicy("closed", "policyTypes: [Ingress, Egress]"),
			networkPolicy("web", "podSelector: {matchLabels: {app: web}}, ingress: [{from: [{podSelector: {}}]}]"),
			networkPolicy("clients", `podSelector: {matchLabels: {role: client}}, egress: [{to: [{podSelector: {}}]},
				{to: [{namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: kube-system}},
				podSelector: {matchLabels: {k8s-app: kube-dns}}}], ports: [{port: 53, protocol: UDP}]}]`))
		client := h.pod("client")
		h.ctr("containers", "label", idOf(client), "role=client")
		reaches := func(p corev1.Pod, address string) func() bool {
			return func() bool {
				_, err := tryGet(p.Status.PodIP + ":8080/fetch?" + address)
				return err == nil
			}
		}
		byName, backwards := reaches(client, "web"), reaches(web, client.Status.PodIP+":8080")
		eventually(h, "the client reaches the Service by its name", byName, true)

		// No policy admits anything to the client, and no selector leads to it.
		h.deploy(strings.Replace(ingressFor("listed"), "selector: {app: listed}, ", "", 1),
			fmt.Sprintf("{apiVersion: v1, kind: Endpoints, metadata: {name: listed}, "+
				"subsets: [{addresses: [{ip: %s}], ports: [{port: 8080}]}]}", client.Status.PodIP))
		h.awaitIngress("listed", "v1")

		h.run("nft", "flush", "ruleset")
		eventually(h, "the table is back", hasTable, true)
		eventually(h, "the client reaches the Service", byName, true)
		h.kill(h.agent)
		equal(h, "the server reaches the client while the agent is down", backwards(), false)

		stores, _ := filepath.Glob(os.Getenv("BERTH_STATE_DIR") + "/berth.db*")
		h.run(append([]string{"rm"}, stores...)...)
		h.startAgent()
		h.contains(h.berth("get", "netpol"), "closed", "role=client")
		h.awaitPods("v1 Ready", "v1 Ready")
		eventually(h, "the client reaches the Service", byName, true)

		h.kill(h.agent)
		h.berth("reset", "--yes")
		h.wantNothingLeft()
		equal(h, "copies of the policies", count("/run/berth/policies.json"), 0)
	})
}
