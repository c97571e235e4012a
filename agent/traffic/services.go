package traffic

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/sets"

	"berth/agent/network"
	"berth/agent/pod"
	"berth/specs"
)

// service is a Service with the pods that it selects, ready or not.
type service struct {
	owner
	*corev1.Service
	members sets.Set[*member]
	// listed is the endpoints that it has other than by a selector, as of its last batch.
	listed []corev1.EndpointSubset
	gone   bool
}

type label struct{ namespace, key, value string }

// SetService adds or updates a Service.
func (r *Router) SetService(next *corev1.Service) {
	r.catchFor(next, func() {
		if !r.refresh(next) {
			wants := publishedPorts(next)
			r.setService(next, wants, findListeners(r.census(r.cachedHolders), next, wants))
		}
	})
}

// refresh stores a Service and returns true, if nothing that concerns the router has changed.
func (r *Router) refresh(next *corev1.Service) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	s, known := r.services[specs.KeyOf(next)]
	same := known && s.UID == next.UID &&
		equality.Semantic.DeepEqual(s.Spec, next.Spec) && maps.Equal(s.Annotations, next.Annotations)
	if same {
		s.Service = next
	}
	return same
}

func (r *Router) setService(next *corev1.Service, wants []port, listeners hostListeners) {
	r.mu.Lock()
	defer r.mu.Unlock()
	s, known := r.services[specs.KeyOf(next)]
	if !known {
		s = &service{members: sets.New[*member]()}
		r.services[specs.KeyOf(next)] = s
	} else {
		r.unindex(s)
	}
	hadPorts := len(s.wants) > 0
	s.Service, s.object = next, next
	s.wants, s.listeners = wants, listeners
	if l, ok := s.label(); ok {
		if r.byLabel[l] == nil {
			r.byLabel[l] = sets.New[*service]()
		}
		r.byLabel[l].Insert(s)
	}
	for _, m := range r.members {
		if selected := m.address.IsValid() && s.selects(m.Pod); selected || m.services.Has(s) {
			r.setMembership(s, m, selected, m.services.Has(s))
		}
	}
	r.enqueueService(s)
	r.namesWritten = r.next.namesWritten
	r.invalidateNames()
	r.assignService(s)
	if hadPorts {
		r.assignPending()
	}
	if address, ok := s.clusterIP(); ok {
		r.ports.clusterIPs[address] = s
		if r.ports.isTaken(address) {
			r.assignAll()
		}
	}
}

// RemoveService succeeds on a Service that is gone.
func (r *Router) RemoveService(key specs.Key) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if s, known := r.services[key]; known {
		delete(r.services, key)
		r.catchFor(s.object, func() { r.removeService(s) })
	}
}

func (r *Router) removeService(s *service) {
	r.unindex(s)
	for m := range s.members {
		r.setMembership(s, m, false, s.serves(m.Endpoint))
	}
	s.gone = true
	r.enqueueService(s)
	r.invalidateNames()
	r.assignPending()
}

// HostIPChanged makes the LoadBalancers show the host's new address.
func (r *Router) HostIPChanged() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, s := range r.services {
		if s.Spec.Type == corev1.ServiceTypeLoadBalancer {
			r.enqueueService(s)
		}
	}
}

// Services returns the keys of the Services that the router knows.
func (r *Router) Services() []specs.Key {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Collect(maps.Keys(r.services))
}

func (r *Router) unindex(s *service) {
	r.ports.release(&s.owner)
	if address, _ := s.clusterIP(); r.ports.clusterIPs[address] == s {
		delete(r.ports.clusterIPs, address)
	}
	l, _ := s.label()
	r.byLabel[l].Delete(s)
	if r.byLabel[l].Len() == 0 {
		delete(r.byLabel, l)
	}
}

func (r *Router) enqueueService(s *service) {
	r.next.services.Insert(s)
	trySend(r.rulesChanged)
	if r.serviceChanged != nil {
		r.serviceChanged(specs.KeyOf(s.Service))
	}
}

func (r *Router) selecting(p *corev1.Pod) sets.Set[*service] {
	found := sets.New[*service]()
	for key, value := range p.Labels {
		for s := range r.byLabel[label{p.Namespace, key, value}] {
			if s.selects(p) {
				found.Insert(s)
			}
		}
	}
	return found
}

func (s *service) label() (label, bool) {
	if len(s.Spec.Selector) == 0 || s.Spec.Type == corev1.ServiceTypeExternalName {
		return label{}, false
	}
	key := slices.Min(slices.Collect(maps.Keys(s.Spec.Selector)))
	return label{s.Namespace, key, s.Spec.Selector[key]}, true
}

func (s *service) selects(p *corev1.Pod) bool {
	return p.Namespace == s.Namespace && len(s.Spec.Selector) > 0 && s.Spec.Type != corev1.ServiceTypeExternalName &&
		labels.ValidatedSetSelector(s.Spec.Selector).Matches(labels.Set(p.Labels))
}

