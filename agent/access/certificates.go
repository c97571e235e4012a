package access

import (
	"crypto/x509"
	"crypto/x509/pkix"

	"berth/agent/internal/pki"
)

const (
	authorityName = "berth node authority"
	// serverName is what the node's certificate is for. Addresses change, and no other node has the same authority.
	serverName = "berth"
)

func serialOf(certificate *x509.Certificate) string { return certificate.SerialNumber.Text(16) }

// issue signs a certificate that is good for one side of a connection alone.
func issue(authority *pki.Pair, name string, side x509.ExtKeyUsage) (*pki.Pair, error) {
	key, err := pki.NewKey()
	if err != nil {
		return nil, err
	}
	template := &x509.Certificate{
		Subject:     pkix.Name{CommonName: name},
		NotBefore:   pki.Always,
		NotAfter:    pki.Never,
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{side},
	}
	if side == x509.ExtKeyUsageServerAuth {
		template.DNSNames = []string{name}
	}
	return authority.Sign(template, key)
}
