package specs

import (
	"fmt"
	"iter"
	"net/netip"

	corev1 "k8s.io/api/core/v1"
)

// hostPort is an entry of a pod's HostPorts.
type hostPort struct {
	corev1.ContainerPort
	address netip.Addr // zero if the hostIP is no address
	hasIPv4 bool       // this entry or another for the same port has an IPv4 address
}

func parseHostPorts(spec *corev1.PodSpec) (all []hostPort) {
	type number struct {
		port     int32
		protocol corev1.Protocol
	}
	hasIPv4 := map[number]bool{}
	for _, port := range HostPorts(spec) {
		address := netip.IPv4Unspecified()
		if port.HostIP != "" {
			address, _ = netip.ParseAddr(port.HostIP)
			address = address.Unmap()
		}
		if address.Is4() {
			hasIPv4[number{port.HostPort, port.Protocol}] = true
		}
		all = append(all, hostPort{ContainerPort: port, address: address})
	}
	for i, port := range all {
		all[i].hasIPv4 = hasIPv4[number{port.HostPort, port.Protocol}]
	}
	return all
}

func (p hostPort) name() string { return fmt.Sprintf("the hostPort %d/%s", p.HostPort, p.Protocol) }

// standsForIPv4 is true for "::", which means every address as it does for a socket, unless the same
// port also has an IPv4 entry.
func (p hostPort) standsForIPv4() bool { return p.address == netip.IPv6Unspecified() && !p.hasIPv4 }

// PublishedHostPorts yields a pod's host ports with their IPv4 addresses, 0.0.0.0 meaning every one of the host's.
// Pods have no IPv6, so an entry with an IPv6 hostIP is skipped, as in a cluster that has none. A lone "::" is not.
func PublishedHostPorts(spec *corev1.PodSpec) iter.Seq2[corev1.ContainerPort, netip.Addr] {
	return func(yield func(corev1.ContainerPort, netip.Addr) bool) {
		for _, port := range parseHostPorts(spec) {
			if port.standsForIPv4() {
				port.address = netip.IPv4Unspecified()
			}
			if port.address.Is4() && !yield(port.ContainerPort, port.address) {
				return
			}
		}
	}
}

// UnpublishedHostPorts says which of a pod's host ports will not answer at all, and why.
func UnpublishedHostPorts(spec *corev1.PodSpec) (reasons []string) {
	for _, port := range forwardedHostPorts(spec) {
		if !port.hasIPv4 && !port.standsForIPv4() {
			reasons = append(reasons, fmt.Sprintf(
				"%s is not published: its hostIP %q is not an IPv4 address, and pods have no other kind",
				port.name(), port.HostIP))
		}
	}
	return reasons
}

// forwardedHostPorts is empty for a pod on the host's network, which binds its ports itself, over IPv6 too.
func forwardedHostPorts(spec *corev1.PodSpec) []hostPort {
	if spec.HostNetwork {
		return nil
	}
	return parseHostPorts(spec)
}

func hostIPWarnings(spec *corev1.PodSpec) []string {
	warnings := UnpublishedHostPorts(spec)
	for _, port := range forwardedHostPorts(spec) {
		switch {
		case port.standsForIPv4():
			warnings = append(warnings, port.name()+` on "::" will answer at every IPv4 address, and not over IPv6`)
		case port.address.Is6() && port.hasIPv4:
			warning := fmt.Sprintf("%s will answer over IPv4 only, not at %q", port.name(), port.HostIP)
			warnings = append(warnings, warning)
		}
	}
	return warnings
}

// HostPorts lists the ports that a pod publishes on the host.
func HostPorts(spec *corev1.PodSpec) (ports []corev1.ContainerPort) {
	for c := range AllContainers(spec) {
		for _, port := range c.Ports {
			if port.HostPort != 0 {
				ports = append(ports, port)
			}
		}
	}
	return ports
}
