package specs

import (
	"fmt"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
)

// HostPortAddress returns the IPv4 address at which one of a pod's host ports is published, if there is one.
// It is 0.0.0.0 for every address of the host. all is the pod's HostPorts.
//
// Pods have no IPv6, so an IPv6 hostIP is skipped, as in a cluster that has none. But "::" stands for every
// address, as it does for a socket, unless the pod lists the same port for IPv4 too.
func HostPortAddress(port corev1.ContainerPort, all []corev1.ContainerPort) (netip.Addr, bool) {
	address := hostIPOf(port)
	if address == netip.IPv6Unspecified() && !hasIPv4Entry(port, all) {
		return netip.IPv4Unspecified(), true
	}
	return address, address.Is4()
}

// hostIPOf returns the zero Addr for a hostIP that is no address.
func hostIPOf(port corev1.ContainerPort) netip.Addr {
	if port.HostIP == "" {
		return netip.IPv4Unspecified()
	}
	address, _ := netip.ParseAddr(port.HostIP)
	return address.Unmap()
}

func hasIPv4Entry(port corev1.ContainerPort, all []corev1.ContainerPort) bool {
	return slices.ContainsFunc(all, func(other corev1.ContainerPort) bool {
		return other.HostPort == port.HostPort && other.Protocol == port.Protocol && hostIPOf(other).Is4()
	})
}

// UnpublishedHostPorts says which of a pod's host ports will not answer at all, and why.
func UnpublishedHostPorts(spec *corev1.PodSpec) (whys []string) {
	all := forwardedHostPorts(spec)
	for _, port := range all {
		if _, ok := HostPortAddress(port, all); !ok && !hasIPv4Entry(port, all) {
			whys = append(whys, fmt.Sprintf(
				"the hostPort %d/%s is not published: its hostIP %q is not an IPv4 address, and pods have no other kind",
				port.HostPort, port.Protocol, port.HostIP))
		}
	}
	return whys
}

// forwardedHostPorts is empty for a pod on the host's network, which listens for itself, over IPv6 too.
func forwardedHostPorts(spec *corev1.PodSpec) []corev1.ContainerPort {
	if spec.HostNetwork {
		return nil
	}
	return HostPorts(spec)
}

func hostIPWarnings(spec *corev1.PodSpec) []string {
	warnings, all := UnpublishedHostPorts(spec), forwardedHostPorts(spec)
	for _, port := range all {
		_, published := HostPortAddress(port, all)
		switch name := fmt.Sprintf("the hostPort %d/%s", port.HostPort, port.Protocol); {
		case !hostIPOf(port).Is6():
		case published:
			warnings = append(warnings, name+` with the hostIP "::" will answer at every IPv4 address, and not over IPv6`)
		case hasIPv4Entry(port, all):
			warnings = append(warnings, fmt.Sprintf("%s will answer over IPv4 only, not at %q", name, port.HostIP))
		}
	}
	return warnings
}
