package access

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"

	"golang.org/x/net/netutil"

	"berth/agent/internal/pki"
)

// maxConnections keeps the network from using up the agent's files and memory. Further clients wait their turn.
const maxConnections = 256

// Listen listens on a TCP address, and makes the node's authority if it has none. No
// byte can be read from a connection, or written to it, unless its client's certificate is valid.
func (a *Authority) Listen(address string) (net.Listener, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.isAsked = true
	opened, err := a.listen(address)
	if err != nil {
		return nil, err
	}
	bound := *opened.Addr().(*net.TCPAddr)
	if bound.IP.IsUnspecified() {
		bound.IP = nil
	}
	a.address = bound.String()
	return opened, nil
}

func (a *Authority) listen(address string) (net.Listener, error) {
	config, err := a.serverConfig()
	if err != nil {
		return nil, fmt.Errorf("making the node's certificate: %w", err)
	}
	tcp, err := net.Listen("tcp", address)
	if err != nil {
		return nil, err
	}
	return listener{netutil.LimitListener(tcp, maxConnections), a, config}, nil
}

func (a *Authority) serverConfig() (*tls.Config, error) {
	if a.state.Authority == nil {
		authority, err := pki.NewAuthority(authorityName)
		if err != nil {
			return nil, err
		}
		if err := a.save(state{Authority: authority}); err != nil {
			return nil, err
		}
	}
	server, err := issue(a.state.Authority, serverName, x509.ExtKeyUsageServerAuth)
	if err != nil {
		return nil, err
	}
	certificate, err := server.Parse()
	authorities := x509.NewCertPool()
	authorities.AppendCertsFromPEM(a.state.Authority.Certificate)
	return &tls.Config{
		MinVersion: tls.VersionTLS13, Certificates: []tls.Certificate{certificate}, SessionTicketsDisabled: true,
		ClientAuth: tls.RequireAndVerifyClientCert, ClientCAs: authorities,
	}, err
}

type listener struct {
	net.Listener
	authority *Authority
	config    *tls.Config
}

// Accept leaves the handshake to the first read, so that a slow one holds up nobody.
func (l listener) Accept() (net.Conn, error) {
	raw, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	c := &conn{Conn: raw, authority: l.authority}
	config := l.config.Clone()
	config.VerifyConnection = c.verify
	return tls.Server(c, config), nil
}

// conn is a connection that Revoke can find.
type conn struct {
	net.Conn
	authority *Authority
	closed    bool // under the authority's lock
}

func (c *conn) verify(handshake tls.ConnectionState) error {
	a := c.authority
	certificate := handshake.PeerCertificates[0]
	a.mu.Lock()
	defer a.mu.Unlock()
	switch serial := serialOf(certificate); {
	case c.closed:
		return net.ErrClosed
	case !a.isValid(serial):
		return errors.New("the kubeconfig " + certificate.Subject.CommonName + " has been revoked")
	default:
		a.serials[c.Conn] = serial
		return nil
	}
}

func (c *conn) Close() error {
	c.authority.mu.Lock()
	defer c.authority.mu.Unlock()
	delete(c.authority.serials, c.Conn)
	c.closed = true
	return c.Conn.Close()
}
