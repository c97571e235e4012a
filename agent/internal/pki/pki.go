// Package pki makes keys and certificates, as PEM.
package pki

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"time"
)

// The bounds of a certificate that is valid whatever a clock says. The second is X.509's value for "never".
var (
	Always = time.Date(1969, 1, 1, 0, 0, 0, 0, time.UTC)
	Never  = time.Date(9999, 12, 31, 23, 59, 59, 0, time.UTC)
)

// Key is a private key in PKCS #8.
type Key []byte

// NewKey returns a P-256 key.
func NewKey() (Key, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	encoded, err := x509.MarshalPKCS8PrivateKey(key)
	return pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: encoded}), err
}

// Signer parses the key.
func (k Key) Signer() (crypto.Signer, error) {
	block, _ := pem.Decode(k)
	if block == nil {
		return nil, errors.New("the key is not PEM")
	}
	parsed, err := x509.ParsePKCS8PrivateKey(block.Bytes)
	if err != nil {
		return nil, err
	}
	signer, ok := parsed.(crypto.Signer)
	if !ok {
		return nil, errors.New("the key cannot sign")
	}
	return signer, nil
}

// Pair is a certificate chain and its key. Its JSON is a stored format.
type Pair struct {
	Certificate []byte `json:"certificate"`
	Key         Key    `json:"key"`
}

// Parse checks that the key is the certificate's.
func (p *Pair) Parse() (tls.Certificate, error) { return tls.X509KeyPair(p.Certificate, p.Key) }

// NewAuthority returns a certificate authority that never expires, and signs no other authority.
func NewAuthority(name string) (*Pair, error) {
	key, err := NewKey()
	if err != nil {
		return nil, err
	}
	signer, err := key.Signer()
	if err != nil {
		return nil, err
	}
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: name}, KeyUsage: x509.KeyUsageCertSign, NotBefore: Always, NotAfter: Never,
		IsCA: true, BasicConstraintsValid: true, MaxPathLenZero: true,
	}
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, signer.Public(), signer)
	return &Pair{Certificate: EncodeChain(certificate), Key: key}, err
}

// Sign has an authority certify a key. The signature has no randomness (RFC 6979), so a template that has a serial
// number always gives the same certificate.
func (p *Pair) Sign(template *x509.Certificate, key Key) (*Pair, error) {
	authority, err := p.Parse()
	if err != nil {
		return nil, err
	}
	subject, err := key.Signer()
	if err != nil {
		return nil, err
	}
	random := rand.Reader
	if template.SerialNumber != nil {
		random = nil
	}
	certificate, err := x509.CreateCertificate(random, template, authority.Leaf, subject.Public(), authority.PrivateKey)
	return &Pair{Certificate: EncodeChain(certificate), Key: key}, err
}

// EncodeChain turns certificates from DER into PEM.
func EncodeChain(certificates ...[]byte) (chain []byte) {
	for _, certificate := range certificates {
		chain = append(chain, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate})...)
	}
	return chain
}
