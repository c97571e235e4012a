package ingress

import (
	"crypto/tls"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"berth/agent/internal/ingress/proxy"
	"berth/internal/pemfile"
	"berth/specs"
	"berth/store"
)

// keyPairs has what was made of each Secret that a route names, because checking a key is slow.
type keyPairs map[specs.Key]keyPair

type keyPair struct {
	secret *corev1.Secret
	// certificate is the Secret's last good one, if it has had one. Its hosts are the names in it.
	certificate *proxy.Certificate
	notAfter    time.Time
	err         error
}

// loadCertificates gives a plan the certificates of its routes, and no other key.
func (c *Controller) loadCertificates(tx *store.Tx, p *plan) {
	next, now := keyPairs{}, time.Now()
	var problems []string
	var unnamed []proxy.Certificate
	for _, wanted := range p.Table.Certificates {
		key := specs.Secrets.Key(wanted.Namespace, wanted.Secret)
		p.watched[key] = true
		record, exists := tx.Get(key)
		if !exists {
			continue
		}
		pair, seen := next[key]
		if !seen {
			pair = c.keyPairs[key].renew(record.Object.(*corev1.Secret))
			next[key] = pair
		}
		if problem := pair.problem(now); !seen && problem != "" {
			problems = append(problems, specs.Printable(fmt.Sprintf("The secret %s/%s of %s %s %s",
				key.Namespace, key.Name, wanted.Source.Kind, wanted.Source.Name, problem)))
		}
		if pair.notAfter.After(now) && (p.nextExpiry.IsZero() || pair.notAfter.Before(p.nextExpiry)) {
			p.nextExpiry = pair.notAfter
		}
		switch {
		case pair.certificate == nil:
		case len(wanted.Hosts) == 0:
			unnamed = append(unnamed, *pair.certificate)
		default:
			certificate := *pair.certificate
			certificate.Hosts = wanted.Hosts
			p.certificates = append(p.certificates, certificate)
		}
	}
	p.certificates = append(p.certificates, unnamed...) // so that none displaces one that a route has asked for by name
	c.keyPairs = next
	c.node.SetProblem(reasonCertificate, problems...)
}

// renew keeps the old certificate if the Secret has no good one now.
func (k keyPair) renew(secret *corev1.Secret) keyPair {
	if k.secret == secret {
		return k
	}
	chain := pemfile.Normalize(secret.Data[corev1.TLSCertKey])
	key := pemfile.Normalize(secret.Data[corev1.TLSPrivateKeyKey])
	parsed, err := tls.X509KeyPair(chain, key)
	if err != nil {
		return keyPair{secret, k.certificate, k.notAfter, err}
	}
	certificate := &proxy.Certificate{Chain: string(chain), Key: string(key)}
	for _, name := range parsed.Leaf.DNSNames {
		certificate.Hosts = append(certificate.Hosts, strings.ToLower(name))
	}
	return keyPair{secret, certificate, parsed.Leaf.NotAfter, nil}
}

func (k keyPair) problem(now time.Time) string {
	switch {
	case k.err != nil:
		return "cannot be used: " + k.err.Error()
	case !k.notAfter.After(now):
		return "has a certificate that expired at " + k.notAfter.UTC().Format(time.RFC3339)
	default:
		return ""
	}
}

// hasNewlyExpired reports whether a certificate has expired since the plan was made.
func (p *plan) hasNewlyExpired() bool {
	return !p.nextExpiry.IsZero() && time.Now().After(p.nextExpiry)
}
