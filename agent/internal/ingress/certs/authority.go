// Package certs gets the certificates that users have not brought: from an ACME server, and until then from an
// authority of the node's own.
package certs

import (
	"cmp"
	"crypto/rand"
	"crypto/sha256"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/json"
	"fmt"
	"math/big"
	"net"
	"time"

	"berth/agent/internal/pki"
	"berth/store"
)

const (
	authoritySetting = "ingress-authority"

	day = 24 * time.Hour
	// The authority's certificates are replaced once in each period. They are valid for a margin on both sides of it,
	// for clocks that differ, and so for 380 days, which is within what browsers accept.
	period = 180 * day
	margin = 100 * day
)

// Authority is the certificate authority of the node's ingress. Its JSON is a stored format.
//
// It has nothing to do with the authority of kubeconfigs, so that to trust it in a browser opens no API.
type Authority struct {
	Root *pki.Pair `json:"root"`
	// HostKey is the key of every certificate that it signs.
	HostKey pki.Key `json:"hostKey"`
}

// OpenAuthority returns a store's authority, and makes it if there is none.
func OpenAuthority(objects *store.Store) (*Authority, error) {
	stored := objects.Setting(authoritySetting)
	if stored == "" {
		made, err := newAuthority()
		if err != nil {
			return nil, err
		}
		err = objects.Update(func(tx *store.Tx) error {
			stored = cmp.Or(tx.Setting(authoritySetting), made)
			tx.SetSetting(authoritySetting, stored)
			return nil
		})
		if err != nil {
			return nil, fmt.Errorf("storing the ingress's certificate authority: %w", err)
		}
	}
	var a Authority
	if err := json.Unmarshal([]byte(stored), &a); err != nil {
		return nil, fmt.Errorf("reading the ingress's certificate authority: %w", err)
	}
	return &a, nil
}

// newAuthority names each differently, because browsers find an authority by its name.
func newAuthority() (encoded string, err error) {
	var a Authority
	if a.Root, err = pki.NewAuthority("berth ingress authority " + rand.Text()[:8]); err != nil {
		return "", err
	}
	if a.HostKey, err = pki.NewKey(); err != nil {
		return "", err
	}
	data, err := json.Marshal(a)
	return string(data), err
}

// Period returns the start of the period that a time is in. Certificates are due again when that changes.
func Period(now time.Time) time.Time { return now.UTC().Truncate(period) }

// Issue returns the certificate for some host names or addresses. Within a period it is always the same one, so it
// need not be stored, and a browser's exception for it outlasts a restart.
func (a *Authority) Issue(now time.Time, hosts ...string) (*pki.Pair, error) {
	start := Period(now)
	serial := sha256.Sum256(fmt.Appendf(nil, "%d %q", start.Unix(), hosts))
	template := &x509.Certificate{
		SerialNumber: new(big.Int).SetBytes(serial[:16]),
		Subject:      pkix.Name{CommonName: "berth ingress"},
		NotBefore:    start.Add(-margin),
		NotAfter:     start.Add(period + margin),
		KeyUsage:     x509.KeyUsageDigitalSignature,
		ExtKeyUsage:  []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}
	for _, host := range hosts {
		if ip := net.ParseIP(host); ip != nil {
			template.IPAddresses = append(template.IPAddresses, ip)
		} else {
			template.DNSNames = append(template.DNSNames, host)
		}
	}
	return a.Root.Sign(template, a.HostKey)
}
