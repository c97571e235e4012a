package specs

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/utils/ptr"
)

// The node ports that are handed out. A manifest may name any other.
const (
	FirstNodePort = 30000
	LastNodePort  = 32767
)

// IsHeadless reports whether a Service's name stands for its pods' own addresses.
func IsHeadless(s *corev1.Service) bool { return s.Spec.ClusterIP == corev1.ClusterIPNone }

// NeedsClusterIP reports whether a Service is one with an address of its own.
func NeedsClusterIP(s *corev1.Service) bool { return !isAlias(s) && !IsHeadless(s) }

// NeedsNodePorts reports whether each of a Service's ports is to be given a node port.
func NeedsNodePorts(s *corev1.Service) bool {
	return s.Spec.Type == corev1.ServiceTypeNodePort || isBalancer(s) && ptr.Deref(s.Spec.AllocateLoadBalancerNodePorts, true)
}

// IsIPv6Only reports whether a defaulted Service asks for IPv6 and nothing else.
func IsIPv6Only(s *corev1.Service) bool {
	return ptr.Deref(s.Spec.IPFamilyPolicy, "") == corev1.IPFamilyPolicySingleStack &&
		(slices.Contains(s.Spec.IPFamilies, corev1.IPv6Protocol) || isIPv6(s.Spec.ClusterIP))
}

// SourceRanges returns the clients that a LoadBalancer is limited to, by its
// field or else by the older annotation. It is empty if there is no limit, and may hold IPv6 ranges.
func SourceRanges(s *corev1.Service) (ranges []netip.Prefix) {
	for _, text := range sourceRanges(s) {
		if prefix, err := netip.ParsePrefix(strings.TrimSpace(text)); err == nil { // any other has been refused
			ranges = append(ranges, prefix.Masked())
		}
	}
	return ranges
}

func sourceRanges(s *corev1.Service) []string {
	if listed := strings.TrimSpace(s.Annotations[corev1.AnnotationLoadBalancerSourceRangesKey]); listed != "" && len(s.Spec.LoadBalancerSourceRanges) == 0 {
		return strings.Split(listed, ",")
	}
	return s.Spec.LoadBalancerSourceRanges
}

// isIPv6 is false of an IPv4 address in IPv6's notation, such as ::ffff:192.0.2.1.
func isIPv6(text string) bool {
	address, _ := netip.ParseAddr(text)
	return strings.Contains(text, ":") && !address.Is4In6()
}

func isAlias(s *corev1.Service) bool    { return s.Spec.Type == corev1.ServiceTypeExternalName }
func isBalancer(s *corev1.Service) bool { return s.Spec.Type == corev1.ServiceTypeLoadBalancer }

func mayHaveNodePorts(s *corev1.Service) bool {
	return s.Spec.Type == corev1.ServiceTypeNodePort || isBalancer(s)
}

func isPublished(s *corev1.Service) bool {
	return mayHaveNodePorts(s) || !isAlias(s) && len(s.Spec.ExternalIPs) > 0
}

func defaultService(s *corev1.Service) {
	spec := &s.Spec
	spec.Type = cmp.Or(spec.Type, corev1.ServiceTypeClusterIP)
	for i := range spec.Ports {
		port := &spec.Ports[i]
		port.Protocol = cmp.Or(port.Protocol, corev1.ProtocolTCP)
		if port.TargetPort.IntVal == 0 && port.TargetPort.StrVal == "" {
			port.TargetPort = intstr.FromInt32(port.Port)
		}
	}
	switch spec.SessionAffinity = cmp.Or(spec.SessionAffinity, corev1.ServiceAffinityNone); spec.SessionAffinity {
	case corev1.ServiceAffinityNone:
		spec.SessionAffinityConfig = nil
	case corev1.ServiceAffinityClientIP:
		config := cmp.Or(spec.SessionAffinityConfig, &corev1.SessionAffinityConfig{})
		config.ClientIP = cmp.Or(config.ClientIP, &corev1.ClientIPConfig{})
		config.ClientIP.TimeoutSeconds = cmp.Or(config.ClientIP.TimeoutSeconds, new(corev1.DefaultClientIPServiceAffinitySeconds))
		spec.SessionAffinityConfig = config
	}
	if isPublished(s) {
		spec.ExternalTrafficPolicy = cmp.Or(spec.ExternalTrafficPolicy, corev1.ServiceExternalTrafficPolicyCluster)
	}
	if isBalancer(s) {
		spec.AllocateLoadBalancerNodePorts = cmp.Or(spec.AllocateLoadBalancerNodePorts, new(true))
	}
	if !isAlias(s) {
		spec.InternalTrafficPolicy = cmp.Or(spec.InternalTrafficPolicy, new(corev1.ServiceInternalTrafficPolicyCluster))
		defaultFamilies(spec)
	}
}

