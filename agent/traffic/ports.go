package traffic

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"

	"berth/agent/network"
	"berth/specs"
)

// reviewPeriod is how soon a port is given up to a process that has begun to listen on it, or taken once that has ended.
// After a boot, sshd may well come later than berth.
const reviewPeriod = 3 * time.Second

type number struct {
	protocol network.Protocol
	port     uint16
}

// port is one of the host's. The zero address means all of them.
type port struct {
	number
	address netip.Addr
}

func portAt(address string, protocol corev1.Protocol, at int32) port {
	p := port{number: number{protocolOf(protocol), uint16(at)}}
	if parsed, err := netip.ParseAddr(address); err == nil && !parsed.IsUnspecified() {
		p.address = parsed
	}
	return p
}

func (p port) front() network.Front { return network.Front{Address: p.address, Port: p.port} }

func (p port) overlaps(other port) bool {
	return p.number == other.number && (p.address == other.address || !p.address.IsValid() || !other.address.IsValid())
}

func (p port) heldBy(who string) string {
	return fmt.Sprintf("the host's port %d/%s is held by %s", p.port, p.protocol, who)
}

func nameOf(obj specs.Object) string {
	return specs.KindOf(obj).Singular() + " " + obj.GetNamespace() + "/" + obj.GetName()
}

type claim struct {
	port
	by *owner
}

// ports knows who has which of the host's ports. The first to come keeps one, but gives way to any process of the host's.
type ports struct {
	// holder is renewed by each call of the router that asks it.
	holder network.Holder
	taken  map[number][]claim
}

// obstacle says why an object cannot have a port, or nothing. yields may excuse an owner.
func (ps *ports) obstacle(p port, claimant specs.Object, yields func(*owner) bool) string {
	for _, c := range ps.taken[p.number] {
		if c.overlaps(p) && specs.KeyOf(c.by.object) != specs.KeyOf(claimant) && (yields == nil || !yields(c.by)) {
			return p.heldBy(nameOf(c.by.object))
		}
	}
	if pod, ok := claimant.(*corev1.Pod); ok && pod.Spec.HostNetwork { // the process is its own, or else it will fail to listen
		return ""
	}
	if who, held := ps.holder(p.protocol, p.address, p.port); held {
		return p.heldBy(who)
	}
	return ""
}

func (ps *ports) release(o *owner) {
	for _, p := range o.wants {
		if ps.taken[p.number] = slices.DeleteFunc(ps.taken[p.number], func(c claim) bool { return c.by == o }); len(ps.taken[p.number]) == 0 {
			delete(ps.taken, p.number)
		}
	}
}

// settle gives an owner those of its ports that it can have, and reports whether that is a change.
func (ps *ports) settle(o *owner) bool {
	ps.release(o)
	denied := map[port]string{}
	for _, p := range o.wants {
		if why := ps.obstacle(p, o.object, nil); why != "" {
			denied[p] = why
		} else {
			ps.taken[p.number] = append(ps.taken[p.number], claim{p, o})
		}
	}
	was := o.denied
	o.denied = denied
	return !maps.Equal(was, denied)
}

func (o *owner) complaints() []string { return slices.Compact(slices.Sorted(maps.Values(o.denied))) }

// lockPorts takes the lock, for work that may hand out ports.
func (r *Router) lockPorts() {
	r.mu.Lock()
	census := sync.OnceValue(r.Kernel.Census)
	r.ports.holder = func(p network.Protocol, address netip.Addr, port uint16) (string, bool) {
		return census()(p, address, port)
	}
}

func (r *Router) settle(o *owner) (changed bool) {
	if changed = r.ports.settle(o); changed {
		for _, why := range o.complaints() {
			r.node.Warn(o.object, PortUnavailable, why)
		}
	}
	return changed
}

func (r *Router) settleService(s *service) {
	if r.settle(&s.owner) {
		r.touch(s)
	}
}

func (r *Router) settlePending() {
	for _, key := range slices.SortedFunc(maps.Keys(r.services), specs.Key.Compare) {
		if s := r.services[key]; len(s.denied) > 0 {
			r.settleService(s)
		}
	}
}

func (r *Router) reviewPorts() {
	r.lockPorts()
	defer r.mu.Unlock()
	for _, m := range r.members {
		if len(m.wants) > 0 && m.address.IsValid() && r.settle(&m.owner) {
			r.touchPorts(m)
		}
	}
	for _, s := range r.services {
		if len(s.wants) > 0 {
			r.settleService(s)
		}
	}
}

// Obstacles says which ports a Service would not get. others are the Services
// that are stored before it, of which the router may not have heard yet.
func (r *Router) Obstacles(next *corev1.Service, others []specs.Record) (whys []string) {
	r.lockPorts()
	defer r.mu.Unlock()
	for _, p := range publishedPorts(next) {
		why := r.ports.obstacle(p, next, nil)
		for i := 0; i < len(others) && why == ""; i++ {
			other := others[i].Object.(*corev1.Service)
			if key := specs.KeyOf(other); r.services[key] == nil && key != specs.KeyOf(next) && slices.ContainsFunc(publishedPorts(other), p.overlaps) {
				why = p.heldBy(nameOf(other))
			}
		}
		if why != "" {
			whys = append(whys, "it stays pending: "+why)
		}
	}
	return whys
}
