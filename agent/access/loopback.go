package access

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"slices"
)

// kubectl cannot use a Unix socket. So a node that does not listen on the network serves it on a loopback port, with
// the same mutual TLS, for as long as a certificate that was issued for that port is valid.

// anyLoopbackPort is only for the first time. The port is then stored, since it is in the kubeconfigs.
const anyLoopbackPort = "127.0.0.1:0"

// ListenLocal returns the listener for the loopback port. It outlasts the port, which IssueOrOpen opens and Revoke
// closes. It fails if the port is due and cannot be opened.
func (a *Authority) ListenLocal() (net.Listener, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.state.Loopback != "" {
		if err := a.openLoopback(); err != nil {
			return nil, err
		}
	}
	return &localListener{authority: a}, nil
}

// IssueOrOpen is Issue, but on a node that is not meant to listen on the network it issues for the loopback port.
func (a *Authority) IssueOrOpen(name string) (Credentials, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.isAsked {
		return a.grant(Grant{Name: name}, a.address)
	}
	defer a.closeUnusedLoopback()
	if err := a.openLoopback(); err != nil {
		return Credentials{}, err
	}
	return a.grant(Grant{Name: name, Local: true}, a.loopback.Addr().String())
}

func (a *Authority) openLoopback() error {
	if a.loopback != nil {
		return nil
	}
	opened, err := a.listen(cmp.Or(a.state.Loopback, anyLoopbackPort))
	if err != nil && a.state.Loopback != "" {
		return fmt.Errorf("%w; for another port, revoke the local kubeconfigs and make new ones", err)
	}
	if err != nil {
		return err
	}
	a.loopback = opened
	a.loopbackChanged.Broadcast()
	return nil
}

func (a *Authority) closeUnusedLoopback() {
	if a.state.Loopback == "" {
		a.closeLoopback()
	}
}

func (a *Authority) closeLoopback() {
	if a.loopback != nil {
		_ = a.loopback.Close()
		a.loopback = nil
	}
}

func hasLocal(grants []Grant) bool {
	return slices.ContainsFunc(grants, func(g Grant) bool { return g.Local })
}

type localListener struct {
	authority *Authority
	closed    bool // under the authority's lock
}

func (l *localListener) Accept() (net.Conn, error) {
	for {
		port := l.awaitPort()
		if port == nil {
			return nil, net.ErrClosed
		}
		conn, err := port.Accept()
		if !errors.Is(err, net.ErrClosed) {
			return conn, err
		}
	}
}

// awaitPort returns nil once the listener is closed.
func (l *localListener) awaitPort() net.Listener {
	a := l.authority
	a.mu.Lock()
	defer a.mu.Unlock()
	for a.loopback == nil && !l.closed {
		a.loopbackChanged.Wait()
	}
	return a.loopback
}

func (l *localListener) Close() error {
	a := l.authority
	a.mu.Lock()
	defer a.mu.Unlock()
	l.closed = true
	a.closeLoopback()
	a.loopbackChanged.Broadcast()
	return nil
}

func (l *localListener) Addr() net.Addr { return &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)} }
