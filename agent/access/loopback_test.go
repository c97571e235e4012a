package access_test

import (
	"crypto/tls"
	"crypto/x509"
	"io"
	"net"
	"path/filepath"
	"strings"
	"testing"

	"berth/agent/access"
	"berth/store"
)

func TestTheLoopbackPortLastsAsLongAsItsGrants(t *testing.T) {
	objects, err := store.Open(filepath.Join(t.TempDir(), "berth.db"), store.Boot{})
	must(t, err)
	defer func() { must(t, objects.Close()) }()
	startAgent := func() (*access.Authority, net.Listener) {
		authority, err := access.Open(objects)
		must(t, err)
		listener, err := authority.ListenLocal()
		must(t, err)
		t.Cleanup(func() { _ = listener.Close() })
		go func() {
			for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
				go func() {
					_, _ = io.CopyN(conn, conn, 1)
					_ = conn.Close()
				}()
			}
		}()
		return authority, listener
	}
	isAnswered := func(c access.Credentials, showsCertificate bool) bool {
		config := &tls.Config{ServerName: c.ServerName, RootCAs: x509.NewCertPool()}
		config.RootCAs.AppendCertsFromPEM(c.Authority)
		if showsCertificate {
			certificate, err := tls.X509KeyPair(c.Certificate, c.Key)
			must(t, err)
			config.Certificates = []tls.Certificate{certificate}
		}
		conn, err := tls.Dial("tcp", c.Address, config)
		return err == nil && answers(conn)
	}

	authority, listener := startAgent()
	first, err := authority.IssueOrOpen("first")
	must(t, err)
	second, err := authority.IssueOrOpen("second")
	must(t, err)
	if !strings.HasPrefix(first.Address, "127.0.0.1:") || second.Address != first.Address {
		t.Fatalf("the addresses are %s and %s", first.Address, second.Address)
	}
	if !isAnswered(first, true) || isAnswered(first, false) {
		t.Error("a client with a certificate must be answered, and no other")
	}

	must(t, listener.Close())
	authority, _ = startAgent()
	_, err = authority.Revoke("first")
	must(t, err)
	if isAnswered(first, true) || !isAnswered(second, true) {
		t.Error("after a restart and a revocation, only the other client must be answered")
	}

	_, err = authority.Revoke("second")
	must(t, err)
	freed, err := net.Listen("tcp", first.Address)
	must(t, err)
	defer func() { _ = freed.Close() }()
	third, err := authority.IssueOrOpen("third")
	must(t, err)
	if !isAnswered(third, true) {
		t.Error("a new port is not served")
	}
}
