package traffic

import (
	"net/netip"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
)

// A TCP connection stays with its pod by itself. A UDP flow has to be moved, and the pod's answers to it are lost from
// then on. So the flows of a pod that is to be stopped stay until its drain is over.

// beginDrain is for a pod that has just left a Service.
func (r *Router) beginDrain(s *service, m *member) {
	isUDP := func(p corev1.ServicePort) bool { return p.Protocol == corev1.ProtocolUDP }
	if m.Leaving && r.Drain > 0 && slices.ContainsFunc(s.Spec.Ports, isUDP) {
		m.draining = append(m.draining, s)
		m.drained = time.Time{} // until the kernel has the change
	}
}

// timeDrain is for a pod whose leaving has just reached the kernel.
func (r *Router) timeDrain(m *member) {
	m.drained = time.Now().Add(r.Drain)
	if len(m.draining) == 0 {
		return
	}
	time.AfterFunc(r.Drain, func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.endDrain(m)
	})
}

// endDrain moves a pod's flows if its drain is over. Await calls it too, so that they have moved before it is stopped.
func (r *Router) endDrain(m *member) {
	if m.drained.IsZero() || time.Now().Before(m.drained) {
		return
	}
	for _, s := range m.draining {
		r.enqueueService(s)
		m.batch = r.next
	}
	m.draining = nil
}

// drainingEndpoints returns the targets of a Service's port that keep their flows and get no new ones.
func (s *service) drainingEndpoints(p corev1.ServicePort) (all []netip.AddrPort) {
	if p.Protocol != corev1.ProtocolUDP {
		return nil
	}
	for m := range s.members {
		if slices.Contains(m.draining, s) {
			all = append(all, netip.AddrPortFrom(m.address, targetOf(p, m.Pod)))
		}
	}
	return all
}
