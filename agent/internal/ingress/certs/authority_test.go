package certs

import (
	"bytes"
	"crypto/x509"
	"path/filepath"
	"testing"
	"time"
)

func TestTheAuthorityGivesTheSameValidCertificateAfterARestart(t *testing.T) {
	file := filepath.Join(t.TempDir(), "berth.db")
	objects := openStore(t, file)
	first, err := OpenAuthority(objects)
	must(t, err)
	must(t, objects.Close())
	second, err := OpenAuthority(openStore(t, file))
	must(t, err)
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(first.Root.Certificate)

	start := Period(time.Now())
	for _, now := range []time.Time{time.Unix(0, 0), start, start.Add(period - time.Second), start.Add(period)} {
		before, err := first.Issue(Period(now), "*.shop.lan", "192.0.2.7")
		must(t, err)
		after, err := second.Issue(now, "*.shop.lan", "192.0.2.7")
		must(t, err)
		if !bytes.Equal(before.Certificate, after.Certificate) {
			t.Errorf("%s: the certificate has changed within its period", now)
		}
		parsed, err := after.Parse()
		must(t, err)
		for _, host := range []string{"a.shop.lan", "192.0.2.7"} {
			_, err = parsed.Leaf.Verify(x509.VerifyOptions{DNSName: host, Roots: roots, CurrentTime: now.Add(90 * day)})
			must(t, err)
		}
	}
}
