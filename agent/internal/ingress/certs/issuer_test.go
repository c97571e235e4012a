package certs

import (
	"context"
	"crypto/x509"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"path"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"berth/agent/internal/admission"
	"berth/agent/internal/ingress/route"
	"berth/agent/internal/pki"
	"berth/internal/acmetest"
	"berth/specs"
	"berth/store"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func openStore(t *testing.T, file string) *store.Store {
	objects, err := store.Open(file, store.Boot{})
	must(t, err)
	t.Cleanup(func() { _ = objects.Close() })
	return objects
}

// node is an issuer, with a server for challenges in place of the ingress, and a clock that the test moves.
type node struct {
	*Issuer
	t          *testing.T
	pebble     *acmetest.Server
	file       string
	now        time.Time
	challenges atomic.Pointer[map[string]string]
}

func newNode(t *testing.T) *node {
	n := &node{t: t, file: filepath.Join(t.TempDir(), "berth.db"), now: time.Now()}
	ingress := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.WriteString(w, (*n.challenges.Load())[path.Base(r.URL.Path)])
	}))
	t.Cleanup(ingress.Close)
	n.pebble = acmetest.Start(t, ingress.Listener.Addr().(*net.TCPAddr).Port)
	n.restart()
	n.write(&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "shop"}})
	return n
}

func (n *node) restart() {
	if n.Issuer != nil {
		must(n.t, n.Admitter.Store.Close())
	}
	n.Issuer = &Issuer{
		ACME:       ACME{Email: "ops@shop.test", Directory: n.pebble.Directory},
		Admitter:   admission.Admitter{Store: openStore(n.t, n.file)},
		HTTPClient: n.pebble.Client(),
		Publish:    func(_ context.Context, challenges map[string]string) { n.challenges.Store(&challenges) },
		Issued:     func(specs.Object, string) {},
		Now:        func() time.Time { return n.now },
	}
}

func (n *node) write(obj specs.Object) {
	must(n.t, n.Admitter.Store.Update(func(tx *store.Tx) error {
		_, err := n.Admitter.Write(tx, obj)
		return err
	}))
}

func wanting(hosts ...string) []route.Certificate {
	source := route.Source{Kind: "Ingress", Namespace: "shop", Name: "web"}
	return []route.Certificate{{Source: source, Hosts: hosts, Namespace: "shop", Secret: "tls"}}
}

// sync settles the issuer, and checks how many orders that took and what the problem then says.
func (n *node) sync(hosts string, orders int32, problem ...string) {
	n.t.Helper()
	before := n.pebble.Orders.Load()
	problems, again := []string(nil), true
	for again {
		problems, again = n.Sync(n.t.Context(), wanting(strings.Fields(hosts)...), true)
	}
	if made := n.pebble.Orders.Load() - before; made != orders || len(problems) != min(len(problem), 1) {
		n.t.Fatalf("%d orders were made, want %d; the problems are %q, want %q", made, orders, problems, problem)
	}
	for _, part := range problem {
		if !strings.Contains(problems[0], part) {
			n.t.Errorf("no %q in %q", part, problems[0])
		}
	}
}

func (n *node) secret() *corev1.Secret {
	n.t.Helper()
	record, exists := n.Admitter.Store.Get(specs.Secrets.Key("shop", "tls"))
	if !exists {
		n.t.Fatal("there is no Secret")
	}
	return record.Object.(*corev1.Secret).DeepCopy()
}

func (n *node) verify(host string) *x509.Certificate {
	n.t.Helper()
	secret := n.secret()
	parsed, err := (&pki.Pair{Certificate: secret.Data["tls.crt"], Key: secret.Data["tls.key"]}).Parse()
	must(n.t, err)
	options := x509.VerifyOptions{DNSName: host, Roots: n.pebble.Roots, Intermediates: x509.NewCertPool()}
	options.Intermediates.AppendCertsFromPEM(secret.Data["tls.crt"])
	_, err = parsed.Leaf.Verify(options)
	must(n.t, err)
	return parsed.Leaf
}

func TestACertificateIsIssuedAndRenewedUntilAUserBringsOne(t *testing.T) {
	n := newNode(t)
	n.sync("a.shop.test *.shop.test", 1, "Ingress shop/web: ", "*.shop.test", "a wildcard needs a DNS challenge")
	first := n.verify("a.shop.test")
	if left := *n.challenges.Load(); len(left) > 0 {
		t.Errorf("the challenges %v are still answered", left)
	}
	n.restart()
	n.sync("a.shop.test", 0)
	n.sync("b.shop.test a.shop.test", 1)
	n.verify("b.shop.test")

	lifetime := first.NotAfter.Sub(first.NotBefore)
	n.now = time.Unix(0, 0) // a node that has booted with no clock
	n.sync("a.shop.test", 0)
	n.now = first.NotBefore.Add(lifetime*2/3 - time.Hour)
	n.sync("a.shop.test", 0)
	n.now = n.now.Add(2 * time.Hour)
	before := n.verify("a.shop.test")
	if _, again := n.Sync(t.Context(), wanting("a.shop.test"), true); !again || n.verify("a.shop.test").Equal(before) {
		t.Error("the certificate was not renewed with a third of its lifetime left")
	}

	own := n.secret() // as an apply leaves it, with berth's annotations
	own.Data["tls.crt"] = []byte("the user's own")
	n.write(own)
	n.sync("a.shop.test c.shop.test", 0)
}

func TestFailuresBackOffAcrossRestarts(t *testing.T) {
	n := newNode(t)
	const hosts = "a.shop.test unknown.shop.test"
	n.sync(hosts, 1, "the next try is at "+n.now.Add(5*time.Minute).UTC().Format(time.RFC3339), "unknown.shop.test")
	n.restart()
	n.now = n.now.Add(4 * time.Minute)
	n.sync(hosts, 0, "the next try is at", "authorization error")

	n.pebble.RateLimited.Store(true) // without the host that is to blame, an order may go at once
	n.sync("a.shop.test", 1, n.now.Add(3*time.Hour).UTC().Format(time.RFC3339), "too many certificates")
	n.pebble.RateLimited.Store(false)
	n.now = n.now.Add(3 * time.Hour)
	n.sync("a.shop.test", 1)
	n.verify("a.shop.test")
}

func TestNothingIsWrittenWhileNoOrderCanBeMade(t *testing.T) {
	n := newNode(t)
	if problems, _ := n.Sync(t.Context(), wanting("a.shop.test"), false); !strings.Contains(strings.Join(problems, ""), "not listening for HTTP") {
		t.Errorf("with no port, the problems are %q", problems)
	}
	n.pebble.Close()
	n.sync("a.shop.test", 0, "the ACME server cannot be reached")
	if ledger := n.Admitter.Store.Setting(ledgerSetting); ledger != "" {
		t.Errorf("the ledger is %s", ledger)
	}
	n.Email = ""
	n.sync("a.shop.test", 0)
}

func TestAPublicServerIsNotAskedForPrivateNames(t *testing.T) {
	wanted := wanting("nas", "nas.local", "x.home.arpa", "example.com", "chart.example.com", "*.lan", "shop.org", "plan.de", "shop.org")
	if r := requestsOf(wanted, true)[0]; strings.Join(r.hosts, " ") != "plan.de shop.org" || r.wildcards != nil {
		t.Errorf("got %q and %q", r.hosts, r.wildcards)
	}
	if !(&Issuer{ACME: ACME{Directory: LetsEncrypt}}).isPublic() {
		t.Error("the default server counts as private")
	}
}
