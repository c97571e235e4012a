package sandbox

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"berth/agent/internal/dns/resolvconf"
	"berth/specs"
)

func resolverFor(t *testing.T, spec, host string) string {
	t.Helper()
	p := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "shop"}}
	if err := yaml.UnmarshalStrict([]byte("{"+spec+"}"), &p.Spec); err != nil {
		t.Fatal(err)
	}
	sandboxes := &Sandboxes{ServiceRange: netip.MustParsePrefix("10.86.0.0/16")}
	return sandboxes.resolver(p, host)
}

func TestResolvConfUnderEachPolicy(t *testing.T) {
	const (
		lan       = "search lan\nnameserver 192.0.2.1\noptions edns0 ndots:1\n"
		stub      = "# generated\nnameserver 127.0.0.53\noptions edns0\nsearch .\n"
		searches  = "search shop.svc.cluster.local svc.cluster.local cluster.local"
		cluster   = "\nnameserver 10.86.0.0\noptions ndots:5\n"
		forwarder = "nameserver 10.86.255.255\n"
		config    = `, dnsConfig: {nameservers: [192.0.2.1, 192.0.2.2, 192.0.2.3], searches: [x.test., lan], ` +
			`options: [{name: ndots, value: "2"}, {name: rotate}]}`
	)
	for _, test := range []struct{ spec, host, want string }{
		{"dnsPolicy: ClusterFirst", lan, searches + " lan" + cluster},
		{"dnsPolicy: ClusterFirst", stub, searches + cluster},
		{"dnsPolicy: ClusterFirst", "", searches + cluster},
		{"dnsPolicy: ClusterFirst", "\ufeffdomain old\r\nsearch a b ; c\r\n", searches + " a b" + cluster},
		{"dnsPolicy: ClusterFirst, hostNetwork: true", stub, "nameserver 127.0.0.53\noptions edns0\n"},
		{"dnsPolicy: ClusterFirstWithHostNet, hostNetwork: true", stub, searches + cluster},
		{"dnsPolicy: Default", lan, lan},
		{"dnsPolicy: Default", stub, forwarder + "options edns0\n"},
		{"dnsPolicy: Default", "nameserver fe80::1%eth0\nnameserver 192.0.2.1", forwarder},
		{"dnsPolicy: Default", "", forwarder},
		{"dnsPolicy: ClusterFirst" + config, lan, searches + " lan x.test.\n" +
			"nameserver 10.86.0.0\nnameserver 192.0.2.1\nnameserver 192.0.2.2\noptions ndots:2 rotate\n"},
		{"dnsPolicy: Default" + config, lan, "search lan x.test.\n" +
			"nameserver 192.0.2.1\nnameserver 192.0.2.2\nnameserver 192.0.2.3\noptions edns0 ndots:2 rotate\n"},
		{"dnsPolicy: None" + config, stub, "search x.test. lan\n" +
			"nameserver 192.0.2.1\nnameserver 192.0.2.2\nnameserver 192.0.2.3\noptions ndots:2 rotate\n"},
	} {
		if got := resolverFor(t, test.spec, test.host); got != test.want {
			t.Errorf("%s, on a host with %q:\n got %q\nwant %q", test.spec, test.host, got, test.want)
		}
	}
}

func TestALongSearchListIsCutAtItsEnd(t *testing.T) {
	for length, want := range map[int]int{3: specs.MaxDNSSearches, 200: 12} {
		host := "search"
		for i := range 40 {
			host += fmt.Sprintf(" %0*d", length, i)
		}
		got := resolvconf.Parse(resolverFor(t, "dnsPolicy: ClusterFirst", host)).Searches
		if len(got) != want || !strings.HasPrefix(got[0], "shop.") {
			t.Errorf("domains of %d characters: got %d, the first %s; want %d", length, len(got), got[0], want)
		}
	}
}

func TestAResolvConfThatAContainerHasChangedIsLeftAlone(t *testing.T) {
	const given, next, own = "nameserver 192.0.2.111\n", "nameserver 192.0.2.2\n", "nameserver 192.0.2.3\n"
	for current, want := range map[string]string{given: next, next + "1\n": next, own: own, given + own: given + own} {
		s := New(t.TempDir(), "", nil)
		err := errors.Join(
			os.Mkdir(s.path("p", ""), 0o700),
			os.WriteFile(s.path("p", writtenResolver), []byte(given), 0o600),
			os.WriteFile(s.path("p", "resolv.conf"), []byte(current), 0o600),
			s.replaceResolver("p", next),
		)
		if got, _ := os.ReadFile(s.path("p", "resolv.conf")); err != nil || string(got) != want {
			t.Errorf("%q became %q, with the error %v; want %q", current, got, err, want)
		}
	}
}
