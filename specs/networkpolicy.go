package specs

import (
	"cmp"
	"fmt"
	"iter"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
	netutils "k8s.io/utils/net"
)

// These bound one policy, over all its rules, and so the work of writing it to the kernel.
const (
	maxPolicyPorts = 1000 // a rule without ports counts as one
	maxPolicyPeers = 10_000
)

// NetworkPolicies say which connections the pods that they select may have.
var NetworkPolicies = define(Kind{
	GroupVersionKind: networkingv1.SchemeGroupVersion.WithKind("NetworkPolicy"),
	Resource:         "networkpolicies",
	ShortName:        "netpol",
	Columns:          columns("Name,Pod-Selector,Age", ""),
}, rules[*networkingv1.NetworkPolicy]{
	setDefaults: defaultNetworkPolicy,
	validate:    validateNetworkPolicy,
	warnings:    networkPolicyWarnings,
	initStatus:  func(p *networkingv1.NetworkPolicy) { p.Generation = 1 },
	row:         networkPolicyRow,
})

// PolicySelects reports whether a policy applies to a pod. None applies to a pod on the host's network.
func PolicySelects(policy *networkingv1.NetworkPolicy, pod *corev1.Pod) bool {
	return policy.Namespace == pod.Namespace && !pod.Spec.HostNetwork &&
		compileSelector(&policy.Spec.PodSelector).Matches(labels.Set(pod.Labels))
}

// policyRule is an ingress or an egress rule.
type policyRule struct {
	portsPath, peersPath *field.Path
	ports                []networkingv1.NetworkPolicyPort
	peers                []networkingv1.NetworkPolicyPeer
}

func policyRules(policy *networkingv1.NetworkPolicy) iter.Seq[policyRule] {
	return func(yield func(policyRule) bool) {
		for i, rule := range policy.Spec.Ingress {
			path := specPath.Child("ingress").Index(i)
			if !yield(policyRule{path.Child("ports"), path.Child("from"), rule.Ports, rule.From}) {
				return
			}
		}
		for i, rule := range policy.Spec.Egress {
			path := specPath.Child("egress").Index(i)
			if !yield(policyRule{path.Child("ports"), path.Child("to"), rule.Ports, rule.To}) {
				return
			}
		}
	}
}

func defaultNetworkPolicy(policy *networkingv1.NetworkPolicy) {
	if spec := &policy.Spec; len(spec.PolicyTypes) == 0 {
		spec.PolicyTypes = []networkingv1.PolicyType{networkingv1.PolicyTypeIngress}
		if len(spec.Egress) > 0 {
			spec.PolicyTypes = append(spec.PolicyTypes, networkingv1.PolicyTypeEgress)
		}
	}
	for rule := range policyRules(policy) {
		for i := range rule.ports {
			rule.ports[i].Protocol = cmp.Or(rule.ports[i].Protocol, new(corev1.ProtocolTCP))
		}
	}
}

func validateNetworkPolicy(policy *networkingv1.NetworkPolicy) field.ErrorList {
	var c checks
	c.policySize(policy)
	if len(c.errs) > 0 {
		return c.errs
	}
	c.labelSelector(specPath.Child("podSelector"), &policy.Spec.PodSelector)
	for rule := range policyRules(policy) {
		for i, port := range rule.ports {
			c.policyPort(rule.portsPath.Index(i), port)
		}
		for i, peer := range rule.peers {
			c.policyPeer(rule.peersPath.Index(i), peer)
		}
	}
	path, types := specPath.Child("policyTypes"), policy.Spec.PolicyTypes
	if len(types) > 2 {
		return append(c.errs, field.Invalid(path, types, "may not specify more than two policyTypes"))
	}
	for i, policyType := range types {
		oneOf(&c, path.Index(i), policyType, networkingv1.PolicyTypeIngress, networkingv1.PolicyTypeEgress)
	}
	return c.errs
}

func (c *checks) policySize(policy *networkingv1.NetworkPolicy) {
	ports, peers := 0, 0
	for rule := range policyRules(policy) {
		ports += max(len(rule.ports), 1)
		peers += len(rule.peers)
		for _, peer := range rule.peers {
			if peer.IPBlock != nil {
				peers += len(peer.IPBlock.Except)
			}
		}
	}
	const tooLarge = "its rules have %d %s, and one policy may have %d; split it"
	if ports > maxPolicyPorts {
		c.add(field.Forbidden(specPath, fmt.Sprintf(tooLarge, ports, "ports", maxPolicyPorts)))
	}
	if peers > maxPolicyPeers {
		c.add(field.Forbidden(specPath, fmt.Sprintf(tooLarge, peers, "peers and exceptions", maxPolicyPeers)))
	}
}

