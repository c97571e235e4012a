package route_test

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"berth/specs"
)

const (
	toA = "backendRefs: [{name: a, port: 80}]"
	toB = "backendRefs: [{name: b, port: 80}]"
	toC = "backendRefs: [{name: c, port: 80}]"
)

func httpRoute(name, parents, spec string) string {
	return manifest(specs.HTTPRoutes, name, "", "spec: {parentRefs: ["+parents+"], "+spec+"}")
}

func gateway(name, spec string) string {
	return manifest(specs.Gateways, name, "", "spec: {gatewayClassName: c, "+spec+"}")
}

func grant(name, fromKind, to string) string {
	return manifest(specs.ReferenceGrants, name, "", fmt.Sprintf(
		"spec: {from: [{group: gateway.networking.k8s.io, kind: %s, namespace: default}], to: [%s]}", fromKind, to))
}

// reasons stores all statuses, and returns the reasons in one object's conditions.
func (n *node) reasons(kind *specs.Kind, name string) string {
	addresses := []netip.Addr{netip.MustParseAddr("192.0.2.7")}
	for _, record := range n.compiled.StatusUpdates(addresses, metav1.Unix(1, 0)) {
		n.put(record.Object)
	}
	n.compile()
	n.equal("the updates of a settled node", len(n.compiled.StatusUpdates(addresses, metav1.Unix(2, 0))), "0")
	var words []string
	add := func(conditions []metav1.Condition) {
		for _, c := range conditions {
			words = append(words, c.Reason)
			n.equal("the observed generation", c.ObservedGeneration, fmt.Sprint(n.object(kind, name).GetGeneration()))
		}
	}
	switch obj := n.object(kind, name).(type) {
	case *gatewayv1.HTTPRoute:
		for _, parent := range obj.Status.Parents {
			add(parent.Conditions)
		}
	case *gatewayv1.Gateway:
		add(obj.Status.Conditions)
		for _, l := range obj.Status.Listeners {
			words = append(words, fmt.Sprint(l.Name, "=", l.AttachedRoutes))
			add(l.Conditions)
		}
	}
	return strings.Join(words, " ")
}

func TestHTTPRouteMatchesAndTheirPrecedence(t *testing.T) {
	newNode(t, httpRoute("old", "{name: absent}", `hostnames: [h, "*.wide"], rules: [
		{`+toA+`},
		{matches: [{queryParams: [{name: v, value: "2"}]}, {path: {type: RegularExpression, value: "/id/[0-9]+"}}], `+toB+`},
		{matches: [{headers: [{name: version, value: two}]}], `+toC+`},
		{matches: [{headers: [{name: version, value: two}, {name: color, type: RegularExpression, value: re+d}]}], `+toA+`},
		{matches: [{method: POST}], `+toB+`},
		{matches: [{path: {value: /long}}], `+toA+`},
		{matches: [{path: {value: /long}}], `+toB+`}]`),
		httpRoute("new", "{name: absent}", `hostnames: [h, x.wide], rules: [
		{matches: [{}, {path: {type: Exact, value: /long}}], `+toC+`}]`),
	).want(`
		h/ -> a
		https://h/ -> a
		h/?v=2&v=3 -> b
		h/?V=2 -> a
		h/id/12 -> b
		h/id/12x -> a
		h/?v=2 | VERSION: two -> c
		h/ | Version: Two -> a
		h/ | Version: two | Color: reed -> a
		h/ | Version: two | Color: reddish -> c
		POST h/ | Version: two | Color: red -> b
		POST h/long/x -> a
		h/long -> c
		a.b.wide/ -> a
		x.wide/long/x -> c
		wide/ -> 404`)
}

func TestWeights(t *testing.T) {
	n := newNode(t, httpRoute("web", "{name: absent}", `rules: [
		{backendRefs: [{name: a, port: 80, weight: 7}, {name: b, port: 80, weight: 2}, {name: gone, port: 80},
		  {name: c, port: 80, weight: 0}]},
		{matches: [{path: {value: /zero}}], backendRefs: [{name: a, port: 80, weight: 0}]},
		{matches: [{path: {value: /empty}}]}]`))
	got := n.count("h/", 100)
	for answer, want := range map[string]int{"a": 70, "b": 20, "500": 10} {
		if got[answer] < want-2 || got[answer] > want+2 || got["c"] > 0 {
			t.Errorf("got %v, want about %d from %s", got, want, answer)
		}
	}
	n.want("h/zero -> 500\nh/empty -> 500")
	n.equal("status", n.reasons(specs.HTTPRoutes, "web"), "Accepted BackendNotFound")
}

