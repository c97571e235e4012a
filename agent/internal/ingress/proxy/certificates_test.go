package proxy

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"testing"
)

func selfSigned(t testing.TB, name string, hosts ...string) Certificate {
	public, private, _ := ed25519.GenerateKey(nil)
	template := &x509.Certificate{Subject: pkix.Name{CommonName: name}}
	der, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	if err != nil {
		t.Fatal(err)
	}
	key, _ := x509.MarshalPKCS8PrivateKey(private)
	return Certificate{
		Hosts: hosts,
		Chain: string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})),
		Key:   string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})),
	}
}

func TestCertificatesByServerName(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	shown := func(host string) string {
		conn, err := tls.Dial("tcp", f.secure.Addr().String(), &tls.Config{ServerName: host, InsecureSkipVerify: true})
		if err != nil {
			return "none"
		}
		defer func() { _ = conn.Close() }()
		return conn.ConnectionState().PeerCertificates[0].Subject.CommonName
	}
	wantPrefix(t, shown("shop.test"), "none")
	f.update(func(s *State) {
		s.Fallback = new(selfSigned(t, "fallback"))
		s.Certificates = []Certificate{
			{Hosts: []string{"broken.test"}, Chain: "not PEM"},
			selfSigned(t, "wildcard", "*.shop.test"),
			selfSigned(t, "first", "shop.test", "www.shop.test"),
			selfSigned(t, "second", "shop.test"),
		}
	})
	for host, want := range map[string]string{
		"shop.test": "first", "WWW.shop.test": "first", "eu.shop.test": "wildcard",
		"a.eu.shop.test": "fallback", "broken.test": "fallback", "": "fallback",
	} {
		wantPrefix(t, host+" "+shown(host), host+" "+want)
	}
	f.update(func(s *State) { s.Certificates = []Certificate{selfSigned(t, "renewed", "shop.test")} })
	wantPrefix(t, shown("shop.test"), "renewed")
}

func TestChallengesGoBeforeRoutes(t *testing.T) {
	t.Parallel()
	f := newFixture(t, echoPod(t, "a"))
	f.update(func(s *State) { s.Challenges = map[string]string{"token": "token.thumbprint"} })
	wantPrefix(t, f.get(challengePath+"token"), "200 token.thumbprint")
	wantPrefix(t, f.get(challengePath+"other"), "200 a")
}
