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
		n.want("default/a=2")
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
		n.want("default/a=5")
		wantRoute("closed")
	})
}

func TestARouteThatWasNeverServedHoldsUpOnlyTheRoutesOfItsFile(t *testing.T) {
	ingress := func(metadata, spec string) string {
		return fmt.Sprintf("---\n{apiVersion: networking.k8s.io/v1, kind: Ingress, metadata: {%s}, spec: {%s}}\n",
			metadata, spec)
	}
	const backend = "defaultBackend: {service: {name: web, port: {number: 80}}}"
	good := ingress("name: good", backend)
	for name, refused := range map[string]string{
		"invalid":    ingress("name: bad", "rules: [{host: UPPER}]"),
		"no version": "---\n{kind: Ingress, metadata: {name: bad}}\n",
		"policy": `---
{apiVersion: gateway.envoyproxy.io/v1alpha1, kind: SecurityPolicy, metadata: {name: bad},
 spec: {targetRef: {kind: HTTPRoute}}}`,
	} {
		t.Run(name, func(t *testing.T) {
			onNode(t, func(n *node) {
				wantRoutes := func(want int) {
					t.Helper()
					if routes, _ := n.store.List(specs.Ingresses, ""); len(routes) != want {
						n.t.Fatalf("there are %d routes, want %d", len(routes), want)
					}
				}
				n.write("etc/manifests/a.yaml", configMap("a", "1")+good+refused)
				n.write("etc/manifests/b.yaml", configMap("b", "1"))
				n.start()
				n.want("default/a=1", "default/b=1")
				n.wantProblems(`BadManifest: etc/manifests/a.yaml: .*"bad".*`)
				wantRoutes(0)
				n.remove("etc/manifests/b.yaml")
				n.want("default/a=1")

				n.write("etc/manifests/a.yaml", configMap("a", "2")+good)
				n.want("default/a=2")
				n.write("etc/manifests/a.yaml", configMap("a", "3")+good+refused)
				n.want("default/a=2") // its route may depend on what has changed

				n.write("etc/manifests/a.yaml", configMap("a", "4"))
				n.write("etc/manifests/moved.yaml", good+refused)
				n.want("default/a=4")
				wantRoutes(1)
			})
		})
	}
}
