package access

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"time"
)

// serverName is what the node's certificate is for. Addresses change, and no other node has the same authority.
const serverName = "berth"

// pair is a certificate and its key, as PEM.
type pair struct {
	Certificate []byte `json:"certificate"`
	Key         []byte `json:"key"`
}

func (p *pair) parse() (tls.Certificate, error) { return tls.X509KeyPair(p.Certificate, p.Key) }

func serialOf(certificate *x509.Certificate) string { return certificate.SerialNumber.Text(16) }

func newAuthority() (*pair, error) {
	return sign(&x509.Certificate{
		Subject: pkix.Name{CommonName: "berth node authority"}, KeyUsage: x509.KeyUsageCertSign,
		IsCA: true, BasicConstraintsValid: true, MaxPathLenZero: true,
	}, nil)
}

// issue signs a certificate that is good for one side of a connection alone.
func (p *pair) issue(name string, side x509.ExtKeyUsage) (*pair, error) {
	authority, err := p.parse()
	if err != nil {
		return nil, err
	}
	template := &x509.Certificate{
		Subject:     pkix.Name{CommonName: name},
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{side},
	}
	if side == x509.ExtKeyUsageServerAuth {
		template.DNSNames = []string{name}
	}
	return sign(template, &authority)
}

// sign makes a key and its certificate, which signs itself if there is no signer.
func sign(template *x509.Certificate, signer *tls.Certificate) (*pair, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	if signer == nil {
		signer = &tls.Certificate{Leaf: template, PrivateKey: key}
	}
	template.NotBefore = time.Date(1969, 1, 1, 0, 0, 0, 0, time.UTC)
	template.NotAfter = time.Date(9999, 12, 31, 23, 59, 59, 0, time.UTC) // X.509's value for "never"
	certificate, err := x509.CreateCertificate(rand.Reader, template, signer.Leaf, key.Public(), signer.PrivateKey)
	if err != nil {
		return nil, err
	}
	encoded, err := x509.MarshalPKCS8PrivateKey(key)
	return &pair{
		Certificate: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate}),
		Key:         pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: encoded}),
	}, err
}
