package access_test

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"net"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"berth/agent/access"
	"berth/internal/storetest"
	"berth/store"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// node echoes what its clients send.
type node struct {
	*access.Authority
	t       *testing.T
	address string
	stop    func()
}

func start(t *testing.T, folder string) node {
	objects, err := store.Open(filepath.Join(folder, "berth.db"), store.Boot{})
	must(t, err)
	authority, err := access.Open(objects)
	must(t, err)
	if _, err := authority.Issue("early"); !errors.Is(err, access.ErrNotListening) {
		t.Errorf("before Listen: %v", err)
	}
	listener, err := authority.Listen("127.0.0.1:0")
	must(t, err)
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go func() {
				_, _ = io.Copy(conn, conn)
				_ = conn.Close()
			}()
		}
	}()
	stop := func() { _, _ = listener.Close(), objects.Close() }
	t.Cleanup(stop)
	return node{authority, t, listener.Addr().String(), stop}
}

func (n node) issue(name string) *tls.Config {
	credentials, err := n.Issue(name)
	must(n.t, err)
	certificate, err := tls.X509KeyPair(credentials.Certificate, credentials.Key)
	must(n.t, err)
	config := &tls.Config{ServerName: credentials.ServerName, RootCAs: x509.NewCertPool(), Certificates: []tls.Certificate{certificate}}
	config.RootCAs.AppendCertsFromPEM(credentials.Authority)
	return config
}

func (n node) dial(config *tls.Config) net.Conn {
	conn, err := net.Dial("tcp", n.address)
	must(n.t, err)
	n.t.Cleanup(func() { _ = conn.Close() })
	return tls.Client(conn, config)
}

func answers(conn net.Conn) bool {
	_, _ = conn.Write([]byte("?"))
	n, _ := conn.Read(make([]byte, 1))
	return n == 1
}

func TestOnlyTheNodesOwnCertificatesAreAnswered(t *testing.T) {
	n := start(t, t.TempDir())
	own := n.issue("laptop")
	none, foreign := own.Clone(), own.Clone()
	none.Certificates, foreign.Certificates = nil, start(t, t.TempDir()).issue("laptop").Certificates
	if got := [3]bool{answers(n.dial(own)), answers(n.dial(none)), answers(n.dial(foreign))}; got != [3]bool{true, false, false} {
		t.Errorf("its own certificate, none and another node's were answered: %v", got)
	}
}

func TestRevokingDisconnectsAClientForGood(t *testing.T) {
	folder := t.TempDir()
	n := start(t, folder)
	lost, kept := n.issue("lost"), n.issue("kept")
	lostConn, keptConn := n.dial(lost), n.dial(kept)
	if !answers(lostConn) || !answers(keptConn) {
		t.Fatal("no answer to begin with")
	}
	_, err := n.Revoke("lost")
	must(t, err)
	if answers(lostConn) || answers(n.dial(lost)) || !answers(keptConn) {
		t.Error("revoking did not cut off the one client alone")
	}
	n.stop()
	n = start(t, folder)
	if again := n.issue("lost"); answers(n.dial(lost)) || !answers(n.dial(kept)) || !answers(n.dial(again)) {
		t.Error("a restart, or a name that is used again, changed who is answered")
	}
}

func TestARevocationThatCannotBeStoredTakesEffectAndIsStoredLater(t *testing.T) {
	folder := t.TempDir()
	n := start(t, folder)
	lost, kept := n.issue("lost"), n.issue("kept")
	lostConn := n.dial(lost)
	if !answers(lostConn) {
		t.Fatal("no answer to begin with")
	}
	repair := storetest.FailWrites(t, filepath.Join(folder, "berth.db"))
	_, first := n.Revoke("lost")
	_, again := n.Revoke("lost")
	for _, err := range []error{first, again, n.SaveRevocations()} {
		if err == nil || !strings.Contains(err.Error(), "revoked for lost, but a restart") {
			t.Errorf("the error is %v", err)
		}
	}
	if answers(lostConn) || answers(n.dial(lost)) || !answers(n.dial(kept)) {
		t.Error("revoking did not cut off the one client alone")
	}
	repair()
	must(t, n.SaveRevocations())
	n.stop()
	n = start(t, folder)
	if answers(n.dial(lost)) || !answers(n.dial(kept)) {
		t.Error("a restart changed who is answered")
	}
}

func TestNoClockLocksAnybodyOut(t *testing.T) {
	n := start(t, t.TempDir())
	config := n.issue("")
	for _, now := range []time.Time{time.Unix(0, 0), time.Now().AddDate(200, 0, 0)} {
		config.Time = func() time.Time { return now }
		_, err := config.Certificates[0].Leaf.Verify(x509.VerifyOptions{Roots: config.RootCAs, CurrentTime: now, KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}})
		if answered := answers(n.dial(config)); err != nil || !answered {
			t.Errorf("in %d the client's certificate gives %v, and the node's is accepted: %v", now.Year(), err, answered)
		}
	}
}
