package e2e

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"strings"
	"testing"

	"berth/internal/acmetest"
)

func TestCertificatesComeFromTheNodeAndThenFromACME(t *testing.T) {
	onHost(t, func(h *host) {
		secure := func(host string) string {
			return fmt.Sprintf(`{apiVersion: networking.k8s.io/v1, kind: Ingress, metadata: {name: %[1]s, annotations: {cert-manager.io/cluster-issuer: letsencrypt}},
  spec: {tls: [{hosts: [%[1]s.shop.test], secretName: %[1]s-tls}], rules: [{host: %[1]s.shop.test,
  http: {paths: [{path: /, pathType: Prefix, backend: {service: {name: web, port: {number: 80}}}}]}}]}}`, host)
		}
		awaitTrusted := func(host string, roots *x509.CertPool) {
			h.Helper()
			eventually(h, "the handshake with "+host, func() string {
				conn, err := tls.Dial("tcp", "127.0.0.1:443", &tls.Config{ServerName: host, RootCAs: roots})
				if err == nil {
					_ = conn.Close()
				}
				return fmt.Sprint(err)
			}, "<nil>")
		}
		own := x509.NewCertPool()
		equal(h, "the authority is PEM", own.AppendCertsFromPEM([]byte(h.berth("ca"))), true)
		h.deploy(deployment("web", "v1", 1), ingressFor("web"), secure("www"), secure("unknown"))
		for _, host := range []string{"www.shop.test", "web.test", "localhost", "127.0.0.1"} {
			awaitTrusted(host, own)
		}

		pebble := acmetest.Start(h.T, 80)
		h.Setenv("SSL_CERT_FILE", h.write("pebble.pem", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: pebble.Certificate().Raw}))))
		trouble := func() string {
			now, _, _ := strings.Cut(h.berth("status"), "EARLIER")
			return now
		}
		restart := func() {
			h.kill(h.agent)
			h.startAgent("--acme-email", "ops@shop.test", "--acme-directory", pebble.Directory)
			eventually(h, "the failure shows", func() bool {
				return strings.Contains(trouble(), "Ingress default/unknown: no new certificate for unknown.shop.test: the next try is at")
			}, true)
		}
		restart()
		awaitTrusted("www.shop.test", pebble.Roots)
		awaitTrusted("unknown.shop.test", own)
		h.contains(h.berth("get", "secret", "www-tls"), "kubernetes.io/tls")
		h.contains(trouble(), "authorization error for unknown.shop.test")
		h.contains(h.berth("describe", "ingress", "unknown"), "authorization error for unknown.shop.test")

		restart()
		equal(h, "the orders", pebble.Orders.Load(), 2)
		awaitTrusted("www.shop.test", pebble.Roots)
		h.berth("delete", "ingress", "unknown")
		eventually(h, "the failure shows", func() bool { return strings.Contains(trouble(), "no new certificate") }, false)
		h.contains(h.berth("get", "events"), "CertificateIssued")
	})
}
