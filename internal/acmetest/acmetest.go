// Package acmetest runs pebble, Let's Encrypt's ACME server for tests, on loopback.
package acmetest

import (
	"crypto/x509"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/letsencrypt/pebble/v2/ca"
	"github.com/letsencrypt/pebble/v2/db"
	"github.com/letsencrypt/pebble/v2/va"
	"github.com/letsencrypt/pebble/v2/wfe"
	"github.com/miekg/dns"
)

// Server is a running pebble. To it, every host is at 127.0.0.1, but for those whose name begins with "unknown".
type Server struct {
	*httptest.Server
	// Directory is the URL that clients are given.
	Directory string
	// Roots verifies the certificates that it issues.
	Roots *x509.CertPool
	// Orders counts the orders that were asked for. While RateLimited is set, they are refused for three hours.
	Orders      atomic.Int32
	RateLimited atomic.Bool
}

// Start returns a server that sends HTTP-01 challenges to a port.
func Start(t *testing.T, challengePort int) *Server {
	t.Helper()
	t.Setenv("PEBBLE_VA_NOSLEEP", "1")
	t.Setenv("PEBBLE_WFE_NONCEREJECT", "0")
	t.Setenv("PEBBLE_AUTHZREUSE", "100")
	quiet, memory := log.New(io.Discard, "", 0), db.NewMemoryStore()
	authority := ca.New(quiet, memory, "", "ecdsa", 0, 1, map[string]ca.Profile{"default": {}})
	validator := va.New(quiet, challengePort, 0, true, startResolver(t), memory)
	frontEnd := wfe.New(quiet, memory, validator, authority, nil, true, false, 0, 0)
	handler := frontEnd.Handler()

	s := &Server{Roots: x509.NewCertPool()}
	s.Roots.AddCert(authority.GetRootCert(0).Cert)
	s.Server = httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		isOrder := r.URL.Path == "/order-plz"
		if isOrder {
			s.Orders.Add(1)
		}
		if isOrder && s.RateLimited.Load() {
			w.Header().Set("Retry-After", "10800")
			w.WriteHeader(http.StatusTooManyRequests)
			_, _ = io.WriteString(w, `{"type": "urn:ietf:params:acme:error:rateLimited", "detail": "too many certificates"}`)
			return
		}
		handler.ServeHTTP(w, r)
	}))
	t.Cleanup(s.Close)
	s.Directory = s.URL + wfe.DirectoryPath
	return s
}

func startResolver(t *testing.T) (address string) {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = listener.Close() })
	answer := func(w dns.ResponseWriter, query *dns.Msg) {
		reply, question := new(dns.Msg).SetReply(query), query.Question[0]
		if question.Qtype == dns.TypeA && !strings.HasPrefix(question.Name, "unknown") {
			header := dns.RR_Header{Name: question.Name, Rrtype: dns.TypeA, Class: dns.ClassINET}
			reply.Answer = []dns.RR{&dns.A{Hdr: header, A: net.IPv4(127, 0, 0, 1)}}
		}
		_ = w.WriteMsg(reply)
	}
	go func() { _ = dns.ActivateAndServe(listener, nil, dns.HandlerFunc(answer)) }()
	return listener.Addr().String()
}
