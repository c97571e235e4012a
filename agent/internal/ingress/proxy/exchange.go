package proxy

import (
	"cmp"
	"context"
	"errors"
	"io"
	"log"
	"net/http"
	"net/http/httputil"
	"strings"
	"time"

	"berth/agent/internal/ingress/route"
)

// statusClientClosed is nginx's code for a request whose client has gone. It is only logged and counted.
const statusClientClosed = 499

// discardLog takes net/http's messages. Anybody could fill the disk with them, by failing handshakes.
var discardLog = log.New(io.Discard, "", 0)

// exchange is one request and its response.
type exchange struct {
	responseWriter
	proxy    *Proxy
	config   *config
	request  *http.Request
	began    time.Time
	client   client
	decision route.Decision
	// endpoint is the last that was tried. While held, the request counts towards its pod's drain.
	endpoint *endpoint
	held     bool
	// waitingSince is when it first found no endpoint to try.
	waitingSince time.Time
	timeouts     *timeouts
	// tunnel is the pod's connection after a switch of protocols. ReverseProxy leaves it open if it rejects the switch.
	tunnel  io.Closer
	failure error
}

func newExchange(p *Proxy, w http.ResponseWriter, r *http.Request) *exchange {
	x := &exchange{proxy: p, config: p.config.Load(), request: r, began: time.Now()}
	x.client = identify(r, &x.config.Settings)
	x.responseWriter = responseWriter{ResponseWriter: w, multiplexed: r.ProtoMajor > 1, retiring: &p.retiring}
	x.finalOnly = !r.ProtoAtLeast(1, 1)
	if r.ContentLength != 0 {
		x.body = newRequestBody(w, r)
	}
	return x
}

// route answers the request as its rule says.
func (x *exchange) route() {
	x.decision = x.config.matcher.Match(x.request, x.client.Client)
	if x.decision.Answer != nil {
		x.decision.Answer.ServeHTTP(x, x.request)
		return
	}
	if x.body != nil {
		x.body.limit = x.decision.Limits.BodyBytes
	}
	reverse := httputil.ReverseProxy{
		Rewrite:      x.rewrite,
		Transport:    x,
		ErrorHandler: x.handleError,
		ErrorLog:     discardLog,
		BufferPool:   buffers,
	}
	reverse.ServeHTTP(x, x.request)
}

func (x *exchange) rewrite(r *httputil.ProxyRequest) {
	header := r.Out.Header
	r.Out.URL.RawQuery = r.In.URL.RawQuery // ReverseProxy drops the parameters that Go cannot parse
	delete(header, "Expect")               // the server meets it when the body is first read
	delete(header, "Proxy")                // CGI would make it HTTP_PROXY
	r.Out.Trailer = nil                    // it has only their names
	// The requests inside such a connection would pass no rule.
	if strings.Contains(strings.ToLower(header.Get("Upgrade")), "h2c") {
		delete(header, "Upgrade")
		delete(header, "Connection")
	}
	x.client.setForwarded(header, r.In)
	x.decision.RewriteRequest(r.Out)
}

// handleError answers for a pod that has not. The text of the error goes only to the access log.
func (x *exchange) handleError(_ http.ResponseWriter, _ *http.Request, err error) {
	bodyErr := x.body.failure()
	x.failure = cmp.Or(bodyErr, x.timeouts.expired(), err)
	switch {
	case x.status != 0: // the connection has been taken over
	case errors.Is(err, errRoutesChanged):
		x.config, x.failure = x.proxy.config.Load(), nil
		x.route()
	case errors.Is(bodyErr, errBodyTooLarge):
		x.refuse(http.StatusRequestEntityTooLarge, "the request's body is too large")
	case errors.Is(bodyErr, errBodyStalled):
		x.refuse(http.StatusRequestTimeout, "the request's body has stalled")
	case errors.Is(x.request.Context().Err(), context.Canceled):
		x.status = statusClientClosed
		panic(http.ErrAbortHandler)
	case bodyErr != nil:
		x.refuse(http.StatusBadRequest, "the request's body is malformed")
	case errors.Is(x.failure, errTimeout):
		x.refuse(http.StatusGatewayTimeout, "the pod has not answered in time")
	case errors.Is(err, errNoEndpoint):
		x.refuse(http.StatusServiceUnavailable, "no pod is ready")
	case errors.Is(err, errUnreachable):
		x.refuse(http.StatusBadGateway, "no pod can be reached")
	case x.endpoint == nil: // ReverseProxy has refused it
		x.refuse(http.StatusBadRequest, "the protocol to upgrade to is not valid")
	default:
		x.refuse(http.StatusBadGateway, "the pod has not given a valid response")
	}
}

func (x *exchange) refuse(status int, reason string) {
	(&route.Answer{Status: status, Reason: reason}).ServeHTTP(x, x.request)
}

func (x *exchange) release() {
	if x.held {
		x.held = false
		x.proxy.balancer.release(x.endpoint)
	}
}

// finish runs however the exchange has ended, a panic included.
func (x *exchange) finish() {
	x.release()
	x.timeouts.stop()
	if x.tunnel != nil {
		_ = x.tunnel.Close()
	}
	x.body.close()
	x.responseWriter.finish()
	x.config.counters[x.decision.Source].record(x.status, cmp.Or(x.firstByte, time.Now()).Sub(x.began))
	if x.config.Settings.AccessLog {
		x.logAccess(x.proxy.accessLog)
	}
}
