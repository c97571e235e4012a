package e2e

import (
	"crypto/tls"
	"crypto/x509"
	"net/http"
	"testing"

	config "k8s.io/client-go/tools/clientcmd/api/v1"
	"sigs.k8s.io/yaml"
)

func TestALocalKubeconfigNeedsNoFlagAndOutlivesARestart(t *testing.T) {
	onBareHost(t, func(h *host) {
		h.startContainerd()
		h.startAgent()
		var made config.Config
		h.must(yaml.Unmarshal([]byte(h.berth("kubeconfig")), &made))
		cluster, user := made.Clusters[0].Cluster, made.AuthInfos[0].AuthInfo
		h.contains(cluster.Server, "https://127.0.0.1:")
		certificate, err := tls.X509KeyPair(user.ClientCertificateData, user.ClientKeyData)
		h.must(err)
		settings := &tls.Config{ServerName: cluster.TLSServerName, RootCAs: x509.NewCertPool(), Certificates: []tls.Certificate{certificate}}
		settings.RootCAs.AppendCertsFromPEM(cluster.CertificateAuthorityData)
		client := http.Client{Transport: &http.Transport{TLSClientConfig: settings, DisableKeepAlives: true}}
		isServed := func() bool {
			request, err := http.NewRequestWithContext(h.Context(), "GET", cluster.Server+"/readyz", nil)
			h.must(err)
			response, err := client.Do(request)
			return err == nil && response.Body.Close() == nil && response.StatusCode == http.StatusOK
		}
		equal(h, "whether it is served", isServed(), true)
		h.stopAgent()
		h.startAgent()
		equal(h, "whether it is served after a restart", isServed(), true)
		h.berth("kubeconfig", "--revoke-all")
		equal(h, "whether it is served once revoked", isServed(), false)
	})
}
