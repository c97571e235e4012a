package traffic

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"berth/agent/network"
	"berth/agent/pod"
	"berth/specs"
)

// member is a pod that has an address, or has reserved its host ports.
type member struct {
	owner
	pod.Endpoint
	address  netip.Addr
	services sets.Set[*service]
	batch    *batch // the last that has a change of its own
	drained  time.Time
	draining []*service // those whose UDP flows it keeps until then
	failing  bool       // it was ready, still runs, and is not ready now

	namesWritten <-chan struct{} // the router's, when the pod got its address

	hostsMu      sync.Mutex // held while its hosts file is written
	hostsVersion uint64     // the version of the names in that file
}

// hostPorts returns the host ports that a pod can have, and the container port for each.
func hostPorts(p *corev1.Pod) (all []port, targets []uint16) {
	for declared, address := range specs.PublishedHostPorts(&p.Spec) {
		all = append(all, portAt(address, declared.Protocol, declared.HostPort))
		targets = append(targets, portNumber(declared.ContainerPort))
	}
	return all, targets
}

func (r *Router) member(p *corev1.Pod) *member {
	m, ok := r.members[p.UID]
	if !ok {
		m = &member{owner: owner{object: p}, services: sets.New[*service]()}
		m.Pod = p
		m.wants, _ = hostPorts(p)
		r.members[p.UID] = m
	}
	return m
}

// Reserve implements pod.Traffic. A pod gets all of its ports or none.
//
// A Service that selects the pod yields its ports: it would otherwise keep its own endpoint from starting.
func (r *Router) Reserve(p *corev1.Pod) error { return catch(func() error { return r.reserve(p) }) }

func (r *Router) reserve(p *corev1.Pod) error {
	wants, _ := hostPorts(p)
	listeners := findListeners(r.census(r.Kernel.Census), p, wants) // a search delays only this pod
	r.mu.Lock()
	defer r.mu.Unlock()
	m := r.member(p)
	m.listeners = listeners
	if len(m.wants) == 0 {
		return nil
	}
	yielding := slices.Collect(maps.Keys(r.selecting(p)))
	yields := func(o *owner) bool {
		return slices.ContainsFunc(yielding, func(s *service) bool { return &s.owner == o })
	}
	for _, wanted := range m.wants {
		if why := r.ports.conflict(wanted, &m.owner, yields); why != "" {
			return errors.New(why)
		}
	}
	for _, s := range yielding {
		r.ports.release(&s.owner)
	}
	r.ports.assign(&m.owner)
	for _, s := range yielding {
		r.assignService(s)
	}
	return nil
}

// Offer implements pod.Traffic.
func (r *Router) Offer(e pod.Endpoint) { r.catchFor(e.Pod, func() { r.offer(e) }) }

func (r *Router) offer(e pod.Endpoint) {
	var listeners hostListeners
	needsHosts := false
	if r.isNewAddress(e) {
		wants, _ := hostPorts(e.Pod)
		listeners = findListeners(r.census(r.cachedHolders), e.Pod, wants)
		needsHosts = r.needsHosts(e.Pod)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	m := r.member(e.Pod)
	was := m.Endpoint
	m.Endpoint = e
	m.failing = (was.Ready || m.failing) && !e.Ready && !e.Leaving && !e.Restarting
	sameState := was.IP == e.IP && was.Ready == e.Ready && was.Leaving == e.Leaving && was.Restarting == e.Restarting
	if sameState && maps.Equal(was.Pod.Labels, e.Pod.Labels) {
		return
	}
	m.address, _ = netip.ParseAddr(e.IP)
	if was.IP != e.IP {
		m.listeners = listeners
		r.publishPorts(m)
		m.namesWritten = r.namesWritten
		if needsHosts {
			r.withHosts.Insert(m)
		}
	}
	r.match(m, was)
}

func (r *Router) isNewAddress(e pod.Endpoint) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	m, known := r.members[e.Pod.UID]
	return !known || m.IP != e.IP
}