func (s *service) serves(e pod.Endpoint) bool {
	return e.IP != "" && !e.Leaving && (e.Ready || s.Spec.PublishNotReadyAddresses)
}

func (s *service) clusterIP() (netip.Addr, bool) {
	address, err := netip.ParseAddr(s.Spec.ClusterIP)
	return address, err == nil
}

func (s *service) headless() bool { return specs.IsHeadless(s.Service) }

func (s *service) sortedMembers() []*member {
	return slices.SortedFunc(maps.Keys(s.members), func(a, b *member) int {
		return cmp.Or(a.address.Compare(b.address), cmp.Compare(a.Pod.Name, b.Pod.Name))
	})
}

// published returns the places outside the Service range where one port of a Service answers.
func published(spec *corev1.ServiceSpec, p corev1.ServicePort) (all []port) {
	if spec.Type == corev1.ServiceTypeLoadBalancer {
		all = append(all, portAt(netip.Addr{}, p.Protocol, p.Port))
	} else if spec.ClusterIP != corev1.ClusterIPNone && spec.Type != corev1.ServiceTypeExternalName {
		for _, text := range spec.ExternalIPs {
			address, _ := netip.ParseAddr(text)
			if at := portAt(address.Unmap(), p.Protocol, p.Port); at.address.Is4() && !slices.Contains(all, at) {
				all = append(all, at)
			}
		}
	}
	if at := portAt(netip.Addr{}, p.Protocol, p.NodePort); p.NodePort != 0 && !slices.Contains(all, at) {
		all = append(all, at)
	}
	return all
}

func publishedPorts(s *corev1.Service) (all []port) {
	if specs.CheckServiceSize(s) != nil {
		return nil
	}
	for _, p := range s.Spec.Ports {
		all = append(all, published(&s.Spec, p)...)
	}
	return all
}

// targetOf returns the port of a pod that a Service's port leads to, or 0 if the pod has none of that name.
func targetOf(p corev1.ServicePort, in *corev1.Pod) uint16 {
	if p.TargetPort.Type == intstr.Int {
		return portNumber(p.TargetPort.IntVal)
	}
	for _, c := range slices.Concat(in.Spec.Containers, in.Spec.InitContainers) {
		for _, declared := range c.Ports {
			if declared.Name == p.TargetPort.StrVal && declared.Protocol == p.Protocol {
				return portNumber(declared.ContainerPort)
			}
		}
	}
	return 0
}

func (s *service) forwards() (all []network.Forward, _ error) {
	clusterIP, ok := s.clusterIP()
	if !ok || s.gone || specs.IsNodeDNS(s.Service) { // the DNS server has that address itself
		return nil, nil
	}
	if err := specs.CheckServiceSize(s.Service); err != nil { // it was stored before there was a limit
		return nil, err
	}
	sources := s.sources()
	used := sets.New[port]()
	for _, p := range s.Spec.Ports {
		f := network.Forward{Protocol: protocolOf(p.Protocol), Endpoints: s.endpoints(p), Affinity: s.affinity()}
		f.Draining = s.drainingEndpoints(p)
		f.Fronts = []network.Frontend{{Address: clusterIP, Port: portNumber(p.Port)}}
		for _, at := range published(&s.Spec, p) {
			if frontend := s.frontend(at); s.denied[at] == "" && !used.Has(at) {
				frontend.Sources = sources
				f.Fronts = append(f.Fronts, frontend)
				used.Insert(at)
			}
		}
		all = append(all, f)
	}
	return all, nil
}

func (s *service) affinity() time.Duration {
	if s.Spec.SessionAffinity != corev1.ServiceAffinityClientIP {
		return 0
	}
	return time.Duration(*s.Spec.SessionAffinityConfig.ClientIP.TimeoutSeconds) * time.Second
}

// sources limits a LoadBalancer's node ports too: on one host, they are as exposed as its port.
func (s *service) sources() (ranges []netip.Prefix) {
	ranges = specs.SourceRanges(s.Service)
	if s.Spec.Type != corev1.ServiceTypeLoadBalancer || len(ranges) == 0 {
		return nil
	}
	ranges = slices.DeleteFunc(ranges, func(prefix netip.Prefix) bool { return !prefix.Addr().Is4() })
	if len(ranges) == 0 { // they are all IPv6, so nobody is let in
		return []netip.Prefix{netip.PrefixFrom(netip.IPv4Unspecified(), 32)}
	}
	return ranges
}

// keyOf names a forward by its owner's UID, so that a Service which is deleted and made again in one
// batch keeps the two apart.
func keyOf(owner specs.Object, f network.Forward) string {
	first := f.Fronts[0]
	return fmt.Sprintf("%s/%s/%s/%s:%d", owner.GetName(), owner.GetUID(), f.Protocol, first.Address, first.Port)
}
