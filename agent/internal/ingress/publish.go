package ingress

import (
	"context"
	"maps"
	"reflect"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"berth/agent/internal/ingress/proxy"
	"berth/agent/internal/ingress/route"
	"berth/specs"
)

// Flush returns when every earlier change has been given to the process, or has failed to be, or when ctx has ended.
func (c *Controller) Flush(ctx context.Context) {
	c.mu.Lock()
	published := c.published
	c.mu.Unlock()
	trySend(c.stateChanged)
	select {
	case <-published:
	case <-ctx.Done():
	}
}

// MayHaveRequests implements pod.Ingress.
func (c *Controller) MayHaveRequests(uid types.UID) bool {
	if c.Process == nil {
		return false
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.routed == nil {
		return c.Process.Started()
	}
	_, routed := c.routed[uid]
	return routed
}

// AwaitDrained implements pod.Ingress. An ingress that is dead has no requests, and its successor starts from the state
// that has been flushed.
func (c *Controller) AwaitDrained(ctx context.Context, uid types.UID) {
	c.Flush(ctx)
	_ = c.Process.AwaitDrained(ctx, string(uid))
}

// publish gives the process the current state, if that has changed.
func (c *Controller) publish(ctx context.Context) (recheck time.Duration) {
	state, published, recheck := c.takeState()
	if published == nil {
		return 0
	}
	defer close(published)
	// A node that has never had a route writes no state.
	unused := len(state.Table.Rules) == 0 && !c.plan.Load().HasRoutes && c.last == nil && !c.Process.Started()
	if unused || reflect.DeepEqual(c.last, state) {
		return recheck
	}
	if err := c.send(ctx, *state); err != nil {
		c.last = &proxy.State{}
		return retryPeriod
	}
	c.last = state
	return recheck
}

// send spares the change of one pod or route the cost of all routes and certificates.
func (c *Controller) send(ctx context.Context, state proxy.State) error {
	if c.last == nil {
		return c.Process.Set(ctx, state)
	}
	return c.Process.Patch(ctx, state, state.PatchFrom(*c.last))
}

// takeState holds the lock throughout, so that a pod is in routed before it can be in the process.
func (c *Controller) takeState() (state *proxy.State, published chan struct{}, recheck time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	p := c.plan.Load()
	if p == nil {
		return nil, nil, 0
	}
	own := c.own.Load()
	state = &proxy.State{
		Settings: proxy.Settings{
			TrustedProxies: c.TrustedProxies,
			Wait:           c.Wait,
			MaxConnections: c.MaxConnections,
			MemoryLimit:    c.MemoryLimit,
			AccessLog:      c.AccessLog,
			HTTPSPort:      c.HTTPS.Port,
		},
		Table:        p.Table,
		Certificates: slices.Concat(p.certificates, own.byHost),
		Fallback:     own.fallback,
		Challenges:   c.challenges,
	}
	c.forgetGonePods()
	outages := map[route.Backend]outage{}
	for _, key := range p.backends {
		found := c.router.Backend(serviceOf(key), key.Port)
		for _, pod := range found.Pods {
			c.routed[pod.UID] = specs.KeyOf(pod)
		}
		backend := proxy.Backend{Backend: key}
		for _, target := range found.Targets {
			endpoint := proxy.Endpoint{Address: target.Address}
			if target.Pod != nil {
				endpoint.Pod = string(target.Pod.UID)
			}
			backend.Endpoints = append(backend.Endpoints, endpoint)
		}
		previous, known := c.outages[key]
		if !known {
			previous.active = found.Leaving // an earlier agent may have begun the replacement
		}
		outages[key] = previous.next(found, c.Wait)
		if left, within := outages[key].left(found); within {
			backend.Replacing = !found.Failing && c.expectsPod(key, found)
			recheck = earlier(recheck, left)
		}
		state.Backends = append(state.Backends, backend)
	}
	c.outages = outages
	c.replacing.Store(recheck > 0)
	published, c.published = c.published, make(chan struct{})
	return state, published, recheck
}

func earlier(a, b time.Duration) time.Duration {
	if a == 0 {
		return b
	}
	return min(a, b)
}

func (c *Controller) forgetGonePods() {
	if c.routed == nil {
		c.routed = map[types.UID]specs.Key{}
	}
	maps.DeleteFunc(c.routed, func(uid types.UID, key specs.Key) bool {
		record, exists := c.store.Get(key)
		return !exists || record.Object.GetUID() != uid
	})
}
