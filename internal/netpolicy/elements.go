package netpolicy

import (
	"net/netip"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"berth/specs"
)

// ElementsOf returns what the sets hold for a pod that has an address on the bridge.
func (r *Ruleset) ElementsOf(pod *corev1.Pod, address netip.Addr) sets.Set[Element] {
	elements := sets.New(Element{Set: KnownPods, Address: address}, Element{Set: Self, Address: address})
	namespace := r.namespaces.labelsOf(pod.Namespace)
	for _, s := range r.selectors.candidates(pod) {
		if s.matches(pod, namespace) {
			elements.Insert(Element{Set: s.set, Address: address})
		}
	}
	for _, port := range servedPorts(pod) {
		if set, used := r.namedPorts[namedPort{port.Name, port.Protocol}]; used {
			elements.Insert(Element{Set: set, Address: address, Port: uint16(port.ContainerPort)})
		}
	}
	return elements
}

// servedPorts returns the ports of a pod's containers and sidecars.
func servedPorts(pod *corev1.Pod) (ports []corev1.ContainerPort) {
	for i := range pod.Spec.InitContainers {
		if container := &pod.Spec.InitContainers[i]; specs.IsSidecar(container) {
			ports = append(ports, container.Ports...)
		}
	}
	for i := range pod.Spec.Containers {
		ports = append(ports, pod.Spec.Containers[i].Ports...)
	}
	return ports
}
