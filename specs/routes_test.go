package specs_test

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"berth/specs"
)

func routeManifest(line string) string {
	kind, rest, _ := strings.Cut(line, " ")
	spec, annotations, _ := strings.Cut(rest, " @ ")
	annotations = strings.ReplaceAll(" "+annotations, " n/", " nginx.ingress.kubernetes.io/")
	row, _ := specs.KindNamed(kind)
	const format = "{apiVersion: %s, kind: %s, metadata: {name: x, annotations: {%s}}, spec: {%s}}"
	return fmt.Sprintf(format, row.APIVersion(), kind, annotations, spec)
}

func TestRouteValidation(t *testing.T) {
	const file = "testdata/routes.txt"
	text, err := os.ReadFile(file)
	must(t, err)
	var got strings.Builder
	for line := range strings.Lines(string(text)) {
		if line[0] == '\t' {
			continue
		}
		got.WriteString(line)
		if line[0] == '#' || line[0] == '\n' {
			continue
		}
		r := read(routeManifest(strings.TrimSpace(line)))
		for _, p := range r.Problems {
			fmt.Fprintf(&got, "\terror: %s\n", specs.Problem{Field: p.Field, Message: p.Message})
		}
		for _, p := range r.Warnings {
			fmt.Fprintf(&got, "\twarning: %s\n", p.Message)
		}
		for _, closed := range r.Closed {
			errs, _ := specs.Admit(closed.Object, nil, 1)
			must(t, errs.ToAggregate())
			got.WriteString("\tit has a closed form\n")
		}
	}
	golden(t, file, got.String())
}

func TestKindsBesideRoutes(t *testing.T) {
	other := func(apiVersion, kind, spec string) string {
		return fmt.Sprintf("{apiVersion: %s, kind: %s, metadata: {name: x}, spec: {%s}}", apiVersion, kind, spec)
	}
	const gatewayAPI, envoy = "gateway.networking.k8s.io/", "gateway.envoyproxy.io/v1alpha1"
	wantFindings(t, map[string]string{
		other(gatewayAPI+"v1beta1", "HTTPRoute", ""):                       "",
		other(gatewayAPI+"v1alpha2", "HTTPRoute", ""):                      "skipped: no traffic will be routed by this",
		other("networking.k8s.io/v1beta1", "Ingress", ""):                  "skipped: no traffic will be routed by this",
		other(gatewayAPI+"v1", "GRPCRoute", ""):                            "skipped: no traffic will be routed by its",
		other(gatewayAPI+"v1", "BackendTLSPolicy", ""):                     "skipped: no controller",
		other(gatewayAPI+"v1", "HttpRoute", ""):                            `did you mean "HTTPRoute"`,
		other("networking.istio.io/v1", "Gateway", "servers: []"):          "skipped: no controller",
		other(envoy, "SecurityPolicy", "targetRefs: [{kind: HTTPRoute}]"):  "would serve the routes that it protects",
		other(envoy, "SecurityPolicy", "targetRef: {kind: GRPCRoute}"):     "skipped: no controller",
		other(envoy, "BackendTrafficPolicy", "targetRef: {kind: Gateway}"): "skipped: no controller",
	})
}

func TestTheColumnsOfRoutes(t *testing.T) {
	for line, want := range map[string]string{
		"Ingress rules: [{}]": "x|<none>|*||80|<unknown>",
		"Ingress ingressClassName: c, tls: [{}], rules: [{host: a}, {host: b}, {host: c}, {host: d}]": "x|c|a,b,c + 1 more...||80, 443|<unknown>",
		"HTTPRoute hostnames: [a, b]": `x|["a","b"]|<unknown>`,
	} {
		equal(t, line, strings.Join(specs.Row(readOne(t, routeManifest(line)).Object, time.Now()), "|"), want)
	}
}
