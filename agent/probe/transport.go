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

// maxAnswer bounds an answer's headers and body together.
const maxAnswer = 1 << 20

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
	hangUp := closer(func() error { stop(); return raw.Close() })

	closing := *request
	closing.Close = true
	out, in := bufio.NewWriterSize(conn, 512), bufio.NewReaderSize(io.LimitReader(conn, maxAnswer), 512)
	if err = closing.Write(out); err == nil {
		err = out.Flush()
	}
	for err == nil && (response == nil || response.StatusCode < http.StatusOK && response.StatusCode != http.StatusSwitchingProtocols) {
		response, err = http.ReadResponse(in, request)
	}
	if err != nil {
		_ = hangUp()
		return nil, cmp.Or(ctx.Err(), err)
	}
	response.Body = struct {
		io.Reader
		io.Closer
	}{response.Body, hangUp}
	return response, nil
}

type closer func() error

func (c closer) Close() error { return c() }
