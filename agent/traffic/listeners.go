package traffic

import (
	"cmp"
	"context"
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

// findListeners names the host's processes on the ports that an object wants. The router's lock must not be held.
func findListeners(holders func() network.Holder, claimant specs.Object, wants []port) map[port]string {
	if p, ok := claimant.(*corev1.Pod); ok && p.Spec.HostNetwork { // the process is its own, or it will fail to listen
		return nil
	}
	holders = sync.OnceValue(holders)
	found := map[port]string{}
	for _, p := range wants {
		err := catch(func() error {
			if who, held := holders()(p.protocol, p.address, p.port); held {
				found[p] = cmp.Or(who, unnamed)
			}
			return nil
		})
		if err != nil { // better a port that waits than one that is taken from sshd
			found[p] = "perhaps a process (" + err.Error() + ")"
		}
	}
	return found
}

// claimant is a snapshot of an owner's object and ports, for use without the lock.
type claimant struct {
	object    specs.Object
	wants     []port
	listeners map[port]string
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
	claimants, holders := r.claimants(), sync.OnceValue(r.cachedHolders)
	for _, c := range claimants {
		c.listeners = findListeners(holders, c.object, c.wants)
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
	holders := sync.OnceValue(r.Kernel.Census)
	for _, c := range claimants {
		for p, who := range c.listeners {
			if who == unnamed {
				findListeners(holders, c.object, []port{p})
				searched = true
			}
		}
	}
	return searched
}
