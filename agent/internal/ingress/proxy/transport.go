package proxy

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"berth/agent/internal/ingress/route"
)

var (
	// errUnreachable and errStale mark the failures after which no pod has seen any of the request.
	errUnreachable = errors.New("cannot connect")
	errStale       = errors.New("the pod had closed the connection")

	errOffersHTTP2 = errors.New("the pod offers HTTP/2")
)

// transport has the connections to one endpoint.
//
// It speaks HTTP/1.1 itself, because http.Transport repeats a GET when a kept-alive connection breaks, though the pod
// may have acted on it, and gives up a POST that the pod cannot have seen.
type transport struct {
	address string
	// offersHTTP2 is learnt from the first TLS handshake.
	offersHTTP2 atomic.Bool

	mu     sync.Mutex
	idle   []*upstreamConn // the longest idle first
	expiry *time.Timer     // set while there may be an idle connection
	http2  *http.Transport
	closed bool
}

// roundTrip sends a request at most once. It never closes the request's body.
func (t *transport) roundTrip(r *http.Request, protocol route.Protocol, connect time.Duration) (*http.Response, error) {
	secure, upgrade := protocol == route.HTTPS, r.Header.Get("Upgrade") != ""
	if !upgrade && (protocol == route.H2C || secure && t.offersHTTP2.Load()) {
		return t.roundTripHTTP2(r, secure, connect)
	}
	if c := t.takeIdle(secure); c != nil {
		return c.roundTrip(r)
	}
	c, err := t.dialHTTP1(r, secure, connect)
	if errors.Is(err, errOffersHTTP2) {
		t.offersHTTP2.Store(true)
		return t.roundTripHTTP2(r, secure, connect)
	}
	if err != nil {
		return nil, err
	}
	return c.roundTrip(r)
}

func (t *transport) dial(ctx context.Context, timeout time.Duration) (net.Conn, error) {
	conn, err := (&net.Dialer{Timeout: timeout}).DialContext(ctx, "tcp", t.address)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", errUnreachable, err)
	}
	return conn, nil
}

// upstreamTLS verifies nothing: a pod's certificate is seldom for its address, and the traffic stays on the host.
func upstreamTLS(protocols ...string) *tls.Config {
	return &tls.Config{InsecureSkipVerify: true, NextProtos: protocols}
}

func (t *transport) dialHTTP1(r *http.Request, secure bool, timeout time.Duration) (*upstreamConn, error) {
	conn, err := t.dial(r.Context(), timeout)
	if err != nil {
		return nil, err
	}
	s := newSocket(conn.(*net.TCPConn))
	if !secure {
		return newUpstreamConn(t, s, s), nil
	}
	config := upstreamTLS("h2", "http/1.1")
	if r.Header.Get("Upgrade") != "" {
		config = upstreamTLS("http/1.1")
	}
	ctx, cancel := context.WithTimeout(r.Context(), handshakeTimeout)
	defer cancel()
	encrypted := tls.Client(s, config)
	err = encrypted.HandshakeContext(ctx)
	if err == nil && encrypted.ConnectionState().NegotiatedProtocol == "h2" {
		err = errOffersHTTP2
	}
	if err != nil {
		_ = encrypted.Close()
		return nil, err
	}
	return newUpstreamConn(t, s, encrypted), nil
}

// roundTripHTTP2 can leave retries to http.Transport, which repeats only a stream without a body, and only if
// the server has refused it or called it malformed.
func (t *transport) roundTripHTTP2(r *http.Request, secure bool, connect time.Duration) (*http.Response, error) {
	r.URL.Scheme, r.URL.Host = "http", t.address
	if secure {
		r.URL.Scheme = "https"
	}
	t.mu.Lock()
	if t.http2 == nil {
		t.http2 = t.newHTTP2(connect)
	}
	http2 := t.http2
	t.mu.Unlock()
	return http2.RoundTrip(r)
}

func (t *transport) newHTTP2(connect time.Duration) *http.Transport {
	var protocols http.Protocols
	protocols.SetHTTP2(true)
	protocols.SetUnencryptedHTTP2(true)
	return &http.Transport{
		Protocols:              &protocols,
		DialContext:            func(ctx context.Context, _, _ string) (net.Conn, error) { return t.dial(ctx, connect) },
		TLSClientConfig:        upstreamTLS("h2"),
		TLSHandshakeTimeout:    handshakeTimeout,
		DisableCompression:     true,
		IdleConnTimeout:        http2IdleTimeout,
		MaxResponseHeaderBytes: maxResponseHeaderBytes,
		HTTP2:                  &http.HTTP2Config{MaxReceiveBufferPerStream: receiveWindow},
	}
}

// takeIdle returns the most recently used connection that is still open and has not expired, or nil.
func (t *transport) takeIdle(secure bool) *upstreamConn {
	for {
		c := t.pop(secure)
		if c == nil || time.Since(c.idleSince) < upstreamIdleTimeout && c.socket.isQuiet() {
			return c
		}
		c.discard()
	}
}

func (t *transport) pop(secure bool) *upstreamConn {
	t.mu.Lock()
	defer t.mu.Unlock()
	for i, c := range slices.Backward(t.idle) {
		if c.isSecure() == secure {
			t.idle = slices.Delete(t.idle, i, i+1)
			return c
		}
	}
	return nil
}

func (t *transport) putIdle(c *upstreamConn) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.closed || len(t.idle) >= maxIdleUpstream {
		c.discard()
		return
	}
	c.idleSince = time.Now()
	t.idle = append(t.idle, c)
	if t.expiry == nil {
		t.expiry = time.AfterFunc(upstreamIdleTimeout, t.expire)
	}
}

func (t *transport) expire() {
	t.mu.Lock()
	defer t.mu.Unlock()
	for len(t.idle) > 0 {
		if left := upstreamIdleTimeout - time.Since(t.idle[0].idleSince); left > 0 {
			t.expiry.Reset(left)
			return
		}
		t.idle[0].discard()
		t.idle = slices.Delete(t.idle, 0, 1)
	}
	t.expiry = nil
}

// close closes the idle connections, and the others when their requests end.
func (t *transport) close() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.closed = true
	for _, c := range t.idle {
		c.discard()
	}
	t.idle = nil
	if t.http2 != nil {
		go t.http2.CloseIdleConnections() // it may wait for a pod that has hung
	}
}
