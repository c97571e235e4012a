package route_test

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"berth/agent/internal/ingress/route"
	"berth/specs"
)

// randomManifest draws from so few names that objects often refer to each other.
func randomManifest(random *rand.Rand) string {
	pick := func(options ...string) string { return options[random.IntN(len(options))] }
	name, host, backend := pick("x", "z", "team/x"), pick("a.test", "b.test"), pick("a", "late")
	from := pick("from: All", "from: Same", "from: Selector, selector: {matchLabels: {web: 'yes'}}")
	return pick(
		ingress(name, pick("", "n/auth-type: basic, n/auth-secret: s"), rules(host+" Prefix "+pick("/", "/x")+" "+backend)),
		httpRoute(name, pick("", "{name: g, namespace: default}"), fmt.Sprintf(
			"hostnames: [%s], rules: [{backendRefs: [{name: %s, namespace: %s, port: 80}]}]", host, backend, pick("default", "team"))),
		gateway("g", "listeners: [{name: l, protocol: HTTP, port: 80, allowedRoutes: {namespaces: {"+from+"}}}]"),
		grant("team/g", pick("HTTPRoute", "Gateway"), `{group: "", kind: Service}`),
		service(pick("late", "team/a")),
		secret("s", "auth", pick("nobody", "me:{SHA}qUqP5cyxm6YcTAhz05Hph5gvu9M=")),
		"{apiVersion: v1, kind: Namespace, metadata: {name: team, labels: {web: "+pick("'yes'", "'no'")+"}}}",
	)
}

func TestACompilerThatRemembersAgreesWithANewOne(t *testing.T) {
	n, random := newNode(t), rand.New(rand.NewPCG(1, 0))
	addresses := []netip.Addr{netip.MustParseAddr("192.0.2.7"), netip.MustParseAddr("192.0.2.8")}
	for step := 0; step < 300 && !t.Failed(); step++ {
		if random.IntN(5) == 0 && len(n.records) > 0 {
			i := random.IntN(len(n.records))
			n.records = slices.Delete(n.records, i, i+1)
			n.compile()
		} else {
			n.apply(randomManifest(random))
		}
		fresh := new(route.Compiler).Compile(n, n.options)
		n.equal("the table", n.encode(n.compiled.Table), n.encode(fresh.Table))
		n.equal("the problems", n.compiled.Problems, fmt.Sprint(fresh.Problems))
		n.equal("whether there are routes", n.compiled.HasRoutes, fmt.Sprint(fresh.HasRoutes))
		at, now := addresses[step/50%2:][:1], metav1.Unix(int64(step+1), 0)
		updates := n.compiled.StatusUpdates(at, now)
		n.equal("the statuses", n.encode(updates), n.encode(fresh.StatusUpdates(at, now)))
		for _, record := range updates {
			n.put(record.Object)
		}
	}
}

func TestAnEditOfOneRouteCompilesAndSendsNoOther(t *testing.T) {
	manifests := []string{gateway("g", "listeners: [{name: l, protocol: HTTP, port: 80}]")}
	for i := range 20 {
		manifests = append(manifests,
			ingress(fmt.Sprint("i", i), "", rules(fmt.Sprintf("i%d.test Prefix /old a", i))),
			httpRoute(fmt.Sprint("h", i), "{name: g}", fmt.Sprintf("hostnames: [h%d.test], rules: [{%s}]", i, toA)))
	}
	n := newNode(t, manifests...)
	compiledAgain := func(edit func()) (count int) {
		before := n.compiled.Table.Rules
		edit()
		for i, rule := range n.compiled.Table.Rules {
			if &rule.Targets[0] != &before[i].Targets[0] {
				count++
			}
		}
		return count
	}
	n.equal("the rules compiled for an edit", compiledAgain(func() {
		n.apply(ingress("i7", "", rules("i7.test Prefix /much/longer a")))
	}), "1")
	n.equal("the rules sent", len(n.patch.Table.Rules), "1")
	n.equal("the backends sent", len(n.patch.Backends), "0")
	n.want("i7.test/old -> 404\ni7.test/much/longer -> a\ni8.test/old -> a")
	n.equal("the rules compiled for a Gateway's status", compiledAgain(func() {
		n.edit(specs.Gateways, "g")
		n.compile()
	}), "0")
}
