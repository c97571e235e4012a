package route_test

import (
	"net/netip"
	"testing"

	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"berth/specs"
)

func TestPathTypes(t *testing.T) {
	newNode(t, ingress("paths", "", rules(
		"exact Exact /one a", "exact Exact /dir/ b",
		"prefix Prefix /one a", "prefix Prefix /x c", "prefix Prefix /x/y b", "prefix Prefix /café/a%20b a",
		"both Prefix /one a", "both Exact /one b",
		"slash Prefix /x/y/ a", "specific Specific /x/* a", "specific Specific / b",
	))).want(`
		exact/one -> a /one
		exact/one?q=1 -> a /one?q=1
		exact/one/ -> 404
		exact/ONE -> 404
		exact/two -> 404
		exact/dir -> 404
		exact/dir/ -> b
		prefix/one -> a
		prefix/one/ -> a /one/
		prefix/ONE -> 404
		prefix/x/y -> b
		prefix/x/y/z -> b
		prefix/x/yz -> c
		prefix/x/z -> c
		prefix/xy -> 404
		prefix/caf%C3%A9/a%20b/c -> a /caf%C3%A9/a%20b/c
		both/one -> b
		both/one/ -> a
		slash/x/y -> a
		slash/x/y/ -> a
		specific/x/y -> a
		specific/xy -> b`)
}

func TestHosts(t *testing.T) {
	n := newNode(t, ingress("wide", "", rules("*.shop.test Prefix / b", "- Prefix /any c")),
		ingress("narrow", "", rules("www.shop.test Prefix /www a", "shop.test Prefix / a")))
	n.want(`
		shop.test/ -> a | Got-Host: shop.test
		SHOP.test.:8080/ -> a | Got-Host: SHOP.test.:8080
		https://shop.test/ -> a
		shop.test/any -> a
		www.shop.test/www -> a
		www.shop.test/other -> b
		eu.shop.test/any -> b
		a.eu.shop.test/ -> 404
		myshop.test/ -> 404
		.shop.test/ -> 400
		other.test/any -> c
		[::1]:80/any -> c`)
}

func TestDefaultBackends(t *testing.T) {
	n := newNode(t, ingress("shop", "", "defaultBackend: "+to("b")+", "+rules("shop.test Prefix /cart a")))
	n.want(`
		shop.test/cart -> a
		shop.test/x -> b
		other.test/x -> b`)
	n.apply(ingress("rest", "", "defaultBackend: {service: {name: c, port: {name: web}}}"))
	n.want(`
		shop.test/x -> b
		POST other.test/a/b -> c /a/b | Got-Method: POST | Got-Host: other.test | Server: pod
		PUT 10.0.0.1/ | User-Agent: test -> c / | Got-Method: PUT | Got-User-Agent: test
		DELETE other.test/a -> c | Got-Method: DELETE
		PATCH other.test/a -> c | Got-Method: PATCH`)
	n.wantProblems()
}

func TestEveryPodGetsRequests(t *testing.T) {
	n := newNode(t, service("many"), ingress("web", "", "defaultBackend: "+to("many")))
	n.equal("the pods that answer", len(n.count("any/", 100)), "3")
}

func TestBackendsThatCannotAnswer(t *testing.T) {
	n := newNode(t, service("none"), service("other/far"),
		manifest(specs.Services, "dns", "", "spec: {selector: {a: b}, ports: [{port: 80, protocol: UDP}]}"),
		manifest(specs.Services, "alias", "", "spec: {type: ExternalName, externalName: far.other, ports: [{port: 80}]}"),
		manifest(specs.Services, "kong", "konghq.com/plugins: jwt", "spec: {selector: {a: b}, ports: [{port: 80}]}"),
		ingress("web", "", rules("h Prefix / a", "h Prefix /none none", "h Prefix /far far", "h Prefix /dns dns",
			"h Prefix /alias alias", "h Prefix /kong kong")))
	n.want(`
		h/ -> a
		h/none -> 503
		h/far -> 503
		h/dns -> 503
		h/alias -> 503
		h/kong -> 403`)
	n.wantProblems(`Ingress default/web: there is no Service "far"`, "no TCP port 80", "ExternalName", "konghq.com/plugins")
	n.equal("whether the missing Service matters", n.compiled.DependsOn(specs.Services.Key("default", "far")), "true")
	n.equal("whether another matters", n.compiled.DependsOn(specs.Services.Key("default", "b")), "false")
}

func TestOfTwoEqualRulesTheOlderWinsUnlessItsNamespaceProtectsThePath(t *testing.T) {
	n := newNode(t, ingress("z", "", rules("h Prefix /x a")), ingress("a", "", rules("h Prefix /x/ b", "h Prefix /y b")))
	n.want("h/x/ -> a\nh/y -> b")
	n.wantProblems("Ingress default/a: its rule for h/x gets no requests: the Ingress default/z")

	const lan = "n/allowlist-source-range: 10.0.0.0/8"
	n.apply(ingress("other/guard", lan, rules("h Prefix /x a")), ingress("guard", lan, rules("h Prefix /y c")))
	n.want("h/x -> a\nh/y -> 403\nh/y | From: 10.0.0.1 -> c")
}

