package specs

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metavalidation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"
)

const (
	noSCTP             = "berth forwards TCP and UDP, but not SCTP"
	maxAffinitySeconds = 24 * 60 * 60

	maxExternalIPs = 256
	// maxServiceEntries bounds what one Service adds to the kernel's table, besides its endpoints.
	maxServiceEntries = 100_000
)

func validateService(s *corev1.Service) field.ErrorList {
	var c checks
	spec := s.Spec
	c.nameIsLabel(s.Name)
	oneOf(&c, specPath.Child("type"), spec.Type,
		corev1.ServiceTypeClusterIP, corev1.ServiceTypeNodePort,
		corev1.ServiceTypeLoadBalancer, corev1.ServiceTypeExternalName)
	c.add(metavalidation.ValidateLabels(spec.Selector, specPath.Child("selector"))...)
	c.servicePorts(s)
	if isExternalName(s) {
		name := strings.TrimSuffix(spec.ExternalName, ".")
		c.matches(specPath.Child("externalName"), name, validation.IsDNS1123Subdomain)
		if spec.ClusterIP != "" || len(spec.ClusterIPs) > 0 {
			c.add(field.Forbidden(specPath.Child("clusterIP"), "does not go with the type ExternalName"))
		}
	} else {
		c.clusterIPs(s)
	}
	c.externalAccess(s)
	if err := CheckServiceSize(s); err != nil {
		c.add(err)
	}
	oneOf(&c, specPath.Child("sessionAffinity"), spec.SessionAffinity,
		corev1.ServiceAffinityNone, corev1.ServiceAffinityClientIP)
	if spec.SessionAffinity == corev1.ServiceAffinityClientIP {
		if seconds := *spec.SessionAffinityConfig.ClientIP.TimeoutSeconds; seconds < 1 || seconds > maxAffinitySeconds {
			path := specPath.Child("sessionAffinityConfig", "clientIP", "timeoutSeconds")
			c.add(field.Invalid(path, seconds, "must be from 1 to 86400"))
		}
	}
	if policy := spec.InternalTrafficPolicy; policy != nil {
		oneOf(&c, specPath.Child("internalTrafficPolicy"), *policy,
			corev1.ServiceInternalTrafficPolicyCluster, corev1.ServiceInternalTrafficPolicyLocal)
	}
	return c.errs
}

// CheckServiceSize refuses a Service so large that writing its rules would hold up those of all the others.
func CheckServiceSize(s *corev1.Service) *field.Error {
	ports, addresses, ranges := len(s.Spec.Ports), len(s.Spec.ExternalIPs), len(sourceRanges(s))
	if addresses > maxExternalIPs {
		return field.TooMany(specPath.Child("externalIPs"), addresses, maxExternalIPs)
	}
	if int64(ports)*int64(max(addresses, 1))*int64(max(ranges, 1)) > maxServiceEntries {
		return field.Forbidden(specPath.Child("ports"), fmt.Sprintf(
			"%d ports at %d external IPs for %d source ranges make more than %d combinations; split the Service",
			ports, addresses, ranges, maxServiceEntries))
	}
	return nil
}

func (c *checks) servicePorts(s *corev1.Service) {
	if len(s.Spec.Ports) == 0 && NeedsClusterIP(s) {
		c.add(field.Required(specPath.Child("ports"), "only a headless Service can do without"))
	}
	names, numbers, nodePorts := sets.New[string](), sets.New[string](), sets.New[string]()
	for i, port := range s.Spec.Ports {
		path := specPath.Child("ports").Index(i)
		if port.Name != "" {
			c.matches(path.Child("name"), port.Name, validation.IsDNS1123Label)
			c.unique(path.Child("name"), port.Name, names)
		} else if len(s.Spec.Ports) > 1 {
			c.add(field.Required(path.Child("name"), "each of several ports needs a name"))
		}
		c.port(path.Child("port"), intstr.FromInt32(port.Port))
		c.unique(path.Child("port"), fmt.Sprint(port.Port, "/", port.Protocol), numbers)
		if port.TargetPort != intstr.FromInt32(port.Port) {
			c.port(path.Child("targetPort"), port.TargetPort)
		}
		c.protocol(path.Child("protocol"), port.Protocol)
		if port.AppProtocol != nil {
			c.matches(path.Child("appProtocol"), *port.AppProtocol, validation.IsQualifiedName)
		}
		if port.NodePort != 0 {
			c.port(path.Child("nodePort"), intstr.FromInt32(port.NodePort))
			c.unique(path.Child("nodePort"), fmt.Sprint(port.NodePort, "/", port.Protocol), nodePorts)
			if s.Spec.Type == corev1.ServiceTypeClusterIP {
				c.add(field.Forbidden(path.Child("nodePort"), "needs the type NodePort or LoadBalancer"))
			}
		}
	}
}

func (c *checks) protocol(path *field.Path, protocol corev1.Protocol) {
	if protocol == corev1.ProtocolSCTP {
		c.add(field.Forbidden(path, noSCTP))
	} else {
		oneOf(c, path, protocol, corev1.ProtocolTCP, corev1.ProtocolUDP)
	}
}

