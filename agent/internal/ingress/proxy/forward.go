package proxy

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"net/http"
	"time"
)

const (
	// redialDelay is the pause before a backend's endpoints are tried again, when none could be reached.
	redialDelay = 50 * time.Millisecond
	// noticeDelay is how long the agent may take to say that a pod which refuses connections has died.
	noticeDelay = time.Second
	// maxStale is how many closed connections a request may run into, at each endpoint.
	maxStale = 3
)

var (
	errNoEndpoint    = errors.New("no endpoint")
	errRoutesChanged = errors.New("the routes have changed")
)

// RoundTrip gives the request to the first pod that can take it. Once a pod may have seen any of it, no other gets it.
func (x *exchange) RoundTrip(r *http.Request) (*http.Response, error) {
	x.timeouts.stop() // of a rule that has gone since
	x.timeouts = newTimeouts(r.Context(), x.decision.Limits)
	if x.timeouts != nil {
		r = r.WithContext(x.timeouts.ctx)
	}
	if err := x.body.prepare(x.timeouts); err != nil {
		return nil, err
	}
	var tried []*endpoint
	failure := errNoEndpoint
	for {
		e, short := x.proxy.balancer.acquire(x.decision.Backend, tried)
		if e == nil {
			if err := x.awaitEndpoint(r.Context(), short, failure); err != nil {
				return nil, err
			}
			tried = tried[:0]
			continue
		}
		x.endpoint, x.held = e, true
		response, err := x.send(r, e)
		if err == nil {
			return x.accept(response), nil
		}
		x.release()
		if !errors.Is(err, errUnreachable) || x.body.isSpent() || r.Context().Err() != nil {
			return nil, err
		}
		x.proxy.balancer.markUnreachable(e)
		x.proxy.metrics.retries.Add(1)
		tried, failure = append(tried, e), err
	}
}

// send tries one endpoint.
func (x *exchange) send(r *http.Request, e *endpoint) (response *http.Response, err error) {
	for range maxStale {
		switch {
		case x.body == nil:
		case x.body.whole != nil:
			r.Body = io.NopCloser(bytes.NewReader(x.body.whole))
		default:
			r.Body = x.body
		}
		x.timeouts.beginAttempt(x.body != nil && x.body.whole == nil)
		response, err = e.roundTrip(r, x.decision.Protocol, cmp.Or(x.decision.Limits.Connect, connectTimeout))
		x.timeouts.endAttempt(err)
		if !errors.Is(err, errStale) {
			return response, err
		}
	}
	return nil, errors.Join(errUnreachable, err)
}

// accept readies a pod's response for the client.
func (x *exchange) accept(response *http.Response) *http.Response {
	x.proxy.balancer.markAlive(x.decision.Backend, x.endpoint)
	if _, named := response.Header["Server"]; !named { // as the conformance suite for Ingress asks
		response.Header["Server"] = []string{"berth"}
	}
	x.decision.RewriteResponse(response.Header)
	x.length = response.ContentLength
	if response.StatusCode == http.StatusSwitchingProtocols {
		x.release()
		x.timeouts.stop()
		x.tunnel = response.Body
		return response
	}
	x.body.allowPauses()
	if x.timeouts != nil {
		response.Body = timedBody{response.Body, x.timeouts.read}
	}
	return response
}

// awaitEndpoint returns nil when it is worth trying the backend's endpoints again. If it never will be, within the
// time that a request may wait, it returns the last failure.
func (x *exchange) awaitEndpoint(ctx context.Context, short shortage, failure error) error {
	wait := x.config.Settings.Wait
	if x.waitingSince.IsZero() {
		x.waitingSince = time.Now()
	}
	left := wait - time.Since(x.waitingSince)
	switch {
	case !short.known && x.proxy.config.Load() != x.config:
		return errRoutesChanged
	case short.hasEndpoints:
		// Its pods have died, or their successors do not listen yet. Or it has never answered, as with a wrong port.
		recently := wait - time.Since(short.lastAlive)
		left = min(left, max(recently, noticeDelay-time.Since(x.waitingSince)), redialDelay)
	case short.replacing:
		failure = errNoEndpoint
	default:
		return errNoEndpoint
	}
	waiting := x.proxy.waiting.Add(1)
	defer x.proxy.waiting.Add(-1)
	// Half of the limit stays free for the routes that have pods.
	if left <= 0 || 2*(waiting-1) >= int64(x.config.Settings.MaxConnections) {
		return failure
	}
	select {
	case <-short.changed:
	case <-time.After(left):
	case <-ctx.Done():
		return ctx.Err()
	}
	return nil
}
