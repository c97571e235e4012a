package traffic

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"berth/specs"
)

// PortUnavailable is the reason of the event and of the condition that name who has a port.
const PortUnavailable = "PortUnavailable"

// Report is a Service as the kernel has it.
type Report struct {
	Key specs.Key
	UID types.UID
	// Pending says which of its ports somebody else has, or the kernel has refused.
	Pending      string
	LoadBalancer corev1.LoadBalancerStatus
	// Subsets groups its endpoints by the ports that they serve it on.
	Subsets []corev1.EndpointSubset
}

func (s *service) report() Report {
	report := Report{Key: specs.KeyOf(s.Service), UID: s.UID, Pending: s.denials(), Subsets: s.listed}
	for _, m := range s.sortedMembers() {
		ports := s.portsOf(m.Pod)
		if m.Leaving || len(ports) == 0 && len(s.Spec.Ports) > 0 {
			continue
		}
		i := slices.IndexFunc(report.Subsets, func(subset corev1.EndpointSubset) bool {
			return slices.Equal(subset.Ports, ports)
		})
		if i < 0 {
			i = len(report.Subsets)
			report.Subsets = append(report.Subsets, corev1.EndpointSubset{Ports: ports})
		}
		list := &report.Subsets[i].NotReadyAddresses
		if s.serves(m.Endpoint) {
			list = &report.Subsets[i].Addresses
		}
		ref := &corev1.ObjectReference{Kind: "Pod", Namespace: m.Pod.Namespace, Name: m.Pod.Name, UID: m.Pod.UID}
		*list = append(*list, corev1.EndpointAddress{IP: m.IP, Hostname: s.hostnameOf(m.Pod), TargetRef: ref})
	}
	return report
}

// portsOf returns the ports on which a pod serves a Service.
func (s *service) portsOf(in *corev1.Pod) (ports []corev1.EndpointPort) {
	for _, p := range s.Spec.Ports {
		if target := targetOf(p, in); target != 0 {
			ports = append(ports, corev1.EndpointPort{
				Name: p.Name, Port: int32(target), Protocol: p.Protocol, AppProtocol: p.AppProtocol,
			})
		}
	}
	return ports
}
