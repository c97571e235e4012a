// Package forward passes pods' DNS queries to the host's name servers, with a small cache.
package forward

import (
	"context"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/miekg/dns"
)

const (
	// A client is told of a failure after clientTimeout, well within its own. The look-up goes on for its next try.
	clientTimeout = 2 * time.Second
	lookupTimeout = 4 * time.Second
	// offlineTimeout replaces clientTimeout once no server has replied to anything for a whole lookupTimeout.
	offlineTimeout = 300 * time.Millisecond
	// statusPeriod is how long the servers are taken to be offline, or one of them to be the best.
	statusPeriod = 10 * time.Second

	maxInFlight          = 1000
	maxInFlightPerClient = 250
)

// Forwarder answers queries by asking other servers. Its methods may be called at the same time.
type Forwarder struct {
	servers func() []netip.Addr
	dial    Dial

	mu       sync.Mutex
	current  *upstream
	inFlight int
	byClient map[netip.Addr]int
}

// upstream is one list of servers, and all that was learned from them. The forwarder's lock guards it.
type upstream struct {
	servers []netip.Addr
	cache   cache
	// lookups has one for all who ask the same. So a query that a server sends back here goes no further.
	lookups map[query]*lookup

	lastReply, offlineUntil time.Time
	// best is asked first until bestUntil, because those before it have failed.
	best      netip.Addr
	bestUntil time.Time
}

type lookup struct {
	done   chan struct{}
	answer *dns.Msg // nil if no server replied
}

// New returns a forwarder. It calls servers for each query, and forgets all that it knows when they change.
func New(servers func() []netip.Addr, dial Dial) *Forwarder {
	return &Forwarder{servers: servers, dial: dial, byClient: map[netip.Addr]int{}}
}

// Resolve returns the code and the records for a client's request, which must have a question.
func (f *Forwarder) Resolve(client netip.Addr, request *dns.Msg) *dns.Msg {
	q := queryOf(request)
	u := f.upstream()
	if answer := u.cache.get(q); answer != nil {
		return answer
	}
	if !f.acquire(client) {
		return failure(dns.RcodeRefused)
	}
	l, isNew, timeout := f.join(u, q)
	if isNew {
		go func() {
			f.run(u, q, l)
			f.release(client)
		}()
	} else {
		defer f.release(client)
	}
	select {
	case <-l.done:
		if l.answer != nil {
			return l.answer.Copy()
		}
	case <-time.After(timeout):
	}
	return failure(dns.RcodeServerFailure)
}

func failure(code int) *dns.Msg { return &dns.Msg{MsgHdr: dns.MsgHdr{Rcode: code}} }

func (f *Forwarder) upstream() *upstream {
	servers := f.servers()
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.current == nil || !slices.Equal(f.current.servers, servers) {
		f.current = &upstream{servers: servers, cache: newCache(), lookups: map[query]*lookup{}}
	}
	return f.current
}

func (f *Forwarder) acquire(client netip.Addr) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.inFlight == maxInFlight || f.byClient[client] == maxInFlightPerClient {
		return false
	}
	f.inFlight++
	f.byClient[client]++
	return true
}

func (f *Forwarder) release(client netip.Addr) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.inFlight--
	f.byClient[client]--
	if f.byClient[client] == 0 {
		delete(f.byClient, client)
	}
}

// join returns the look-up for a query, and how long to wait for it. The caller must run a new one.
func (f *Forwarder) join(u *upstream, q query) (l *lookup, isNew bool, timeout time.Duration) {
	f.mu.Lock()
	defer f.mu.Unlock()
	l, running := u.lookups[q]
	if !running {
		l = &lookup{done: make(chan struct{})}
		u.lookups[q] = l
	}
	if time.Now().Before(u.offlineUntil) {
		return l, !running, offlineTimeout
	}
	return l, !running, clientTimeout
}

func (f *Forwarder) run(u *upstream, q query, l *lookup) {
	began := time.Now()
	ctx, cancel := context.WithTimeout(context.Background(), lookupTimeout)
	defer cancel()
	servers := f.inOrder(u)
	got := f.dial.askInTurn(ctx, servers, q)
	if got.answer != nil {
		u.cache.put(q, got.answer)
	}

	f.mu.Lock()
	defer f.mu.Unlock()
	now := time.Now()
	switch {
	case got.answer != nil:
		u.lastReply, u.offlineUntil = now, time.Time{}
		if isFinal(got.answer) && got.server != servers[0] && now.Sub(began) >= tryDelay {
			u.best, u.bestUntil = got.server, now.Add(statusPeriod)
		}
	case now.Sub(began) >= lookupTimeout && !u.lastReply.After(began):
		u.offlineUntil = now.Add(statusPeriod)
	}
	delete(u.lookups, q)
	l.answer = got.answer
	close(l.done)
}

func (f *Forwarder) inOrder(u *upstream) []netip.Addr {
	f.mu.Lock()
	defer f.mu.Unlock()
	if time.Now().After(u.bestUntil) {
		return u.servers
	}
	i := slices.Index(u.servers, u.best)
	return slices.Concat(u.servers[i:], u.servers[:i])
}