func (c *checks) policyPort(path *field.Path, port networkingv1.NetworkPolicyPort) {
	oneOf(c, path.Child("protocol"), *port.Protocol, corev1.ProtocolTCP, corev1.ProtocolUDP, corev1.ProtocolSCTP)
	if port.Port != nil {
		c.port(path.Child("port"), *port.Port)
	}
	path = path.Child("endPort")
	switch end := port.EndPort; {
	case end == nil:
	case port.Port == nil:
		c.add(field.Invalid(path, *end, "may not be specified when `port` is not specified"))
	case port.Port.Type == intstr.String:
		c.add(field.Invalid(path, *end, "may not be specified when `port` is non-numeric"))
	case *end < port.Port.IntVal:
		c.add(field.Invalid(path, *end, "must be greater than or equal to `port`"))
	default:
		c.port(path, intstr.FromInt32(*end))
	}
}

func (c *checks) policyPeer(path *field.Path, peer networkingv1.NetworkPolicyPeer) {
	c.labelSelector(path.Child("podSelector"), peer.PodSelector)
	c.labelSelector(path.Child("namespaceSelector"), peer.NamespaceSelector)
	hasSelector := peer.PodSelector != nil || peer.NamespaceSelector != nil
	switch {
	case peer.IPBlock == nil && !hasSelector:
		c.add(field.Required(path, "must specify a peer"))
	case peer.IPBlock != nil && hasSelector:
		c.add(field.Forbidden(path, "may not specify both ipBlock and another peer"))
	case peer.IPBlock != nil:
		c.ipBlock(path.Child("ipBlock"), peer.IPBlock)
	}
}

func (c *checks) ipBlock(path *field.Path, block *networkingv1.IPBlock) {
	const notCIDR = "must be a valid CIDR value, such as 192.168.1.0/24"
	_, network, err := netutils.ParseCIDRSloppy(block.CIDR)
	if err != nil {
		c.matches(path.Child("cidr"), block.CIDR, func(string) []string { return []string{notCIDR} })
		return
	}
	bits, _ := network.Mask.Size()
	for i, text := range block.Except {
		_, except, err := netutils.ParseCIDRSloppy(text)
		if err != nil {
			c.add(field.Invalid(path.Child("except").Index(i), text, notCIDR))
			continue
		}
		if exceptBits, _ := except.Mask.Size(); exceptBits <= bits || !network.Contains(except.IP) {
			c.add(field.Invalid(path.Child("except").Index(i), text, "must be a strict subset of `cidr`"))
		}
	}
}

// networkPolicyWarnings names what may not mean what it seems to: 10.0.0.1/8, or rules that policyTypes leaves out.
func networkPolicyWarnings(policy *networkingv1.NetworkPolicy) (warnings []string) {
	const unused = "spec.%s is ignored: spec.policyTypes does not list %s"
	spec := &policy.Spec
	if len(spec.Ingress) > 0 && !slices.Contains(spec.PolicyTypes, networkingv1.PolicyTypeIngress) {
		warnings = append(warnings, fmt.Sprintf(unused, "ingress", networkingv1.PolicyTypeIngress))
	}
	if len(spec.Egress) > 0 && !slices.Contains(spec.PolicyTypes, networkingv1.PolicyTypeEgress) {
		warnings = append(warnings, fmt.Sprintf(unused, "egress", networkingv1.PolicyTypeEgress))
	}
	for rule := range policyRules(policy) {
		for i, peer := range rule.peers {
			if peer.IPBlock != nil {
				warnings = append(warnings, ipBlockWarnings(rule.peersPath.Index(i).Child("ipBlock"), peer.IPBlock)...)
			}
		}
	}
	return warnings[:min(len(warnings), MaxProblems)]
}

func ipBlockWarnings(path *field.Path, block *networkingv1.IPBlock) []string {
	warnings := cidrWarnings(path.Child("cidr"), block.CIDR)
	for i, except := range block.Except {
		warnings = append(warnings, cidrWarnings(path.Child("except").Index(i), except)...)
	}
	return warnings
}

func cidrWarnings(path *field.Path, text string) []string {
	if _, _, err := netutils.ParseCIDRSloppy(text); err == nil { // the library logs any other to standard error
		return validation.GetWarningsForCIDR(path, text)
	}
	return nil
}

func networkPolicyRow(p *networkingv1.NetworkPolicy, now time.Time) []string {
	return []string{p.Name, metav1.FormatLabelSelector(&p.Spec.PodSelector), Age(p.CreationTimestamp, now)}
}
