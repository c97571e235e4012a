package proxy

import (
	"context"
	"io"
	"net/http"
	"reflect"
	"strings"
	"sync/atomic"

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
	onIdle func()
	// requests counts those under way, upgraded connections included.
	requests atomic.Int64
	// waiting counts those of them that wait for an endpoint.
	waiting atomic.Int64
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
	underWay := p.requests.Add(1)
	defer p.requests.Add(-1)
	answer, isChallenge := x.config.challenge(r)
	switch {
	case underWay > int64(x.config.Settings.MaxConnections):
		p.metrics.refusedRequests.Add(1)
		x.refuse(http.StatusServiceUnavailable, "too many requests are under way")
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
