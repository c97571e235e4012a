package traffic

import (
	"errors"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"berth/specs"
)

// Backend is a TCP port of a Service, as the ingress sees it.
type Backend struct {
	// Targets take its traffic now.
	Targets []Target
	// Pods are all that the Service selects, ready or not.
	Pods []*corev1.Pod
	// Leaving says that one of them is being stopped.
	Leaving bool
	// Failing says that each of them was ready, still runs, and now fails its readiness probe.
	Failing bool
}

// Target is an address that takes traffic. Pod is nil if it is not a pod's.
type Target struct {
	Pod     *corev1.Pod
	Address netip.AddrPort
}

// OnServiceChange sets a function that is told whenever a Service's backends may have changed. It must not block,
// nor call the router.
func (r *Router) OnServiceChange(changed func(specs.Key)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.serviceChanged = changed
}

// Backend returns the current state of a Service's port.
func (r *Router) Backend(service specs.Key, port int32) (b Backend) {
	r.mu.Lock()
	defer r.mu.Unlock()
	s, known := r.services[service]
	if !known {
		return b
	}
	i := slices.IndexFunc(s.Spec.Ports, func(p corev1.ServicePort) bool {
		return p.Port == port && p.Protocol == corev1.ProtocolTCP
	})
	if i < 0 {
		return b
	}
	for _, address := range listedEndpoints(r.listedFor(s.Service), s.Spec.Ports[i]) {
		b.Targets = append(b.Targets, Target{Address: address})
	}
	b.Failing = s.members.Len() > 0
	for _, m := range s.sortedMembers() {
		b.Pods = append(b.Pods, m.Pod)
		b.Leaving = b.Leaving || m.Leaving
		b.Failing = b.Failing && m.failing
		if target := targetOf(s.Spec.Ports[i], m.Pod); target != 0 && s.serves(m.Endpoint) {
			b.Targets = append(b.Targets, Target{m.Pod, netip.AddrPortFrom(m.address, target)})
		}
	}
	return b
}

// ReserveForIngress keeps Services and pods from a TCP port of the host, or says which of them has it.
// Their rules would take the ingress's clients, although it could bind the port.
func (r *Router) ReserveForIngress(at uint16) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	p := portAt(netip.Addr{}, corev1.ProtocolTCP, int32(at))
	if holders := r.ports.holders(p); len(holders) > 0 && !r.ports.ingress.Has(p) {
		return errors.New(p.heldBy(nameOf(holders[0].object)))
	}
	r.ports.ingress.Insert(p)
	return nil
}

// ReleaseForIngress undoes ReserveForIngress. It succeeds on a port that is not reserved.
func (r *Router) ReleaseForIngress(at uint16) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if p := portAt(netip.Addr{}, corev1.ProtocolTCP, int32(at)); r.ports.ingress.Has(p) {
		r.ports.ingress.Delete(p)
		r.assignPending()
	}
}

// NameListener says which process of the host listens on a TCP port. It may search every process.
func (r *Router) NameListener(at uint16) string {
	p := portAt(netip.Addr{}, corev1.ProtocolTCP, int32(at))
	host := r.census(r.Kernel.Census)
	for _, address := range append(host.loopback(p.protocol, at), p.address) {
		if who, _ := host.holders()(p.protocol, address, at); who != "" {
			return p.heldBy(who)
		}
	}
	return p.heldBy(unnamed)
}
