package specs

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/utils/ptr"
)

// Services put one address in front of some pods.
var Services = define(Kind{
	GroupVersionKind: corev1.SchemeGroupVersion.WithKind("Service"),
	Resource:         "services",
	ShortName:        "svc",
	InAll:            true,
	Columns:          columns("Name,Type,Cluster-IP,External-IP,Port(s),Age,Endpoints", "Selector"),
}, rules[*corev1.Service]{
	setDefaults:    defaultService,
	validate:       validateService,
	validateUpdate: validateServiceUpdate,
	warnings:       serviceWarnings,
	inherit:        InheritAddresses,
	row:            serviceRow,
	selectable:     serviceFields,
	ambiguousLists: ambiguousServiceLists,
})

// The range of node ports that berth allocates. A manifest may name a port outside it.
const (
	FirstNodePort = 30000
	LastNodePort  = 32767
)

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
	spec.SessionAffinity = cmp.Or(spec.SessionAffinity, corev1.ServiceAffinityNone)
	switch spec.SessionAffinity {
	case corev1.ServiceAffinityNone:
		spec.SessionAffinityConfig = nil
	case corev1.ServiceAffinityClientIP:
		config := cmp.Or(spec.SessionAffinityConfig, &corev1.SessionAffinityConfig{})
		config.ClientIP = cmp.Or(config.ClientIP, &corev1.ClientIPConfig{})
		timeout := new(corev1.DefaultClientIPServiceAffinitySeconds)
		config.ClientIP.TimeoutSeconds = cmp.Or(config.ClientIP.TimeoutSeconds, timeout)
		spec.SessionAffinityConfig = config
	}
	if isExternallyAccessible(s) {
		spec.ExternalTrafficPolicy = cmp.Or(spec.ExternalTrafficPolicy, corev1.ServiceExternalTrafficPolicyCluster)
	}
	if isLoadBalancer(s) {
		spec.AllocateLoadBalancerNodePorts = cmp.Or(spec.AllocateLoadBalancerNodePorts, new(true))
	}
	if !isExternalName(s) {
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

// EndpointsColumn is the index of the cell in a Service's row that only the caller can fill. It comes after kubectl's
// columns, because scripts rely on their positions.
const EndpointsColumn = 6

func serviceRow(s *corev1.Service, now time.Time) []string {
	var ports []string
	for _, port := range s.Spec.Ports {
		number := fmt.Sprint(port.Port)
		if port.NodePort != 0 {
			number += fmt.Sprint(":", port.NodePort)
		}
		ports = append(ports, number+"/"+string(port.Protocol))
	}
	return []string{
		s.Name, string(s.Spec.Type), cmp.Or(s.Spec.ClusterIP, None), externalCell(s),
		cmp.Or(strings.Join(ports, ","), None),
		Age(s.CreationTimestamp, now), None, labels.FormatLabels(s.Spec.Selector),
	}
}

func externalCell(s *corev1.Service) string {
	if isExternalName(s) {
		return s.Spec.ExternalName
	}
	var addresses []string
	absent := None
	if isLoadBalancer(s) {
		absent = "<pending>"
		for _, ingress := range s.Status.LoadBalancer.Ingress {
			addresses = append(addresses, cmp.Or(ingress.IP, ingress.Hostname))
		}
	}
	return cmp.Or(strings.Join(append(addresses, s.Spec.ExternalIPs...), ","), absent)
}

func serviceFields(s *corev1.Service) fields.Set {
	return fields.Set{"spec.clusterIP": s.Spec.ClusterIP, "spec.type": string(s.Spec.Type)}
}

// InheritAddresses copies the clusterIP and the node ports from old into a defaulted Service that omits them. If the
// type changes, it also clears the fields that belonged only to the old type.
func InheritAddresses(next, old *corev1.Service) {
	spec, was := &next.Spec, &old.Spec
	switch {
	case isExternalName(old):
	case isExternalName(next):
		if spec.ClusterIP == was.ClusterIP {
			spec.ClusterIP, spec.ClusterIPs = "", nil
		}
		spec.IPFamilies = nil
		spec.IPFamilyPolicy = nil
		spec.InternalTrafficPolicy = nil
	case spec.ClusterIP == "":
		spec.ClusterIP = was.ClusterIP
		spec.ClusterIPs = slices.Clone(was.ClusterIPs)
	case slices.Equal(spec.ClusterIPs, was.ClusterIPs) && spec.ClusterIP != was.ClusterIP:
		// The manifest changed clusterIP, and the merge kept clusterIPs.
		spec.ClusterIPs = []string{spec.ClusterIP}
	}
	inheritNodePorts(next, old)
	if !isExternallyAccessible(next) && spec.ExternalTrafficPolicy == was.ExternalTrafficPolicy {
		spec.ExternalTrafficPolicy = ""
	}
	if isLoadBalancer(old) && !isLoadBalancer(next) {
		spec.AllocateLoadBalancerNodePorts = nil
		spec.LoadBalancerClass = nil
		spec.HealthCheckNodePort = 0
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

func ambiguousServiceLists(s *corev1.Service) []string {
	if isAmbiguous(s.Spec.Ports, func(p corev1.ServicePort) int32 { return p.Port }) {
		return []string{"ports"}
	}
	return nil
}

// IsHeadless reports whether a Service's name stands for its pods' own addresses.
func IsHeadless(s *corev1.Service) bool { return s.Spec.ClusterIP == corev1.ClusterIPNone }

// NeedsClusterIP reports whether a Service is one with an address of its own.
func NeedsClusterIP(s *corev1.Service) bool { return !isExternalName(s) && !IsHeadless(s) }

// NeedsNodePorts reports whether each of a Service's ports is to be given a node port.
func NeedsNodePorts(s *corev1.Service) bool {
	return s.Spec.Type == corev1.ServiceTypeNodePort ||
		isLoadBalancer(s) && ptr.Deref(s.Spec.AllocateLoadBalancerNodePorts, true)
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
	listed := strings.TrimSpace(s.Annotations[corev1.AnnotationLoadBalancerSourceRangesKey])
	if listed != "" && len(s.Spec.LoadBalancerSourceRanges) == 0 {
		return strings.Split(listed, ",")
	}
	return s.Spec.LoadBalancerSourceRanges
}

// isIPv6 is false of an IPv4 address in IPv6's notation, such as ::ffff:192.0.2.1.
func isIPv6(text string) bool {
	address, _ := netip.ParseAddr(text)
	return strings.Contains(text, ":") && !address.Is4In6()
}

func isExternalName(s *corev1.Service) bool { return s.Spec.Type == corev1.ServiceTypeExternalName }

func isLoadBalancer(s *corev1.Service) bool { return s.Spec.Type == corev1.ServiceTypeLoadBalancer }

func mayHaveNodePorts(s *corev1.Service) bool {
	return s.Spec.Type == corev1.ServiceTypeNodePort || isLoadBalancer(s)
}

func isExternallyAccessible(s *corev1.Service) bool {
	return mayHaveNodePorts(s) || !isExternalName(s) && len(s.Spec.ExternalIPs) > 0
}
