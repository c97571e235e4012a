package probe

import (
	"bufio"
	"cmp"
	"context"
	"crypto/tls"
	"io"
	"net"
	"net/http"
	"time"
)

// maxResponse bounds an answer's headers and body together.
const maxResponse = 1 << 20

// trustAny accepts any certificate, as the kubelet does: nothing says which one a pod should have.
func trustAny() *tls.Config { return &tls.Config{InsecureSkipVerify: true} }

// tlsTransport also speaks HTTP/2, for a server that offers nothing else.
var tlsTransport = &http.Transport{
	DialContext: dial, TLSClientConfig: trustAny(), TLSHandshakeTimeout: 10 * time.Second, ForceAttemptHTTP2: true,
	DisableKeepAlives: true, DisableCompression: true, MaxResponseHeaderBytes: maxResponse,
}

// probeTransport is an http.RoundTripper that makes each request on a connection of its own, and uses no proxy.
//
// It speaks plain HTTP in the caller's goroutine. Probes are nearly all that an idle agent does, and http.Transport's
// goroutines and buffers for a connection would be most of their cost.
type probeTransport struct{}

func (probeTransport) RoundTrip(request *http.Request) (response *http.Response, err error) {
	if request.URL.Scheme != "http" {
		return tlsTransport.RoundTrip(request)
	}
	ctx, port := request.Context(), cmp.Or(request.URL.Port(), "80") // a redirect may have none
	conn, err := dial(ctx, "tcp", net.JoinHostPort(request.URL.Hostname(), port))
	if err != nil {
		return nil, err
	}
	stop := context.AfterFunc(ctx, func() { _ = conn.SetDeadline(time.Unix(1, 0)) })
	closeConn := closer(func() error {
		stop()
		return conn.Close()
	})

	closing := *request
	closing.Close = true
	out := bufio.NewWriterSize(conn, 512)
	in := bufio.NewReaderSize(io.LimitReader(conn, maxResponse), 512)
	err = closing.Write(out)
	if err == nil {
		err = out.Flush()
	}
	for err == nil && (response == nil || isInformational(response.StatusCode)) {
		response, err = http.ReadResponse(in, request)
	}
	if err != nil {
		_ = closeConn()
		return nil, cmp.Or(ctx.Err(), err)
	}
	response.Body = struct {
		io.Reader
		io.Closer
	}{response.Body, closeConn}
	return response, nil
}

// isInformational reports whether another response follows one with this status.
func isInformational(status int) bool {
	return status < http.StatusOK && status != http.StatusSwitchingProtocols
}

type closer func() error

func (c closer) Close() error { return c() }
