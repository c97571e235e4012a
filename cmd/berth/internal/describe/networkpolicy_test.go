package describe

import (
	"strings"
	"testing"

	"berth/cmd/berth/internal/clitest"
	"berth/cmd/berth/internal/human"
	"berth/specs"
)

func TestPoliciesAreDescribedAndListedWithTheirPods(t *testing.T) {
	clitest.OnNode(t, func(t *testing.T, node clitest.Node) {
		const head = "{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: "
		between := func(obj specs.Object, start string) string {
			var out strings.Builder
			clitest.Must(t, Object(t.Context(), node.Client, &out, obj))
			_, text, _ := strings.Cut(human.OneLine(out.String()), start)
			text, _, _ = strings.Cut(text, " Events:")
			return text
		}
		policy := node.Apply(head+`{name: web}, spec: {podSelector: {matchLabels: {app: web}}, ingress: [{}, {
			ports: [{port: 80, endPort: 90}, {port: http}, {protocol: UDP}],
			from: [{namespaceSelector: {}, podSelector: {matchLabels: {a: b}}}, {ipBlock: {cidr: 10.0.0.0/8, except: [10.1.0.0/16]}}]}]}}`,
			head+"{name: closed}, spec: {policyTypes: [Ingress, Egress]}}",
			head+"{name: db}, spec: {podSelector: {matchLabels: {app: db}}}}",
			head+"{name: far, namespace: other}, spec: {}}")
		clitest.Equal(t, between(policy, "Spec: "), human.OneLine(`
			PodSelector: app=web
			Allowing ingress traffic:
			  To Port: <any>
			  From: <any>
			  ----------
			  To Port Range: 80-90/TCP
			  To Port: http/TCP
			  To Port: <any>/UDP
			  From:
			    NamespaceSelector: <any>
			    PodSelector: a=b
			  From:
			    IPBlock:
			      CIDR: 10.0.0.0/8
			      Except: 10.1.0.0/16
			Not affecting egress traffic
			Policy Types: Ingress`))

		pod := node.Apply(`{apiVersion: v1, kind: Pod, metadata: {name: p, labels: {app: web}}, spec: {containers: [{name: app, image: app}]}}`)
		clitest.Equal(t, between(pod, "Network Policies: "), "closed (Ingress, Egress) web (Ingress)")
	})
}