func (c *checks) clusterIPs(s *corev1.Service) {
	spec := s.Spec
	switch {
	case spec.ClusterIP != "" && spec.ClusterIPs[0] != spec.ClusterIP:
		c.add(field.Invalid(specPath.Child("clusterIPs"), spec.ClusterIPs, "must begin with clusterIP"))
	case len(spec.ClusterIPs) > 2 ||
		len(spec.ClusterIPs) == 2 && (IsHeadless(s) || isIPv6(spec.ClusterIPs[0]) == isIPv6(spec.ClusterIPs[1])):
		c.add(field.Invalid(specPath.Child("clusterIPs"), spec.ClusterIPs,
			"must be None, or one address of each family at most"))
	case IsHeadless(s) && mayHaveNodePorts(s):
		c.add(field.Invalid(specPath.Child("clusterIP"), spec.ClusterIP, "a headless Service has the type ClusterIP"))
	case !IsHeadless(s) && spec.ClusterIP != "":
		c.matches(specPath.Child("clusterIP"), spec.ClusterIP, isAddress)
	}
	if len(spec.ClusterIPs) == 2 {
		c.matches(specPath.Child("clusterIPs").Index(1), spec.ClusterIPs[1], isAddress)
	}
	oneOf(c, specPath.Child("ipFamilyPolicy"), *spec.IPFamilyPolicy,
		corev1.IPFamilyPolicySingleStack, corev1.IPFamilyPolicyPreferDualStack, corev1.IPFamilyPolicyRequireDualStack)
	for i, family := range spec.IPFamilies {
		oneOf(c, specPath.Child("ipFamilies").Index(i), family, corev1.IPv4Protocol, corev1.IPv6Protocol)
	}
	if IsIPv6Only(s) {
		c.add(field.Forbidden(specPath.Child("ipFamilies"),
			"pods and Services have only IPv4 addresses here; ask for IPv4, or set ipFamilyPolicy: PreferDualStack"))
	}
}

// externalAccess checks the fields about clients from outside the node.
func (c *checks) externalAccess(s *corev1.Service) {
	spec := s.Spec
	for i, address := range spec.ExternalIPs {
		c.matches(specPath.Child("externalIPs").Index(i), address, func(text string) []string {
			if ip, err := netip.ParseAddr(text); err == nil && !ip.IsGlobalUnicast() {
				return []string{
					"must be an address that other hosts can use: not loopback, link-local, multicast or unspecified",
				}
			}
			return isAddress(text)
		})
	}
	rangesPath := specPath.Child("loadBalancerSourceRanges")
	if len(spec.LoadBalancerSourceRanges) == 0 {
		rangesPath = metadataPath.Child("annotations").Key(corev1.AnnotationLoadBalancerSourceRangesKey)
	}
	for _, text := range sourceRanges(s) {
		if _, err := netip.ParsePrefix(strings.TrimSpace(text)); err != nil {
			c.add(field.Invalid(rangesPath, text, "must be a range such as 192.168.1.0/24"))
		}
	}
	onlyIfLoadBalancer := func(path *field.Path, given bool) {
		if given && !isLoadBalancer(s) {
			c.add(field.Forbidden(path, "needs the type LoadBalancer"))
		}
	}
	onlyIfLoadBalancer(rangesPath, len(sourceRanges(s)) > 0)
	onlyIfLoadBalancer(specPath.Child("allocateLoadBalancerNodePorts"), spec.AllocateLoadBalancerNodePorts != nil)
	onlyIfLoadBalancer(specPath.Child("loadBalancerClass"), spec.LoadBalancerClass != nil)
	onlyIfLoadBalancer(specPath.Child("healthCheckNodePort"), spec.HealthCheckNodePort != 0)
	if path := specPath.Child("externalTrafficPolicy"); isExternallyAccessible(s) {
		oneOf(c, path, spec.ExternalTrafficPolicy,
			corev1.ServiceExternalTrafficPolicyCluster, corev1.ServiceExternalTrafficPolicyLocal)
	} else if spec.ExternalTrafficPolicy != "" {
		c.add(field.Forbidden(path, "needs externalIPs, or the type NodePort or LoadBalancer"))
	}
}

func validateServiceUpdate(next, old *corev1.Service) field.ErrorList {
	if !isExternalName(next) && old.Spec.ClusterIP != "" && next.Spec.ClusterIP != old.Spec.ClusterIP {
		return field.ErrorList{field.Invalid(specPath.Child("clusterIP"), next.Spec.ClusterIP,
			"may not change once set; delete the Service and create it again")}
	}
	return nil
}

func serviceWarnings(s *corev1.Service) (warnings []string) {
	dualStack := ptr.Deref(s.Spec.IPFamilyPolicy, "") == corev1.IPFamilyPolicyRequireDualStack
	if dualStack || slices.ContainsFunc(s.Spec.ExternalIPs, isIPv6) {
		warnings = append(warnings, "it will answer over IPv4 only")
	}
	return warnings
}
