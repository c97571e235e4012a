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

// oneShot is an http.RoundTripper that makes each request on a connection of its own, in the caller's goroutine.
// Probes are nearly all that an idle agent does, and http.Transport's goroutines and buffers for a connection
// would be most of their cost.
//
// It uses no proxy, and like the kubelet trusts any certificate.
type oneShot struct{}

func (oneShot) RoundTrip(request *http.Request) (response *http.Response, err error) {
	ctx, port := request.Context(), request.URL.Port()
	if port == "" { // after a redirect
		port = request.URL.Scheme
	}
	raw, err := dial(ctx, "tcp", net.JoinHostPort(request.URL.Hostname(), port))
	if err != nil {
		return nil, err
	}
	stop := context.AfterFunc(ctx, func() { _ = raw.SetDeadline(time.Unix(1, 0)) })
	conn := raw
	if request.URL.Scheme == "https" {
		conn = tls.Client(raw, &tls.Config{InsecureSkipVerify: true, ServerName: request.URL.Hostname()})
	}
	closeConn := closer(func() error {
		stop()
		return raw.Close()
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