func TestClassesAndAddresses(t *testing.T) {
	n := newNode(t, ingress("plain", "", rules("plain Prefix / a")),
		ingress("mine", "", "ingressClassName: mine, "+rules("mine Prefix / a")),
		ingress("other", "kubernetes.io/ingress.class: other", rules("other Prefix / a")))
	addresses := func() (counts []int) {
		for _, record := range n.compiled.StatusUpdates([]netip.Addr{netip.MustParseAddr("192.0.2.7")}, metav1.Now()) {
			n.put(record.Object)
		}
		for _, record := range n.List(specs.Ingresses, "") {
			counts = append(counts, len(record.Object.(*networkingv1.Ingress).Status.LoadBalancer.Ingress))
		}
		return counts
	}
	n.want("plain/ -> a\nmine/ -> a\nother/ -> a")
	n.equal("addresses", addresses(), "[1 1 1]")
	n.options.Classes = []string{"mine"}
	n.compile()
	n.want("plain/ -> a\nmine/ -> a\nother/ -> 404")
	n.equal("addresses", addresses(), "[1 1 0]")
}

func TestRegularExpressionsAndRewrites(t *testing.T) {
	newNode(t,
		ingress("strip", "n/rewrite-target: /$2", rules("h Specific /api(/|$)(.*) a")),
		ingress("files", "n/rewrite-target: /files/$1", rules("h Prefix /static(.*) a")),
		ingress("query", `n/rewrite-target: "/find?id=$1x"`, rules("h Specific /item/([^/]+) a")),
		ingress("whole", "n/rewrite-target: /", rules("h Prefix /blue b", "root Prefix / b")),
		ingress("regex", `n/use-regex: "true"`, rules("h Specific /v[0-9]+ c", "h Exact /e[0-9] c")),
		ingress("plain", "", rules("h Prefix /a.c b")),
	).want(`
		h/api -> a /
		h/API/x/y?q=1 -> a /x/y?q=1
		h/api/a%2Fb%3Fc%20%25%0A -> a /a%2Fb%3Fc%20%25%0A
		h/apix -> 404
		h/static/x -> a /files/x
		h/static../secret -> 400
		h/item/a&b=c?q=1 -> a /find?id=a%26b%3Dcx&q=1
		h/blue/x -> b /
		h/bluer -> 404
		root/x/y -> b /x/y
		h/v12/x -> c /v12/x
		h/x/v12 -> 404
		h/e1 -> c
		h/e12 -> 404
		h/abc -> 404`)
}

func TestRedirectsAndHeaders(t *testing.T) {
	n := newNode(t,
		ingress("tls", `n/ssl-redirect: "true"`, `tls: [{hosts: ["*.safe"]}], `+rules("a.safe Prefix / a", "bare Prefix / a")),
		ingress("unasked", "", "tls: [{hosts: [unasked], secretName: s}], "+rules("unasked Prefix / a")),
		ingress("forced", `n/force-ssl-redirect: "true"`, rules("forced Prefix / a")),
		ingress("moved", `n/permanent-redirect: "https://new.test$request_uri"`, rules("moved Prefix / gone")),
		ingress("away", `n/temporal-redirect: "http://new.test:81/a?b=c"`, rules("away Prefix / gone")),
		ingress("headers", "n/upstream-vhost: inner, n/x-forwarded-prefix: /app", rules("headers Prefix / a")),
		ingress("canary", `n/canary: "true"`, rules("headers Prefix /x b")))
	n.want(`
		a.safe//x?q=1 -> 308 https://a.safe/x?q=1
		https://a.safe/ -> a
		bare/ -> a
		unasked/ -> a
		forced/ -> 308 https://forced/
		moved/x?q=1 -> 301 https://new.test/x?q=1
		away/x -> 302 http://new.test:81/a?b=c
		headers/x -> a | Got-Host: inner | Got-X-Forwarded-Prefix: /app`)
	n.wantProblems()
	n.equal("certificates", n.compiled.Table.Certificates,
		"[{{Ingress default tls} [*.safe] default } {{Ingress default unasked} [unasked] default s}]")
	n.options.HTTPPort, n.options.HTTPSPort = 8080, 8443
	n.compile()
	n.want("forced:8080/ -> 308 https://forced:8443/\nforced/ -> 308 https://forced/")
}

func TestLimitsAndProtocols(t *testing.T) {
	const h2c = "spec: {selector: {a: b}, ports: [{port: 80, appProtocol: kubernetes.io/h2c}]}"
	n := newNode(t, manifest(specs.Services, "grpc", "", h2c),
		ingress("small", `n/proxy-body-size: 1k, ingress.kubernetes.io/proxy-body-size: 1g, n/proxy-read-timeout: "2",
			n/proxy-send-timeout: 3s, n/proxy-connect-timeout: "1", n/backend-protocol: grpcs`, rules("small Prefix / a")),
		ingress("grpc", "", rules("grpc Prefix / grpc")))
	n.want("POST small/ | Content-Length: 1025 -> 413")
	grpc, small := n.compiled.Table.Rules[0], n.compiled.Table.Rules[1]
	n.equal("limits", small.Limits, "{1024 1s 2s 3s 0s 0s}")
	n.equal("protocols", small.Targets[0].Protocol+" "+grpc.Targets[0].Protocol, "https h2c")
}
