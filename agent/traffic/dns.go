package traffic

import (
	"context"
	"net/netip"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"berth/agent/internal/dns/zone"
	"berth/specs"
)

// failedDNSUpdate is the reason of the event that says why DNS does not have a Service's last change.
const failedDNSUpdate = "FailedDNSUpdate"

// zoneEntry is a Service as a batch gives it to DNS.
type zoneEntry struct {
	object specs.Object
	names  *zone.Service // nil removes it
}

// addNames puts a Service's names into a batch, which may also have the Service that it has replaced.
func (b *batch) addNames(s *service) {
	name := types.NamespacedName{Namespace: s.Namespace, Name: s.Name}
	if s.gone {
		b.names[name] = zoneEntry{s.object, b.names[name].names}
		return
	}
	b.fail(&s.owner, catch(func() error {
		b.names[name] = zoneEntry{s.object, s.names()}
		return nil
	}))
}

// writeNames gives DNS the Services of a batch. The next resync retries a failure.
func (r *Router) writeNames(b *batch, full bool) {
	if r.Zone == "" {
		return
	}
	folder := zone.Folder(r.Zone)
	if full {
		for _, name := range folder.List() {
			if _, known := b.names[name]; !known {
				b.names[name] = zoneEntry{}
			}
		}
	}
	for name, entry := range b.names {
		var err error
		if entry.names == nil {
			err = folder.Remove(name)
		} else {
			err = folder.Set(name, *entry.names)
		}
		if err != nil {
			r.node.Warn(entry.object, failedDNSUpdate, err.Error())
		}
	}
}

// awaitNames returns when DNS has the Services that the router had when a pod got its address, so that the pod finds
// those that were applied with it.
func (r *Router) awaitNames(ctx context.Context, m *member) {
	r.mu.Lock()
	written := m.namesWritten
	r.mu.Unlock()
	if written != nil {
		select {
		case <-written:
		case <-ctx.Done():
		}
	}
}

func (s *service) names() *zone.Service {
	if s.Spec.Type == corev1.ServiceTypeExternalName {
		return &zone.Service{ExternalName: s.Spec.ExternalName}
	}
	var names zone.Service
	names.ClusterIP, _ = s.clusterIP()
	for _, p := range s.Spec.Ports {
		names.Ports = append(names.Ports, zonePort(p.Name, p.Protocol, p.Port))
	}
	for _, m := range s.sortedMembers() {
		if s.resolves(m.Endpoint) {
			endpoint := zone.Endpoint{IP: m.address, Hostname: s.hostnameOf(m.Pod), Ports: zonePorts(s.portsOf(m.Pod))}
			names.Endpoints = append(names.Endpoints, endpoint)
		}
	}
	for _, subset := range s.listed {
		ports := zonePorts(subset.Ports)
		for _, address := range subset.Addresses {
			if ip, err := netip.ParseAddr(address.IP); err == nil {
				names.Endpoints = append(names.Endpoints, zone.Endpoint{IP: ip, Hostname: address.Hostname, Ports: ports})
			}
		}
	}
	return &names
}

// hostnameOf returns a pod's name within a Service, which it has only if the Service is its subdomain.
func (s *service) hostnameOf(p *corev1.Pod) string {
	if p.Spec.Subdomain != s.Name {
		return ""
	}
	return p.Spec.Hostname
}

func zonePort(name string, protocol corev1.Protocol, number int32) zone.Port {
	return zone.Port{Name: name, Protocol: string(protocol), Number: portNumber(number)}
}

func zonePorts(ports []corev1.EndpointPort) (all []zone.Port) {
	for _, p := range ports {
		all = append(all, zonePort(p.Name, p.Protocol, p.Port))
	}
	return all
}