func TestFiltersAndTimeouts(t *testing.T) {
	rule := func(path, filterType, filter, rest string) string {
		field := strings.NewReplacer("URL", "url", "Req", "req", "Res", "res").Replace(filterType)
		return fmt.Sprintf("{matches: [{path: {value: %s}}], filters: [{type: %s, %s: {%s}}], %s}, ",
			path, filterType, field, filter, rest)
	}
	prefix := func(to string) string {
		return fmt.Sprintf("path: {type: ReplacePrefixMatch, replacePrefixMatch: %q}", to)
	}
	newNode(t, httpRoute("web", "{name: absent}", "rules: ["+
		rule("/strip/", "URLRewrite", prefix("/"), toA)+
		rule("/old/v1", "URLRewrite", prefix("/new/")+", hostname: inner", toA)+
		rule("/full", "URLRewrite", `path: {type: ReplaceFullPath, replaceFullPath: "/a b\r\n?c"}`, toA)+
		rule("/moved", "RequestRedirect", prefix("/to")+", statusCode: 301", "")+
		rule("/away", "RequestRedirect", "scheme: https, hostname: new.test", "")+
		rule("/port", "RequestRedirect", "port: 8080", "")+
		rule("/in", "RequestHeaderModifier", `set: [{name: a, value: "1"}, {name: host, value: inner}],
			add: [{name: b, value: "2"}], remove: [c]`, `backendRefs: [{name: a, port: 80, filters: [
			{type: RequestHeaderModifier, requestHeaderModifier: {add: [{name: b, value: "3"}]}}]}]`)+
		rule("/out", "ResponseHeaderModifier", `set: [{name: a, value: b}, {name: content-length, value: "1"}],
			remove: [server]`, toA)+
		"{matches: [{path: {value: /hang}}], timeouts: {request: 20ms}, "+toA+"}, "+
		"{matches: [{path: {value: /hang}, method: PUT}], timeouts: {backendRequest: 20ms}, "+toA+"}]",
	)).want(`
		h/strip -> a /
		h/strip/x%2Fy?q -> a /x%2Fy?q
		h/old/v1 -> a /new | Got-Host: inner
		h/%6Fld/v1/ -> a /new/
		h/old/v1/x -> a /new/x
		h/full/x -> a /a%20b%0D%0A%3Fc
		h:81/moved/x?q=1 -> 301 http://h:81/to/x?q=1
		h:81/away/x -> 302 https://new.test/away/x
		https://h/port -> 302 https://h:8080/port
		h/in | A: 0 | B: 1 | C: 1 -> a | Got-A: 1 | Got-B: 1,2,3 | Got-C: | Got-Host: inner
		h/out -> a /out | A: b | Server: | Content-Length: 6
		h/hang -> 504
		PUT h/hang -> 504`)
}

func TestARedirectToHTTPSDoesNotLoopWithoutItsGateway(t *testing.T) {
	redirect := httpRoute("redirect", "{name: absent, sectionName: http}",
		"rules: [{filters: [{type: RequestRedirect, requestRedirect: {scheme: https}}]}]")
	app := httpRoute("app", "{name: absent, sectionName: https}", "rules: [{"+toA+"}]")
	for _, n := range []*node{newNode(t, redirect, app), newNode(t, app, redirect)} {
		n.want("h/x -> 302 https://h/x\nhttps://h/x -> a")
		n.wantProblems()
	}
}

