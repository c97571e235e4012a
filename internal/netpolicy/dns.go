package netpolicy

import (
	"maps"
	"net/netip"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
)

// dnsPod is the DNS server as policies that were written for a cluster know it.
var dnsPod = &corev1.Pod{
	ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceSystem, Labels: map[string]string{"k8s-app": "kube-dns"}},
	Spec: corev1.PodSpec{Containers: []corev1.Container{{Ports: []corev1.ContainerPort{
		{Name: "dns", ContainerPort: 53, Protocol: corev1.ProtocolUDP},
		{Name: "dns-tcp", ContainerPort: 53, Protocol: corev1.ProtocolTCP},
	}}}},
}

// ElementsOfDNS returns what the sets hold for an address of the node's DNS server. It is a peer like any pod, but no
// policy isolates it.
func (r *Ruleset) ElementsOfDNS(address netip.Addr) sets.Set[Element] {
	elements := r.ElementsOf(dnsPod, address)
	maps.DeleteFunc(elements, func(e Element, _ sets.Empty) bool {
		return e.Set == IngressIsolated || e.Set == EgressIsolated
	})
	return elements
}
