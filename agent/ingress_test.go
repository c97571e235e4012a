package agent_test

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"strings"
	"testing"
	"time"

	"berth/agent/agenttest"
	"berth/agent/internal/ingress/certs"
	"berth/agent/traffic"
	"berth/specs"
	"berth/store"
)

func ingressYAML(name string, more ...string) string {
	return fmt.Sprintf(`{apiVersion: networking.k8s.io/v1, kind: Ingress, metadata: {name: %s}, spec: {
		defaultBackend: {service: {name: web, port: {number: 80}}}, %s}}`, name, strings.Join(more, ", "))
}

const routedService = `{apiVersion: v1, kind: Service, metadata: {name: web},
  spec: {selector: {app: web}, ports: [{port: 80, targetPort: 8080}]}}`

func (h *host) wantIngressOn(want ...string) {
	h.t.Helper()
	_, addresses := h.IngressState()
	equal(h, "the ingress's addresses", addresses, want)
}

// wantBackend compares the only backend, as in "1 endpoints" or "replacing".
func (h *host) wantBackend(want string) {
	h.t.Helper()
	state, _ := h.IngressState()
	got := fmt.Sprint(len(state.Backends[0].Endpoints), " endpoints")
	if state.Backends[0].Replacing {
		got = "replacing"
	}
	equal(h, "the backend", got, want)
}

func (h *host) wantIngressProblem(reason, text string) {
	h.t.Helper()
	if got := h.problem(reason); !strings.Contains(got, text) || text == "" && got != "" {
		h.t.Fatalf("the problem %s is %q, want %q", reason, got, text)
	}
}

func TestAPodIsStoppedWhenItsRequestsHaveEnded(t *testing.T) {
	const hook = "      lifecycle: {preStop: {exec: {command: [echo, bye]}}}"
	onHost(t, func(h *host) {
		h.apply(deploymentYAML("web", "v1", 2, hook), routedService, ingressYAML("web"))
		h.wantBackend("2 endpoints")
		ending, endless := h.pods()[0], h.pods()[1]
		end := h.BeginRequest(ending.UID)
		h.BeginRequest(endless.UID)
		h.delete(h.deployment("web"))
		h.wantBackend("0 endpoints")
		wantTold := func(c agenttest.Container, want ...string) {
			t.Helper()
			equal(h, "hooks and signals", append(c.Commands, c.Signals...), want)
		}

		h.pass(5 * time.Second)
		h.restart() // the next agent waits as well, and begins the grace period again for the hook
		h.pass(traffic.DefaultDrain + 5*time.Second)
		wantTold(h.container(ending))
		end()
		h.pass(0)
		wantTold(h.container(ending), "echo bye", "SIGTERM")

		h.pass(9 * time.Second)
		wantTold(h.container(endless))
		h.pass(15 * time.Second)
		wantTold(h.container(endless), "echo bye")
		h.pass(time.Second + time.Millisecond)
		wantTold(h.container(endless), "echo bye", "SIGTERM")
	}, stubborn)
}

func TestRequestsWaitOnlyWhileASuccessorIsExpected(t *testing.T) {
	onHost(t, func(h *host) {
		h.apply(deploymentYAML("web", "v1", 1, probed, recreate), routedService, ingressYAML("web"))
		h.wantBackend("0 endpoints") // it has never served
		h.setReady(true, h.pods()...)
		h.wantBackend("1 endpoints")
		h.setReady(false, h.pods()...)
		h.wantBackend("0 endpoints")
		h.setReady(true, h.pods()...)

		h.touch(h.pods()[0], exit(1))
		h.wantBackend("replacing")
		h.setReady(true, h.pods()...)
		h.wantBackend("1 endpoints")

		h.apply(deploymentYAML("web", "v2", 1, probed, recreate))
		h.pass(20 * time.Second)
		h.restart()
		h.pass(35 * time.Second) // the old pod has taken its 30 s
		h.wantBackend("replacing")
		h.pass(10 * time.Second)
		h.wantBackend("0 endpoints")
		h.setReady(true, h.pods()...)
		h.wantBackend("1 endpoints")

		h.apply(deploymentYAML("web", "v2", 0, probed, recreate))
		h.wantBackend("0 endpoints")
	}, stubborn)
}

