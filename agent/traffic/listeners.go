package traffic

import (
	"cmp"
	"context"
	"net/netip"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"

	"berth/agent/network"
	"berth/specs"
)

const (
	// recheckPeriod is how soon a port is released to a process that has begun to listen on it, or taken after that
	// process has ended. After a boot, sshd may well start later than berth.
	recheckPeriod = 3 * time.Second
	// unnamed stands for a process until the search for its name is over.
	unnamed = "a process of the host"
)

func (r *Router) cachedHolders() network.Holder {
	if kernel, ok := r.Kernel.(quickKernel); ok {
		return kernel.QuickCensus()
	}
	return r.Kernel.Census()
}

// census is a snapshot of the host's listening sockets, each part of which is taken when it is first needed.
type census struct {
	holders  func() network.Holder
	loopback network.LoopbackListeners
}

func (r *Router) census(holders func() network.Holder) census {
	c := census{holders: sync.OnceValue(holders), loopback: func(network.Protocol, uint16) []netip.Addr { return nil }}
	if kernel, ok := r.Kernel.(loopbackKernel); ok {
		c.loopback = kernel.LoopbackCensus()
	}
	return c
}

// hostListeners are the host's processes on the ports that an owner wants.
type hostListeners struct {
	holders  map[port]string       // the names of those that keep it from a port
	loopback map[port][]netip.Addr // the addresses of those that listen on loopback alone, and keep only that
}

// findListeners finds the host's processes on the ports that an object wants. The router's lock must not be held.
func findListeners(host census, claimant specs.Object, wants []port) hostListeners {
	if p, ok := claimant.(*corev1.Pod); ok && p.Spec.HostNetwork { // the process is its own, or it will fail to listen
		return hostListeners{}
	}
	found := hostListeners{holders: map[port]string{}, loopback: map[port][]netip.Addr{}}
	for _, p := range wants {
		err := catch(func() error {
			if who, held := host.holders()(p.protocol, p.address, p.port); held {
				found.holders[p] = cmp.Or(who, unnamed)
			} else if addresses := host.loopback(p.protocol, p.port); len(addresses) > 0 && !p.address.IsValid() {
				found.loopback[p] = addresses
			}
			return nil
		})
		if err != nil { // better a port that waits than one that is taken from sshd
			found.holders[p] = "perhaps a process (" + err.Error() + ")"
		}
	}
	return found
}

// claimant is a snapshot of an owner's object and ports, for use without the lock.
type claimant struct {
	object    specs.Object
	wants     []port
	listeners hostListeners
}

// syncPorts has a goroutine of its own, so that nothing waits while it searches for a process.
func (r *Router) syncPorts(ctx context.Context) {
	recheck := time.NewTicker(recheckPeriod)
	defer recheck.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-recheck.C:
		case <-r.portsChanged:
		}
		if r.nameListeners(r.recheckPorts()) {
			r.recheckPorts()
		}
	}
}

// recheckPorts reassigns the ports according to the host's current listeners, and returns what it has found.
func (r *Router) recheckPorts() map[*owner]*claimant {
	claimants, host := r.claimants(), r.census(r.cachedHolders)
	for _, c := range claimants {
		c.listeners = findListeners(host, c.object, c.wants)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	for o, c := range claimants {
		if slices.Equal(o.wants, c.wants) { // or else it has a newer result of its own
			o.listeners = c.listeners
		}
	}
	r.assignAll()
	return claimants
}

func (r *Router) claimants() map[*owner]*claimant {
	r.mu.Lock()
	defer r.mu.Unlock()
	all := map[*owner]*claimant{}
	add := func(o *owner) {
		if len(o.wants) > 0 {
			all[o] = &claimant{object: o.object, wants: o.wants}
		}
	}
	for _, m := range r.members {
		add(&m.owner)
	}
	for _, s := range r.services {
		add(&s.owner)
	}
	return all
}

// nameListeners searches for the unnamed processes, and reports whether there were any.
// The Kernel caches the names for the next cachedHolders.
func (r *Router) nameListeners(claimants map[*owner]*claimant) (searched bool) {
	host := r.census(r.Kernel.Census)
	for _, c := range claimants {
		for p, who := range c.listeners.holders {
			if who == unnamed {
				findListeners(host, c.object, []port{p})
				searched = true
			}
		}
	}
	return searched
}
