package proxy

import (
	"context"
	"io"
	"net/http"
	"reflect"
	"strings"
	"sync/atomic"

	"golang.org/x/net/http/httpguts"

	"berth/agent/internal/ingress/route"
)

const challengePath = "/.well-known/acme-challenge/"

// Proxy answers requests by its latest State. It is safe for concurrent use, but for Update.
type Proxy struct {
	config    atomic.Pointer[config]
	balancer  *balancer
	metrics   metrics
	accessLog io.Writer
	// onIdle, if it is set, is called whenever the last connection has closed.
	onIdle      func()
	connections slots
	// requests are those under way, upgraded connections included.
	requests slots
	// waiting counts those of them that wait for an endpoint.
	waiting atomic.Int64
	// refusing counts the requests past the limit whose refusals are still being sent.
	refusing atomic.Int64
	// retiring makes each response the last of its connection.
	retiring atomic.Bool
}

// config is a State, ready for use. It is never changed.
type config struct {
	State
	matcher      *route.Matcher
	certificates certificates
	counters     map[route.Source]*counters
}

// New returns a proxy for a first state. If the settings ask for an access log, it goes to log,
// which must be safe for concurrent use.
func New(state State, log io.Writer) *Proxy {
	p := &Proxy{balancer: newBalancer(), accessLog: log}
	p.config.Store(&config{})
	p.Update(state)
	return p
}

// Update puts a state in force. When it returns, no request is given to an endpoint that the state lacks.
func (p *Proxy) Update(state State) {
	old := p.config.Load()
	next := &config{
		State:        state,
		matcher:      old.matcher,
		certificates: newCertificates(state, old.certificates),
		counters:     countersFor(state.Table, old.counters),
	}
	if old.matcher == nil || !reflect.DeepEqual(old.Table, state.Table) {
		next.matcher = route.NewMatcher(state.Table)
	}
	p.balancer.update(state.Backends, func() { p.config.Store(next) })
}

// AwaitDrained returns nil once a pod is out of the state and its requests have ended.
// Upgraded connections do not count, since they have no end.
func (p *Proxy) AwaitDrained(ctx context.Context, pod string) error {
	return p.balancer.awaitDrained(ctx, pod)
}

// ServeHTTP implements http.Handler.
func (p *Proxy) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	x := newExchange(p, w, r)
	defer x.finish()
	if !p.requests.take(x.client.peer, &x.config.Settings) {
		p.refuseExcess(x)
		return
	}
	defer x.whenSent(func() { p.requests.release(x.client.peer) })
	answer, isChallenge := x.config.challenge(r)
	switch {
	case x.multiplexed && !fitsHTTP1(r):
		x.refuse(http.StatusBadRequest, "the method, the host or the query is not valid")
	case countFields(r.Header) > maxHeaderFields:
		x.refuse(http.StatusRequestHeaderFieldsTooLarge, "too many header fields")
	case r.Method == http.MethodConnect:
		x.refuse(http.StatusMethodNotAllowed, "CONNECT is not served")
	case isChallenge:
		x.Header().Set("Content-Type", "text/plain")
		_, _ = io.WriteString(x, answer)
	default:
		x.route()
	}
}

// refuseExcess resets an HTTP/2 stream if many refusals wait for their clients already, since each holds memory.
func (p *Proxy) refuseExcess(x *exchange) {
	p.metrics.refusedRequests.Add(1)
	defer x.whenSent(func() { p.refusing.Add(-1) })
	if p.refusing.Add(1) > maxRefusing && x.multiplexed {
		panic(http.ErrAbortHandler)
	}
	x.refuse(http.StatusServiceUnavailable, "too many requests are under way")
}

// fitsHTTP1 checks what net/http checks only in HTTP/1. A space in a method or a query would end that part of the
// request line, so a pod might read another path than the one that has passed the access rules.
func fitsHTTP1(r *http.Request) bool {
	return httpguts.ValidHeaderFieldName(r.Method) && httpguts.ValidHostHeader(r.Host) &&
		!strings.Contains(r.URL.RawQuery, " ")
}

func (c *config) challenge(r *http.Request) (answer string, ok bool) {
	token, ok := strings.CutPrefix(r.URL.Path, challengePath)
	if ok {
		answer, ok = c.Challenges[token]
	}
	return answer, ok
}

func countFields(header http.Header) (count int) {
	for _, values := range header {
		count += len(values)
	}
	return count
}