func TestTheIngressAndServicesTakeNoPortFromEachOther(t *testing.T) {
	balancer := func(name string, port int) string {
		return fmt.Sprintf(`{apiVersion: v1, kind: Service, metadata: {name: %s},
			spec: {type: LoadBalancer, selector: {app: other}, ports: [{port: %d}]}}`, name, port)
	}
	onHost(t, func(h *host) {
		h.Kernel.Do(func(r *agenttest.Rules) { r.Listeners = map[uint16]string{443: "nginx (pid 7)"} })
		h.apply(balancer("first", 80))
		h.apply(routedService, ingressYAML("web"))
		h.wantIngressOn()
		h.wantIngressProblem("IngressPortUnavailable", "80/TCP is held by service default/first")
		h.wantIngressProblem("IngressPortUnavailable", "443/TCP is held by nginx (pid 7)")

		h.delete(h.service("first"))
		h.Kernel.Do(func(r *agenttest.Rules) { r.Listeners = nil })
		h.pass(3 * time.Second)
		h.wantIngressOn(":80", ":443")
		h.wantIngressProblem("IngressPortUnavailable", "")

		h.apply(balancer("second", 80))
		h.whileStopped(h.Reboot)
		h.wantIngressOn(":80", ":443")
		equal(h, "why the Service waits", h.pending("second"), "the host's port 80/TCP is held by berth's ingress")
		h.wantNoWrites(time.Hour)

		h.delete(h.get(specs.Ingresses, "web"))
		h.wantIngressOn()
		equal(h, "why the Service waits", h.pending("second"), "")
	})
}

func TestAnUpgradeAloneOpensNoPort(t *testing.T) {
	for name, consent := range map[string]func(*host){
		"a flag":       func(h *host) { h.whileStopped(func() { h.Ingress.Asked = true }) },
		"an apply":     func(h *host) { h.apply(ingressYAML("applied")) },
		"another file": func(h *host) { h.file("other.yaml", ingressYAML("other")) },
	} {
		t.Run(name, func(t *testing.T) {
			onHost(t, func(h *host) {
				h.file("service.yaml", routedService)
				h.must(h.Store.Update(func(tx *store.Tx) error { // the release before has no such setting
					tx.SetSetting("ingress-consent", "")
					return nil
				}))
				h.whileStopped(func() {
					h.file("web.yaml", ingressYAML("web"), httpRouteYAML)
					h.file("invalid.yaml", ingressYAML("invalid", "rules: [{host: UPPER}]"))
					h.file("login.yaml", ingressYAML("login, annotations: {nginx.ingress.kubernetes.io/auth-url: x}"))
				})
				for _, upset := range [][]func(){{}, {h.loseStore}, {h.loseStore, h.Reboot}, {}} {
					h.pass(time.Minute)
					h.wantIngressOn()
					h.wantIngressProblem("IngressNotEnabled", "--ingress-http=:80")
					h.whileStopped(upset...)
				}
				consent(h)
				h.wantIngressOn(":80", ":443")
				h.wantIngressProblem("IngressNotEnabled", "")

				h.whileStopped(h.loseStore, h.Reboot, func() { h.Ingress.Asked = false })
				h.pass(time.Minute)
				h.wantIngressOn(":80", ":443")
			}, withFolder)
		})
	}
}

func TestAnIngressThatHangsIsFoundThoughNothingChanges(t *testing.T) {
	onHost(t, func(h *host) {
		h.apply(routedService, ingressYAML("web"))
		h.pass(time.Hour)
		hangs := h.HangIngress()
		h.pass(time.Minute)
		equal(h, "whether it hangs", hangs(), false)
	})
}

func TestANewNodeServesItsFoldersRoutes(t *testing.T) {
	onHost(t, func(h *host) {
		h.file("web.yaml", routedService, ingressYAML("web"))
		h.wantIngressOn(":80", ":443")
	}, withFolder)
}