// publishPorts forwards a pod's host ports to its new address, and warns about those that have no IPv4 address.
func (r *Router) publishPorts(m *member) {
	if reasons := specs.UnpublishedHostPorts(&m.Pod.Spec); len(reasons) > 0 {
		r.node.Warn(m.Pod, PortUnavailable, joinReasons(reasons...))
	}
	if len(m.wants) > 0 {
		r.assign(&m.owner)
		r.enqueuePorts(m)
	}
}

// match updates a pod's membership of the Services. was is its previous endpoint.
func (r *Router) match(m *member, was pod.Endpoint) {
	if m.IP == "" && was.IP == "" { // it has only reserved its ports
		return
	}
	selecting := r.selecting(m.Pod)
	for s := range selecting.Union(m.services) {
		// A pod that an earlier agent ran may be in the table, whatever it says now.
		wasServing := m.services.Has(s) && s.serves(was) || was.IP == "" && m.Pod.Status.PodIP == m.IP
		r.setMembership(s, m, selecting.Has(s), wasServing)
	}
}

func (r *Router) enqueuePorts(m *member) {
	m.batch = r.next
	r.next.members.Insert(m)
	trySend(r.rulesChanged)
}

// setMembership records whether a Service selects a pod, and queues the change.
func (r *Router) setMembership(s *service, m *member, selected, wasServing bool) {
	if selected {
		s.members.Insert(m)
		m.services.Insert(s)
	} else {
		s.members.Delete(m)
		m.services.Delete(s)
	}
	serving := selected && s.serves(m.Endpoint)
	if wasServing && !serving {
		r.next.removed.Insert(m)
		r.beginDrain(s, m)
	}
	r.enqueueService(s)
	if serving || wasServing {
		m.batch = r.next
	}
	if s.headless() && (serving || wasServing || s.Spec.PublishNotReadyAddresses) {
		r.invalidateHosts()
	}
}

// Await implements pod.Traffic.
func (r *Router) Await(ctx context.Context, uid types.UID) (drained time.Time, err error) {
	r.mu.Lock()
	m, ok := r.members[uid]
	if !ok {
		r.mu.Unlock()
		return time.Time{}, nil
	}
	r.endDrain(m)
	b := m.batch
	r.mu.Unlock()

	r.publishNames(m)
	r.awaitNames(ctx, m)
	if b != nil {
		select {
		case <-b.done:
			err = b.err
		case <-ctx.Done():
			return time.Time{}, ctx.Err()
		}
	}
	if err != nil {
		err = fmt.Errorf("the rules of its Services cannot be changed: %w", err)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if err == nil && m.batch == b {
		m.batch = nil // so that the batch can be garbage collected
	}
	return m.drained, err
}

// Remove implements pod.Traffic.
func (r *Router) Remove(uid types.UID) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if m, ok := r.members[uid]; ok {
		r.catchFor(m.object, func() { r.remove(m) })
	}
}

func (r *Router) remove(m *member) {
	delete(r.members, m.Pod.UID)
	r.withHosts.Delete(m)
	for s := range m.services {
		r.setMembership(s, m, false, s.serves(m.Endpoint))
	}
	if len(m.wants) > 0 {
		r.ports.release(&m.owner)
		m.wants = nil
		r.enqueuePorts(m)
		r.assignPending()
	}
}

// forwards returns the forwards of a pod's host ports, ready or not. A hostNetwork pod needs none: it listens itself.
func (m *member) forwards() (all []network.Forward, _ error) {
	if len(m.wants) == 0 || !m.address.IsValid() || m.Pod.Spec.HostNetwork {
		return nil, nil
	}
	wanted, targets := hostPorts(m.Pod)
	for i, p := range wanted {
		if m.denied[p] == "" {
			all = append(all, network.Forward{
				Protocol:  p.protocol,
				Fronts:    []network.Frontend{m.frontend(p)},
				Endpoints: []netip.AddrPort{netip.AddrPortFrom(m.address, targets[i])},
			})
		}
	}
	return all, nil
}
