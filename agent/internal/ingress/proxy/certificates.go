package proxy

import (
	"crypto/tls"
	"errors"
	"strings"
	"sync"
)

// certificates finds the certificate for a handshake. Each is parsed when it is first shown, and only once.
type certificates struct {
	byHost   map[string]keyPair
	fallback keyPair
	byText   map[pemPair]keyPair
}

type keyPair func() (tls.Certificate, error)

type pemPair struct{ chain, key string }

func newCertificates(state State, old certificates) certificates {
	c := certificates{byHost: map[string]keyPair{}, byText: map[pemPair]keyPair{}}
	load := func(given Certificate) keyPair {
		text := pemPair{given.Chain, given.Key}
		pair := old.byText[text]
		if pair == nil {
			pair = sync.OnceValues(func() (tls.Certificate, error) {
				return tls.X509KeyPair([]byte(text.chain), []byte(text.key))
			})
		}
		c.byText[text] = pair
		return pair
	}
	for _, given := range state.Certificates {
		pair := load(given)
		for _, host := range given.Hosts {
			if c.byHost[host] == nil {
				c.byHost[host] = pair
			}
		}
	}
	if state.Fallback != nil {
		c.fallback = load(*state.Fallback)
	}
	return c
}

// find prefers a host's own certificate to a wildcard's, and that to the fallback.
func (c certificates) find(serverName string) (*tls.Certificate, error) {
	host := strings.TrimSuffix(strings.ToLower(serverName), ".")
	_, parent, _ := strings.Cut(host, ".")
	for _, pair := range []keyPair{c.byHost[host], c.byHost["*."+parent], c.fallback} {
		if pair == nil {
			continue
		}
		if certificate, err := pair(); err == nil {
			return &certificate, nil
		}
	}
	return nil, errors.New("no certificate is for this host")
}