func TestListeners(t *testing.T) {
	const rules = "rules: [{" + toA + "}]"
	n := newNode(t, service("team/a"), "{apiVersion: v1, kind: Namespace, metadata: {name: team}}",
		gateway("g", `listeners: [
			{name: plain, protocol: HTTP, port: 80, hostname: "*.test"},
			{name: safe, protocol: HTTPS, port: 443, hostname: safe.test, tls: {certificateRefs: [{name: s}]}},
			{name: teams, protocol: HTTP, port: 80, hostname: team,
			 allowedRoutes: {namespaces: {from: Selector, selector: {matchLabels: {web: "yes"}}}}},
			{name: ssh, protocol: TCP, port: 22}]`),
		httpRoute("safe", "{name: g, sectionName: safe}", rules),
		httpRoute("plain", "{name: g, port: 80}", "hostnames: [a.test, a.example], "+rules),
		httpRoute("wrong", "{name: g, sectionName: none}, {name: g, sectionName: ssh}, {name: g, sectionName: safe}, "+
			`{name: a, kind: Service, group: ""}`, "hostnames: [wrong.test], "+rules),
		httpRoute("team/web", "{name: g, namespace: default}", rules))
	n.want(`
		https://safe.test/ -> a
		safe.test/ -> 404
		a.test/ -> a
		https://a.test/ -> 404
		a.example/ -> 404
		wrong.test/ -> 404
		team/ -> 404`)
	n.equal("status", n.reasons(specs.HTTPRoutes, "wrong"), "NoMatchingParent ResolvedRefs NotAllowedByListeners "+
		"ResolvedRefs NoMatchingListenerHostname ResolvedRefs NoMatchingParent ResolvedRefs")
	n.apply(`{apiVersion: v1, kind: Namespace, metadata: {name: team, labels: {web: "yes"}}}`)
	n.want("team/ -> a\nother.test/ -> 404")
	n.equal("status", n.reasons(specs.Gateways, "g"), "Accepted Programmed plain=1 Accepted Programmed ResolvedRefs "+
		"safe=1 Accepted Programmed InvalidCertificateRef teams=1 Accepted Programmed ResolvedRefs "+
		"ssh=0 UnsupportedProtocol Invalid ResolvedRefs")

	n.options.Classes = []string{"other"}
	n.compile()
	n.want("a.test/ -> 404")
	n.equal("whether there are routes", n.compiled.HasRoutes, "false")
	n.equal("status", n.reasons(specs.HTTPRoutes, "plain"), "")
}

func TestAGatewayThatAsksForClientCertificatesClosesItsRoutes(t *testing.T) {
	n := newNode(t, httpRoute("web", "{name: g}", "rules: [{"+toA+"}]"),
		gateway("g", `listeners: [{name: safe, protocol: HTTPS, port: 443}],
			tls: {frontend: {default: {validation: {caCertificateRefs: [{group: "", kind: ConfigMap, name: ca}]}}}}`))
	n.want("https://h/ -> 403\nh/ -> 404")
	n.equal("status", n.reasons(specs.HTTPRoutes, "web"), "UnsupportedValue ResolvedRefs")
	n.wantProblems("Gateway default/g: its routes are closed", "HTTPRoute default/web: the Gateway default/g is closed")
}

func TestAnotherNamespaceMustGrantItsServicesAndSecrets(t *testing.T) {
	n := newNode(t, service("other/far"), secret("other/s", "key", "value"),
		gateway("g", "listeners: [{name: l, protocol: HTTPS, port: 443, tls: {certificateRefs: [{name: s, namespace: other}]}}]"),
		httpRoute("web", "{name: g}", "rules: [{backendRefs: [{name: far, namespace: other, port: 80}]}]"),
		grant("from-its-own-side", "HTTPRoute", `{group: "", kind: Service}`),
		grant("other/wrong-name", "HTTPRoute", `{group: "", kind: Service, name: near}, {group: "", kind: Secret}`),
		grant("other/wrong-user", "Gateway", `{group: "", kind: Service}`))
	n.want("https://h/ -> 500")
	n.equal("status", n.reasons(specs.HTTPRoutes, "web"), "Accepted RefNotPermitted")
	n.equal("certificates", n.compiled.Table.Certificates, "[{{Gateway default g} [] default }]")

	n.apply(grant("other/service", "HTTPRoute", `{group: "", kind: Service, name: far}`),
		grant("other/secret", "Gateway", `{group: "", kind: Secret}`))
	n.want("https://h/ -> far")
	n.equal("status", n.reasons(specs.HTTPRoutes, "web"), "Accepted ResolvedRefs")
	n.equal("certificates", n.compiled.Table.Certificates, "[{{Gateway default g} [] other s}]")
	n.wantProblems()
}
