package folder

import (
	"fmt"
	"testing"

	"berth/specs"
)

func TestARouteWhoseAccessRuleIsRefusedIsClosed(t *testing.T) {
	onNode(t, func(n *node) {
		write := func(value, annotations string) {
			n.write("etc/manifests/a.yaml", configMap("a", value)+fmt.Sprintf(`---
{apiVersion: networking.k8s.io/v1, kind: Ingress, metadata: {name: web, annotations: {%s}},
 spec: {defaultBackend: {service: {name: web, port: {number: 80}}}}}`, annotations))
		}
		wantRoute := func(want string) {
			t.Helper()
			got := "missing"
			if record, ok := n.store.Get(specs.Ingresses.Key("default", "web")); ok {
				got = map[bool]string{true: "closed", false: "open"}[specs.IsClosed(record.Object)]
			}
			if got != want {
				n.t.Fatalf("the route is %s, want %s", got, want)
			}
		}
		const login = "nginx.ingress.kubernetes.io/auth-url: https://sso.test"
		write("1", "")
		n.start()
		wantRoute("open")

		write("2", login)
		n.want("default/a=1")
		n.wantProblems(`BadManifest: etc/manifests/a.yaml: Ingress "web": .*auth-url.*`)
		wantRoute("closed")
		_, version := n.store.List(specs.Ingresses, "")
		n.settle()
		if _, later := n.store.List(specs.Ingresses, ""); later != version {
			n.t.Errorf("the retries have written: the version has gone from %v to %v", version, later)
		}

		write("3", "")
		n.want("default/a=3")
		wantRoute("open")

		write("4", login)
		n.settle()
		n.remove("etc/manifests/a.yaml")
		n.want()
		wantRoute("missing")

		write("5", login) // or else its requests would go to a route for a shorter path
		n.want()
		wantRoute("closed")
	})
}