func TestTheIngressGetsOnlyTheGoodKeysOfItsRoutes(t *testing.T) {
	secret := func(name, chain, key string) string {
		return fmt.Sprintf(`{apiVersion: v1, kind: Secret, metadata: {name: %s}, type: kubernetes.io/tls,
			stringData: {tls.crt: %q, tls.key: %q}}`, name, chain, key)
	}
	onHost(t, func(h *host) {
		newPair := func() (chain, key string) {
			public, private, _ := ed25519.GenerateKey(nil)
			template := &x509.Certificate{NotAfter: time.Now().Add(time.Hour)}
			der, err := x509.CreateCertificate(rand.Reader, template, &x509.Certificate{}, public, private)
			h.must(err)
			keyDER, _ := x509.MarshalPKCS8PrivateKey(private)
			return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})),
				string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER}))
		}
		wantKey := func(key string) {
			t.Helper()
			state, _ := h.IngressState()
			keys := map[string]string{}
			for _, certificate := range state.Certificates {
				keys[strings.Join(certificate.Hosts, " ")] = certificate.Key
			}
			authority, err := certs.OpenAuthority(h.Store)
			h.must(err)
			own := string(authority.HostKey) // and www.b.test has none, which would go before the wildcard
			equal(h, "the keys", keys, map[string]string{"*.b.test": key, "a.test": own})
			equal(h, "the fallback's key", state.Fallback.Key, own)
		}
		chain, key := newPair()
		h.apply(routedService, secret("good", chain, key), secret("unused", chain, key), secret("bad", "x", "y"),
			ingressYAML("web", "tls: [{hosts: [a.test], secretName: bad}, {hosts: ['*.b.test'], secretName: good}, {hosts: [www.b.test]}]"))
		wantKey(key)
		h.wantIngressProblem("BadCertificate", "default/bad of Ingress web")

		chain, key = newPair()
		h.apply(secret("good", "\uFEFF"+strings.ReplaceAll(chain, "\n", "\r\n"), key))
		wantKey(key)
		h.pass(time.Hour + 2*time.Minute)
		h.wantIngressProblem("BadCertificate", "default/good of Ingress web has a certificate that expired at")
		wantKey(key)
		_, otherKey := newPair()
		h.apply(secret("good", chain, otherKey))
		wantKey(key)
		h.wantIngressProblem("BadCertificate", "default/good of Ingress web cannot be used")
	})
}

const httpRouteYAML = `{apiVersion: gateway.networking.k8s.io/v1, kind: HTTPRoute, metadata: {name: shop}, spec: {
  parentRefs: [{name: absent}], hostnames: [shop.test], rules: [{backendRefs: [{name: web, port: 80}]}]}}`

func TestRoutesOutliveTheStore(t *testing.T) {
	onHost(t, func(h *host) {
		const users = `{apiVersion: v1, kind: Secret, metadata: {name: users}, stringData: {auth: "a:{SHA}5en6G6MezRroT3XKqkdPOmY/BfQ="}}`
		guarded := ingressYAML("web, annotations: {nginx.ingress.kubernetes.io/auth-secret: users}")
		h.apply(deploymentYAML("web", "v1", 2), routedService, users, guarded, httpRouteYAML)
		before, _ := h.IngressState()
		equal(h, "rules", len(before.Table.Rules), 2)
		h.whileStopped(h.loseStore)
		h.pass(time.Minute)
		h.wantIngressOn(":80", ":443")
		h.wantBackend("2 endpoints")
		after, _ := h.IngressState()
		equal(h, "rules", len(after.Table.Rules), 2)
		for i, rule := range after.Table.Rules {
			hadPassword := before.Table.Rules[i].Access.BasicAuth != nil
			equal(h, "whether the "+rule.Source.Kind+" refuses all", rule.Refusal != nil, hadPassword)
		}
		h.wantIngressProblem("BadRoute", `it is closed: there is no Secret "users"`)
	})
}
