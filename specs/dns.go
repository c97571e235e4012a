package specs

import (
	"encoding/binary"
	"fmt"
	"net/netip"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// ClusterDomain ends the names of Services and pods.
const ClusterDomain = "cluster.local"

// The limits of a resolv.conf, as in Kubernetes. The last counts characters, spaces included.
const (
	MaxNameservers       = 3
	MaxDNSSearches       = 32
	MaxDNSSearchesLength = 2048
)

const (
	nodeDNSName    = "kube-dns"
	managedByLabel = "app.kubernetes.io/managed-by"
)

// DNSAddresses returns the addresses of the node's DNS server: the first and the last of the range for Services,
// which no other Service is ever given. The first answers for all names, and the last only forwards.
func DNSAddresses(serviceRange netip.Prefix) (cluster, forwarder netip.Addr) {
	cluster = serviceRange.Masked().Addr()
	last := cluster.As4()
	binary.BigEndian.PutUint32(last[:], binary.BigEndian.Uint32(last[:])|^uint32(0)>>serviceRange.Bits())
	return cluster, netip.AddrFrom4(last)
}

// NodeDNSKey names the Service of the node's DNS server.
func NodeDNSKey() Key { return Services.Key(metav1.NamespaceSystem, nodeDNSName) }

// IsNodeDNS reports whether an object is that Service. One of its name that a user applied to a release without
// a DNS server is not.
func IsNodeDNS(obj Object) bool {
	_, isService := obj.(*corev1.Service)
	return isService && obj.GetNamespace() == metav1.NamespaceSystem && obj.GetName() == nodeDNSName &&
		obj.GetLabels()[managedByLabel] == "berth"
}

// MakeNodeDNS gives a Service the name, labels and spec of the node's DNS server. It keeps other metadata.
func MakeNodeDNS(s *corev1.Service, serviceRange netip.Prefix) {
	address, _ := DNSAddresses(serviceRange)
	s.Namespace, s.Name = metav1.NamespaceSystem, nodeDNSName
	metav1.SetMetaDataLabel(&s.ObjectMeta, managedByLabel, "berth")
	metav1.SetMetaDataLabel(&s.ObjectMeta, "k8s-app", nodeDNSName)
	s.Spec = corev1.ServiceSpec{
		ClusterIP: address.String(),
		Ports:     []corev1.ServicePort{{Name: "dns", Protocol: corev1.ProtocolUDP, Port: 53}, {Name: "dns-tcp", Port: 53}},
	}
	defaultService(s)
}

// NodeDNSSubsets returns the endpoints of the node's DNS server, which listens at its Service's own address.
func NodeDNSSubsets(s *corev1.Service) []corev1.EndpointSubset {
	subset := corev1.EndpointSubset{Addresses: []corev1.EndpointAddress{{IP: s.Spec.ClusterIP}}}
	for _, p := range s.Spec.Ports {
		subset.Ports = append(subset.Ports, corev1.EndpointPort{Name: p.Name, Protocol: p.Protocol, Port: p.Port})
	}
	return []corev1.EndpointSubset{subset}
}

// UsesClusterDNS reports whether a pod's dnsPolicy gives it the names of Services.
func UsesClusterDNS(spec *corev1.PodSpec) bool {
	return spec.DNSPolicy == corev1.DNSClusterFirstWithHostNet ||
		spec.DNSPolicy == corev1.DNSClusterFirst && !spec.HostNetwork
}

// ClusterSearches returns the search domains by which a pod finds Services.
func ClusterSearches(namespace string) []string {
	return []string{namespace + ".svc." + ClusterDomain, "svc." + ClusterDomain, ClusterDomain}
}

// dnsWarnings says what of a pod's dnsConfig will not fit into its resolv.conf, whatever the host's has.
func dnsWarnings(namespace string, spec *corev1.PodSpec) (warnings []string) {
	if spec.DNSConfig == nil {
		return nil
	}
	searches := spec.DNSConfig.Searches
	if UsesClusterDNS(spec) {
		searches = append(ClusterSearches(namespace), searches...)
		if len(spec.DNSConfig.Nameservers) == MaxNameservers {
			warnings = append(warnings, "the last of its dnsConfig.nameservers is left out: the node's own comes first")
		}
	}
	if len(searches) > MaxDNSSearches || len(strings.Join(searches, " ")) > MaxDNSSearchesLength {
		const format = "the last of its dnsConfig.searches are left out: the whole list may have %d domains and %d characters"
		warnings = append(warnings, fmt.Sprintf(format, MaxDNSSearches, MaxDNSSearchesLength))
	}
	return warnings
}
