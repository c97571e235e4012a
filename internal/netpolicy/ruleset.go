// Package netpolicy compiles NetworkPolicies into packet filter rules. It does no I/O; the package nft writes the
// result to the kernel.
//
// The rules depend on policies and namespaces alone. A pod is only some elements of the sets that the rules name, so
// its arrival, its change or its end touches no rule and no other pod.
package netpolicy

import (
	"net/netip"

	corev1 "k8s.io/api/core/v1"
)

// These sets are in every ruleset.
const (
	// KnownPods has every pod. Any other address on the bridge is cut off, because its policies are unknown.
	KnownPods = "pods"
	// Self has every pod's address twice over. No policy keeps a pod from reaching itself through a Service.
	Self = "self"
	// IngressIsolated and EgressIsolated have the pods that need a rule for a connection in that direction.
	IngressIsolated = "ingress-isolated"
	EgressIsolated  = "egress-isolated"
)

// Ruleset is what some policies allow.
type Ruleset struct {
	Sets            []Set
	Ingress, Egress []Rule

	namespaces Namespaces
	selectors  selectorIndex
	namedPorts map[namedPort]string // the set of each
}

// SetType says what a set's elements are.
type SetType int

// The types of sets.
const (
	Addresses SetType = iota
	AddressPairs
	AddressPorts
	// AddressRanges are constant, and have their contents in Set.Ranges.
	AddressRanges
)

// Set is a named set that rules refer to.
type Set struct {
	Name   string
	Type   SetType
	Ranges []AddressRange
}

// Element is a pod's entry in a set.
type Element struct {
	Set     string
	Address netip.Addr
	Port    uint16 // only in AddressPorts
}

// Rule allows the connections that match all of its fields. An empty field matches any.
type Rule struct {
	// Policy is the namespace and the name of the policy that it comes from.
	Policy string
	// Pods is the set of the pods that the policy selects, and Peers that of the other ends.
	Pods, Peers string
	Ports
}

// Ports matches the server's end of a connection.
type Ports struct {
	Protocol corev1.Protocol
	// First and Last are an inclusive range.
	First, Last uint16
	// Named is a set of AddressPorts.
	Named string
}
