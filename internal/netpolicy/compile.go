package netpolicy

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"
)

// nameBytes keeps a set's name within the 31 characters that every version of nft reads.
const nameBytes = 10

type compiler struct {
	*Ruleset
	declared sets.Set[string]
}

// Compile turns defaulted, valid policies into rules.
// Without a policy there is nothing to filter, and the result is nil.
func Compile(policies []*networkingv1.NetworkPolicy, namespaces Namespaces) *Ruleset {
	if len(policies) == 0 {
		return nil
	}
	c := compiler{declared: sets.New[string](), Ruleset: &Ruleset{
		Sets: []Set{
			{Name: KnownPods}, {Name: Self, Type: AddressPairs}, {Name: IngressIsolated}, {Name: EgressIsolated},
		},
		namespaces: namespaces,
		selectors:  selectorIndex{},
		namedPorts: map[namedPort]string{},
	}}
	byName := func(a, b *networkingv1.NetworkPolicy) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
	}
	for _, policy := range slices.SortedFunc(slices.Values(policies), byName) {
		c.addPolicy(policy)
	}
	return c.Ruleset
}

func (c *compiler) addPolicy(policy *networkingv1.NetworkPolicy) {
	selected := newSelector(policy.Namespace, nil, &policy.Spec.PodSelector)
	base := Rule{Policy: policy.Namespace + "/" + policy.Name, Pods: c.podSet(selected)}
	if slices.Contains(policy.Spec.PolicyTypes, networkingv1.PolicyTypeIngress) {
		c.selectors.add(selected, IngressIsolated)
		for _, rule := range policy.Spec.Ingress {
			c.Ingress = append(c.Ingress, expand(base, c.peerSets(policy, rule.From), c.ports(rule.Ports))...)
		}
	}
	if slices.Contains(policy.Spec.PolicyTypes, networkingv1.PolicyTypeEgress) {
		c.selectors.add(selected, EgressIsolated)
		for _, rule := range policy.Spec.Egress {
			c.Egress = append(c.Egress, expand(base, c.peerSets(policy, rule.To), c.ports(rule.Ports))...)
		}
	}
}

// expand returns a rule for each combination of peers and ports.
func expand(base Rule, peerSets []string, ports []Ports) (rules []Rule) {
	for _, peers := range peerSets {
		for _, port := range ports {
			rules = append(rules, Rule{Policy: base.Policy, Pods: base.Pods, Peers: peers, Ports: port})
		}
	}
	return rules
}

// peerSets returns at most two sets: one for all the selectors, and one for all the blocks. It returns none for peers
// that can match nothing, as IPv6 blocks do, and the empty name for a rule that is open to all.
func (c *compiler) peerSets(policy *networkingv1.NetworkPolicy, peers []networkingv1.NetworkPolicyPeer) []string {
	if len(peers) == 0 {
		return []string{""}
	}
	var selectors []selector
	var blocks []*networkingv1.IPBlock
	for _, peer := range peers {
		if peer.IPBlock != nil {
			blocks = append(blocks, peer.IPBlock)
		} else {
			selectors = append(selectors, newSelector(policy.Namespace, peer.NamespaceSelector, peer.PodSelector))
		}
	}
	var names []string
	if len(selectors) > 0 {
		names = append(names, c.podSet(selectors...))
	}
	if ranges := rangesOf(blocks); len(ranges) > 0 {
		names = append(names, c.rangeSet(ranges))
	}
	return names
}

// podSet returns the set of the pods that match any of some selectors.
func (c *compiler) podSet(selectors ...selector) string {
	var definition strings.Builder
	for _, s := range selectors {
		definition.WriteString(s.String())
	}
	name, isNew := c.declare("pods", definition.String(), Set{})
	if isNew {
		for _, s := range selectors {
			c.selectors.add(s, name)
		}
	}
	return name
}

func (c *compiler) rangeSet(ranges []AddressRange) string {
	name, _ := c.declare("blocks", fmt.Sprint(ranges), Set{Type: AddressRanges, Ranges: ranges})
	return name
}

// declare adds a set, unless there is one with the same definition. Its name is a digest of that, so it has no text of
// a user's, and means the same in every ruleset.
func (c *compiler) declare(prefix, definition string, set Set) (name string, isNew bool) {
	digest := sha256.Sum256([]byte(definition))
	set.Name = prefix + "-" + hex.EncodeToString(digest[:nameBytes])
	if c.declared.Has(set.Name) {
		return set.Name, false
	}
	c.declared.Insert(set.Name)
	c.Sets = append(c.Sets, set)
	return set.Name, true
}

func (c *compiler) ports(ports []networkingv1.NetworkPolicyPort) (all []Ports) {
	if len(ports) == 0 {
		return []Ports{{}}
	}
	for _, port := range ports {
		compiled := Ports{Protocol: *port.Protocol}
		switch {
		case port.Port == nil:
		case port.Port.Type == intstr.String:
			compiled.Named = c.namedPortSet(namedPort{port.Port.StrVal, *port.Protocol})
		default:
			compiled.First = uint16(port.Port.IntVal)
			compiled.Last = uint16(ptr.Deref(port.EndPort, port.Port.IntVal))
		}
		if !slices.Contains(all, compiled) {
			all = append(all, compiled)
		}
	}
	return all
}

// namedPort is a port that each server may give a number of its own.
type namedPort struct {
	name     string
	protocol corev1.Protocol
}

func (c *compiler) namedPortSet(port namedPort) string {
	name, _ := c.declare(strings.ToLower(string(port.protocol))+"-ports", port.name, Set{Type: AddressPorts})
	c.namedPorts[port] = name
	return name
}