func defaultFamilies(spec *corev1.ServiceSpec) {
	if len(spec.ClusterIPs) > 0 {
		spec.ClusterIP = cmp.Or(spec.ClusterIP, spec.ClusterIPs[0])
	} else if spec.ClusterIP != "" {
		spec.ClusterIPs = []string{spec.ClusterIP}
	}
	policy := corev1.IPFamilyPolicySingleStack
	if len(spec.IPFamilies) > 1 || len(spec.ClusterIPs) > 1 {
		policy = corev1.IPFamilyPolicyRequireDualStack
	}
	spec.IPFamilyPolicy = cmp.Or(spec.IPFamilyPolicy, &policy)
	if len(spec.IPFamilies) == 0 {
		spec.IPFamilies = []corev1.IPFamily{corev1.IPv4Protocol}
	}
}

// InheritAddresses gives a defaulted Service the address and the node ports that it
// leaves out and that old has. It also clears what has only come along from old's type.
func InheritAddresses(next, old *corev1.Service) {
	spec, was := &next.Spec, &old.Spec
	switch {
	case isAlias(old):
	case isAlias(next):
		if spec.ClusterIP == was.ClusterIP {
			spec.ClusterIP, spec.ClusterIPs = "", nil
		}
		spec.IPFamilies, spec.IPFamilyPolicy, spec.InternalTrafficPolicy = nil, nil, nil
	case spec.ClusterIP == "":
		spec.ClusterIP, spec.ClusterIPs = was.ClusterIP, slices.Clone(was.ClusterIPs)
	case slices.Equal(spec.ClusterIPs, was.ClusterIPs) && spec.ClusterIP != was.ClusterIP: // a merge changes only what the manifest names
		spec.ClusterIPs = []string{spec.ClusterIP}
	}
	inheritNodePorts(next, old)
	if !isPublished(next) && spec.ExternalTrafficPolicy == was.ExternalTrafficPolicy {
		spec.ExternalTrafficPolicy = ""
	}
	if isBalancer(old) && !isBalancer(next) {
		spec.AllocateLoadBalancerNodePorts, spec.LoadBalancerClass, spec.HealthCheckNodePort = nil, nil, 0
		next.Status.LoadBalancer = corev1.LoadBalancerStatus{}
	}
}

func inheritNodePorts(next, old *corev1.Service) {
	uses := func(ports []corev1.ServicePort, number int32) bool {
		return slices.ContainsFunc(ports, func(p corev1.ServicePort) bool { return p.NodePort == number })
	}
	named := slices.Clone(next.Spec.Ports)
	for i, port := range named {
		if !mayHaveNodePorts(next) && uses(old.Spec.Ports, port.NodePort) {
			next.Spec.Ports[i].NodePort = 0
		}
		at := slices.IndexFunc(old.Spec.Ports, func(p corev1.ServicePort) bool { return p.Name == port.Name })
		if NeedsNodePorts(next) && port.NodePort == 0 && at >= 0 && !uses(named, old.Spec.Ports[at].NodePort) {
			next.Spec.Ports[i].NodePort = old.Spec.Ports[at].NodePort
		}
	}
}
