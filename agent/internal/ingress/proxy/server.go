package proxy

import (
	"context"
	"crypto/tls"
	"io"
	"net"
	"net/http"
	"net/netip"
	"sync"
	"time"
)

const (
	// headerSlack is what net/http reads beyond its MaxHeaderBytes.
	headerSlack = 4096

	overloadResponse = "HTTP/1.1 503 Service Unavailable\r\nConnection: close\r\nContent-Length: 0\r\n\r\n"
)

// Serve answers the clients of a listener until that is closed. Their connections outlast it.
func (p *Proxy) Serve(listener net.Listener) error {
	var protocols http.Protocols
	protocols.SetHTTP1(true)
	protocols.SetHTTP2(true)
	protocols.SetUnencryptedHTTP2(true) // for gRPC without TLS
	server := &http.Server{
		Handler:                      p,
		Protocols:                    &protocols,
		ErrorLog:                     discardLog,
		MaxHeaderBytes:               maxHeaderBytes - headerSlack,
		ReadHeaderTimeout:            headerTimeout,
		IdleTimeout:                  idleTimeout,
		DisableGeneralOptionsHandler: true,
		HTTP2: &http.HTTP2Config{
			MaxConcurrentStreams:          maxStreams,
			MaxReadFrameSize:              maxFrameBytes,
			MaxReceiveBufferPerConnection: receiveWindow,
			MaxReceiveBufferPerStream:     receiveWindow,
		},
	}
	return server.Serve(&frontListener{
		Listener: listener,
		proxy:    p,
		port:     listener.Addr().(*net.TCPAddr).AddrPort().Port(),
		tls: &tls.Config{
			NextProtos: []string{"h2", "http/1.1"},
			GetCertificate: func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
				return p.config.Load().certificates.find(hello.ServerName)
			},
		},
	})
}

// Retire makes each response the last of its connection, and returns when no connection is left or ctx has ended.
// It closes none, since a request may be on its way. The listeners must have been closed.
func (p *Proxy) Retire(ctx context.Context) {
	const pollPeriod = 50 * time.Millisecond
	p.retiring.Store(true)
	// It looks twice, for a client that has just been accepted, or whose response has not been flushed.
	for quiet := 0; quiet < 2; {
		select {
		case <-ctx.Done():
			return
		case <-time.After(pollPeriod):
		}
		quiet++
		if p.hasClients() {
			quiet = 0
		}
	}
}

// hasClients does not count idle connections once there is no route for them.
func (p *Proxy) hasClients() bool {
	if len(p.config.Load().Table.Rules) == 0 {
		return p.requests.held() > 0
	}
	return p.connections.held() > 0
}

// frontListener turns clients away at once while there are too many. Left in the kernel's queue, they would hang.
type frontListener struct {
	net.Listener
	proxy *Proxy
	port  uint16
	tls   *tls.Config
}

func (l *frontListener) Accept() (net.Conn, error) {
	for {
		conn, err := l.Listener.Accept()
		if err != nil {
			return nil, err
		}
		settings := &l.proxy.config.Load().Settings
		secure := l.port == settings.HTTPSPort
		peer := parseAddress(conn.RemoteAddr().String())
		if !l.proxy.connections.take(peer, settings) {
			l.proxy.metrics.refusedConnections.Add(1)
			turnAway(conn, secure)
			continue
		}
		if tcp, ok := conn.(*net.TCPConn); ok {
			conn = newRawConn(tcp)
		}
		conn = &clientConn{Conn: conn, closed: sync.OnceFunc(func() { l.proxy.connectionClosed(peer) })}
		if secure {
			conn = tls.Server(conn, l.tls)
		}
		return conn, nil
	}
}

func (p *Proxy) connectionClosed(peer netip.Addr) {
	if p.connections.release(peer) == 0 && p.onIdle != nil {
		p.onIdle()
	}
}

// turnAway spends no handshake on a client.
func turnAway(conn net.Conn, secure bool) {
	if !secure {
		_, _ = io.WriteString(conn, overloadResponse) // a new socket has room for it
	}
	_ = conn.Close()
}

// clientConn is a client's connection. It is given up if the client stops reading.
type clientConn struct {
	net.Conn
	closed func()
}

func (c *clientConn) Write(p []byte) (int, error) {
	_ = c.SetWriteDeadline(time.Now().Add(writeTimeout))
	return c.Conn.Write(p)
}

func (c *clientConn) CloseWrite() error {
	if conn, ok := c.Conn.(halfCloser); ok {
		return conn.CloseWrite()
	}
	return c.Close()
}

func (c *clientConn) Close() error {
	c.closed()
	return c.Conn.Close()
}
