package traffic

import (
	"maps"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"berth/specs"
)

// listings holds the Endpoints and EndpointSlices that users have applied, whether or not their Services exist.
type listings struct {
	serviceOf map[specs.Key]specs.Key
	byService map[specs.Key]map[specs.Key][]corev1.EndpointSubset
}

func newListings() listings {
	return listings{map[specs.Key]specs.Key{}, map[specs.Key]map[specs.Key][]corev1.EndpointSubset{}}
}

// SetEndpoints adds or updates a user's Endpoints or EndpointSlice. Only a Service without a selector follows them.
func (r *Router) SetEndpoints(obj specs.Object) {
	r.catchFor(obj, func() {
		key, service, subsets := specs.KeyOf(obj), specs.ServiceOfEndpoints(obj), specs.SubsetsOf(obj)
		r.mu.Lock()
		defer r.mu.Unlock()
		r.removeListing(key)
		if r.listings.byService[service] == nil {
			r.listings.byService[service] = map[specs.Key][]corev1.EndpointSubset{}
		}
		r.listings.serviceOf[key] = service
		r.listings.byService[service][key] = subsets
		r.enqueueKey(service)
	})
}

// RemoveEndpoints undoes SetEndpoints. It succeeds on an object that the router does not know.
func (r *Router) RemoveEndpoints(key specs.Key) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.removeListing(key)
}

// ReportAgain makes the router report a Service, if it knows it.
func (r *Router) ReportAgain(service specs.Key) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.enqueueKey(service)
}

func (r *Router) removeListing(key specs.Key) {
	service, known := r.listings.serviceOf[key]
	if !known {
		return
	}
	delete(r.listings.serviceOf, key)
	delete(r.listings.byService[service], key)
	if len(r.listings.byService[service]) == 0 {
		delete(r.listings.byService, service)
	}
	r.enqueueKey(service)
}

func (r *Router) enqueueKey(service specs.Key) {
	if s, known := r.services[service]; known {
		r.enqueueService(s)
	}
}

// listedFor returns the endpoints that a Service has other than by a selector.
func (r *Router) listedFor(s *corev1.Service) (all []corev1.EndpointSubset) {
	if specs.IsNodeDNS(s) {
		return specs.NodeDNSSubsets(s)
	}
	if !specs.FollowsEndpoints(s) {
		return nil
	}
	listed := r.listings.byService[specs.KeyOf(s)]
	for _, key := range slices.SortedFunc(maps.Keys(listed), specs.Key.Compare) {
		all = append(all, listed[key]...)
	}
	return all
}

// listedEndpoints returns where the ready ones among a Service's listed endpoints serve one of its ports.
// As in Kubernetes, the ports are matched by name, and targetPort does not count.
func listedEndpoints(subsets []corev1.EndpointSubset, p corev1.ServicePort) (all []netip.AddrPort) {
	for _, subset := range subsets {
		i := slices.IndexFunc(subset.Ports, func(listed corev1.EndpointPort) bool {
			return listed.Name == p.Name && listed.Protocol == p.Protocol
		})
		for _, address := range subset.Addresses {
			if ip, _ := netip.ParseAddr(address.IP); i >= 0 && ip.Is4() {
				all = append(all, netip.AddrPortFrom(ip, portNumber(subset.Ports[i].Port)))
			}
		}
	}
	return all
}

// endpoints returns where a port of a Service leads now, in order.
func (s *service) endpoints(p corev1.ServicePort) []netip.AddrPort {
	all := listedEndpoints(s.listed, p)
	for m := range s.members {
		if target := targetOf(p, m.Pod); target != 0 && s.serves(m.Endpoint) {
			all = append(all, netip.AddrPortFrom(m.address, target))
		}
	}
	slices.SortFunc(all, netip.AddrPort.Compare)
	return slices.Compact(all) // pods on the host's network share its address
}
