package traffic

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"berth/agent/network"
	"berth/specs"
)

type number struct {
	protocol network.Protocol
	port     uint16
}

// port is a port of the host. The zero address means all of the host's addresses.
type port struct {
	number
	address netip.Addr
}

// portAt takes an IPv4 address, or the zero or unspecified one for all of the host's.
func portAt(address netip.Addr, protocol corev1.Protocol, at int32) port {
	p := port{number: number{protocolOf(protocol), portNumber(at)}}
	if !address.IsUnspecified() {
		p.address = address
	}
	return p
}

// portNumber gives 0, which the kernel refuses, for a number that is no port.
func portNumber(n int32) uint16 {
	if n < 0 || n > math.MaxUint16 {
		return 0
	}
	return uint16(n)
}

func (o *owner) frontend(p port) network.Frontend {
	return network.Frontend{Address: p.address, Port: p.port, Except: o.excepted[p]}
}

func (p port) heldBy(who string) string {
	return fmt.Sprintf("the host's port %d/%s is held by %s", p.port, p.protocol, who)
}

func nameOf(obj specs.Object) string {
	return specs.KindOf(obj).Singular() + " " + obj.GetNamespace() + "/" + obj.GetName()
}

// ports records who has which of the host's ports. The first owner to ask keeps a port, but yields it
// to any process of the host that listens on more than loopback.
type ports struct {
	// byPort and byNumber index the holders, oldest first and each once. A pod may ask for one number on thousands of
	// addresses, so no lookup goes through the addresses.
	byPort   map[port][]*owner
	byNumber map[number][]*owner
	// clusterIPs belong to their Services, whoever asked first.
	clusterIPs map[netip.Addr]*service
	ingress    sets.Set[port]
}

func newPorts() ports {
	return ports{
		byPort:     map[port][]*owner{},
		byNumber:   map[number][]*owner{},
		clusterIPs: map[netip.Addr]*service{},
		ingress:    sets.New[port](),
	}
}

// holders returns the owners of the ports that overlap p.
func (ps *ports) holders(p port) []*owner {
	if !p.address.IsValid() {
		return ps.byNumber[p.number]
	}
	return slices.Concat(ps.byPort[p], ps.byPort[port{number: p.number}])
}

// conflict says why an owner cannot have a port, or returns "". Holders for which yields is true are ignored.
func (ps *ports) conflict(p port, o *owner, yields func(*owner) bool) string {
	isOther := func(other *owner) bool { return specs.KeyOf(other.object) != specs.KeyOf(o.object) }
	if s := ps.clusterIPs[p.address]; s != nil && isOther(&s.owner) {
		return fmt.Sprintf("%s is the ClusterIP of %s", p.address, nameOf(s.object))
	}
	for _, holder := range ps.holders(p) {
		if isOther(holder) && (yields == nil || !yields(holder)) {
			return p.heldBy(nameOf(holder.object))
		}
	}
	if ps.ingress.Has(p) {
		return p.heldBy("berth's ingress")
	}
	if who, held := o.listeners.holders[p]; held {
		return p.heldBy(who)
	}
	return ""
}

// isTaken reports whether any owner has a port on exactly this address.
func (ps *ports) isTaken(address netip.Addr) bool {
	for p := range ps.byPort {
		if p.address == address {
			return true
		}
	}
	return false
}

func (ps *ports) release(o *owner) {
	numbers := sets.New[number]()
	for _, p := range o.wants {
		removeHolder(ps.byPort, p, o)
		numbers.Insert(p.number)
	}
	for n := range numbers {
		removeHolder(ps.byNumber, n, o)
	}
}

// addHolder relies on an owner's ports being added together: a repeated holder can only be the last.
func addHolder[K comparable](index map[K][]*owner, key K, o *owner) {
	if holders := index[key]; len(holders) == 0 || holders[len(holders)-1] != o {
		index[key] = append(holders, o)
	}
}

func removeHolder[K comparable](index map[K][]*owner, key K, o *owner) {
	index[key] = slices.DeleteFunc(index[key], func(holder *owner) bool { return holder == o })
	if len(index[key]) == 0 {
		delete(index, key)
	}
}

// assign gives an owner every port that it wants and can have, and reports whether that is a change.
func (ps *ports) assign(o *owner) bool {
	ps.release(o)
	denied := map[port]string{}
	for _, p := range o.wants {
		if why := ps.conflict(p, o, nil); why != "" {
			denied[p] = why
		} else {
			addHolder(ps.byPort, p, o)
			addHolder(ps.byNumber, p.number, o)
		}
	}
	same := maps.Equal(o.denied, denied) && maps.EqualFunc(o.excepted, o.listeners.loopback, slices.Equal)
	o.denied, o.excepted = denied, o.listeners.loopback
	return !same
}

func (o *owner) denials() string { return joinReasons(slices.Collect(maps.Values(o.denied))...) }

func (r *Router) assign(o *owner) (changed bool) {
	wasDenied := o.denied
	r.catchFor(o.object, func() { changed = r.ports.assign(o) })
	if maps.Equal(wasDenied, o.denied) {
		return changed
	}
	var reasons []string
	for p, why := range o.denied {
		if why == p.heldBy(unnamed) { // the event waits for the name
			trySend(r.portsChanged)
		} else {
			reasons = append(reasons, why)
		}
	}
	if len(reasons) > 0 {
		r.node.Warn(o.object, PortUnavailable, joinReasons(reasons...))
	}
	return true
}

func (r *Router) assignService(s *service) {
	if r.assign(&s.owner) {
		r.enqueueService(s)
	}
}

// assignPending offers released ports to the Services that wait for one.
func (r *Router) assignPending() {
	for _, key := range slices.SortedFunc(maps.Keys(r.services), specs.Key.Compare) {
		if s := r.services[key]; len(s.denied) > 0 {
			r.assignService(s)
			trySend(r.portsChanged) // the process of a pod on the host's network has gone with it
		}
	}
}

func (r *Router) assignAll() {
	for _, m := range r.members {
		if len(m.wants) > 0 && m.address.IsValid() && r.assign(&m.owner) {
			r.enqueuePorts(m)
		}
	}
	for _, s := range r.services {
		if len(s.wants) > 0 {
			r.assignService(s)
		}
	}
}

// Obstacles says which ports a Service would not get. others are the Services that are stored before it, which the
// router may not know yet. It may search the host's processes, so do not call it inside a transaction.
func (r *Router) Obstacles(next *corev1.Service, others []specs.Record) (reasons []string) {
	r.catchFor(next, func() { reasons = r.conflicts(next, others) })
	return reasons
}

func (r *Router) conflicts(next *corev1.Service, others []specs.Record) (reasons []string) {
	o := &owner{object: next, wants: publishedPorts(next)}
	o.listeners = findListeners(r.census(r.Kernel.Census), next, o.wants)
	r.mu.Lock()
	defer r.mu.Unlock()
	unknown := newPorts()
	for _, record := range others {
		if other := record.Object.(*corev1.Service); r.services[specs.KeyOf(other)] == nil {
			unknown.assign(&owner{object: other, wants: publishedPorts(other)})
		}
	}
	for _, p := range o.wants {
		if why := cmp.Or(r.ports.conflict(p, o, nil), unknown.conflict(p, o, nil)); why != "" {
			reasons = append(reasons, "it stays pending: "+why)
		}
	}
	return reasons
}
