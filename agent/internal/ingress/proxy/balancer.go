package proxy

import (
	"context"
	"slices"
	"sync"
	"time"

	"berth/agent/internal/ingress/route"
)

// penalty is how long an endpoint that could not be reached is chosen only if there is no other.
const penalty = time.Second

// balancer chooses endpoints, and counts each pod's requests. One lock covers both, so a pod that is out of the state
// and has no request will never get one.
type balancer struct {
	mu       sync.Mutex
	backends map[route.Backend]*backend
	// pods has the pods that are in the state, and those that have left it and still have requests.
	pods map[string]*pod
	// changed is closed by the next update.
	changed chan struct{}
}

type backend struct {
	endpoints []*endpoint
	replacing bool
	next      int
	// lastAlive is when it last answered, or was last said to be in the middle of a replacement.
	lastAlive time.Time
}

type pod struct {
	uid       string
	requests  int
	endpoints map[Endpoint]*endpoint // empty once it has left
	drained   chan struct{}
}

// endpoint is an address of a pod, with the connections to it.
type endpoint struct {
	transport
	pod      *pod
	failedAt time.Time
}

func newBalancer() *balancer {
	return &balancer{pods: map[string]*pod{}, changed: make(chan struct{})}
}

// update replaces the backends. An endpoint that stays keeps its connections.
//
// It calls switchRoutes under the lock, so a request that misses its backend can tell that the routes have changed.
func (b *balancer) update(backends []Backend, switchRoutes func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	switchRoutes()
	old := map[Endpoint]*endpoint{}
	for _, p := range b.pods {
		for key, e := range p.endpoints {
			old[key] = e
		}
		clear(p.endpoints)
	}
	next := map[route.Backend]*backend{}
	for _, given := range backends {
		be := b.backends[given.Backend]
		if be == nil {
			be = &backend{}
		}
		if be.replacing {
			be.lastAlive = time.Now()
		}
		be.endpoints, be.replacing = nil, given.Replacing
		for _, key := range given.Endpoints {
			be.endpoints = append(be.endpoints, b.endpointFor(key, old))
		}
		next[given.Backend] = be
	}
	b.backends = next
	for _, e := range old {
		e.close()
	}
	for _, p := range b.pods {
		b.forgetIfDrained(p)
	}
	close(b.changed)
	b.changed = make(chan struct{})
}

// endpointFor takes an endpoint out of old if it is there.
func (b *balancer) endpointFor(key Endpoint, old map[Endpoint]*endpoint) *endpoint {
	p := b.pods[key.Pod]
	if p == nil {
		p = &pod{uid: key.Pod, endpoints: map[Endpoint]*endpoint{}, drained: make(chan struct{})}
		b.pods[key.Pod] = p
	}
	if e, ok := old[key]; ok {
		p.endpoints[key] = e
		delete(old, key)
	}
	if p.endpoints[key] == nil {
		p.endpoints[key] = &endpoint{transport: transport{address: key.Address.String()}, pod: p}
	}
	return p.endpoints[key]
}

func (b *balancer) forgetIfDrained(p *pod) {
	if p.requests == 0 && len(p.endpoints) == 0 {
		delete(b.pods, p.uid)
		close(p.drained)
	}
}

// shortage describes a backend that has no endpoint left to try.
type shortage struct {
	known        bool
	hasEndpoints bool
	replacing    bool
	lastAlive    time.Time
	changed      <-chan struct{}
}

// acquire takes the next endpoint in turn that has not been tried. The caller must release it.
func (b *balancer) acquire(key route.Backend, tried []*endpoint) (*endpoint, shortage) {
	b.mu.Lock()
	defer b.mu.Unlock()
	be := b.backends[key]
	if be == nil {
		return nil, shortage{}
	}
	var chosen *endpoint
	for range be.endpoints {
		be.next = (be.next + 1) % len(be.endpoints)
		e := be.endpoints[be.next]
		if slices.Contains(tried, e) {
			continue
		}
		chosen = e
		if e.failedAt.IsZero() || time.Since(e.failedAt) > penalty {
			break
		}
	}
	if chosen == nil {
		return nil, shortage{true, len(be.endpoints) > 0, be.replacing, be.lastAlive, b.changed}
	}
	chosen.pod.requests++
	return chosen, shortage{}
}

func (b *balancer) release(e *endpoint) {
	b.mu.Lock()
	defer b.mu.Unlock()
	e.pod.requests--
	b.forgetIfDrained(e.pod)
}

func (b *balancer) markUnreachable(e *endpoint) {
	b.mu.Lock()
	defer b.mu.Unlock()
	e.failedAt = time.Now()
}

func (b *balancer) markAlive(key route.Backend, e *endpoint) {
	b.mu.Lock()
	defer b.mu.Unlock()
	e.failedAt = time.Time{}
	if be := b.backends[key]; be != nil {
		be.lastAlive = time.Now()
	}
}

// awaitDrained returns nil once a pod is out of the state and its requests have ended.
func (b *balancer) awaitDrained(ctx context.Context, uid string) error {
	b.mu.Lock()
	p := b.pods[uid]
	b.mu.Unlock()
	if p == nil {
		return nil
	}
	select {
	case <-p.drained:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
