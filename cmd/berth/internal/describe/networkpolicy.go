package describe

import (
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"berth/agent/client"
	"berth/specs"
)

const anything = "<any>"

// fetchPolicies returns the NetworkPolicies that select a pod.
func fetchPolicies(ctx context.Context, agent *client.Client, pod *corev1.Pod) ([]specs.Object, error) {
	policies, err := agent.List(ctx, client.Query{Kind: specs.NetworkPolicies, Namespace: pod.Namespace})
	if apierrors.IsNotFound(err) { // an older agent has none
		return nil, nil
	}
	return slices.DeleteFunc(policies, func(policy specs.Object) bool {
		return !specs.PolicySelects(policy.(*networkingv1.NetworkPolicy), pod)
	}), err
}

// podPolicies lists the policies that select a pod, each with the directions in which it isolates the pod.
func (w writer) podPolicies(policies []specs.Object) {
	var lines []string
	for _, policy := range policies {
		lines = append(lines, fmt.Sprintf("%s (%s)", policy.GetName(), policyTypes(policy.(*networkingv1.NetworkPolicy))))
	}
	if len(lines) > 0 {
		w.list("Network Policies", lines)
	}
}

func policyTypes(policy *networkingv1.NetworkPolicy) string {
	var names []string
	for _, policyType := range policy.Spec.PolicyTypes {
		names = append(names, string(policyType))
	}
	return strings.Join(names, ", ")
}

func (w writer) networkPolicy(policy *networkingv1.NetworkPolicy) {
	spec := &policy.Spec
	w = w.section("Spec")
	w.field("PodSelector", selectorText(&spec.PodSelector))
	var ingress, egress []policyRule
	for _, rule := range spec.Ingress {
		ingress = append(ingress, policyRule{rule.Ports, "From", rule.From})
	}
	for _, rule := range spec.Egress {
		egress = append(egress, policyRule{rule.Ports, "To", rule.To})
	}
	w.policyRules("ingress", slices.Contains(spec.PolicyTypes, networkingv1.PolicyTypeIngress), ingress)
	w.policyRules("egress", slices.Contains(spec.PolicyTypes, networkingv1.PolicyTypeEgress), egress)
	w.field("Policy Types", policyTypes(policy))
}

// policyRule is an ingress or an egress rule.
type policyRule struct {
	ports     []networkingv1.NetworkPolicyPort
	peerTitle string
	peers     []networkingv1.NetworkPolicyPeer
}

func (w writer) policyRules(direction string, isolates bool, rules []policyRule) {
	if !isolates {
		w.row("Not affecting " + direction + " traffic")
		return
	}
	w = w.section("Allowing " + direction + " traffic")
	if len(rules) == 0 {
		w.row(specs.None)
	}
	for i, rule := range rules {
		if i > 0 {
			w.row("----------")
		}
		w.policyPorts(rule.ports)
		if len(rule.peers) == 0 {
			w.field(rule.peerTitle, anything)
		}
		for _, peer := range rule.peers {
			w.section(rule.peerTitle).policyPeer(peer)
		}
	}
}

func (w writer) policyPorts(ports []networkingv1.NetworkPolicyPort) {
	if len(ports) == 0 {
		w.field("To Port", anything)
	}
	for _, port := range ports {
		switch {
		case port.Port == nil:
			w.field("To Port", fmt.Sprintf("%s/%s", anything, *port.Protocol))
		case port.EndPort == nil:
			w.field("To Port", fmt.Sprintf("%s/%s", port.Port, *port.Protocol))
		default:
			w.field("To Port Range", fmt.Sprintf("%s-%d/%s", port.Port, *port.EndPort, *port.Protocol))
		}
	}
}

func (w writer) policyPeer(peer networkingv1.NetworkPolicyPeer) {
	if peer.NamespaceSelector != nil {
		w.field("NamespaceSelector", selectorText(peer.NamespaceSelector))
	}
	if peer.PodSelector != nil {
		w.field("PodSelector", selectorText(peer.PodSelector))
	}
	if peer.IPBlock != nil {
		block := w.section("IPBlock")
		block.field("CIDR", peer.IPBlock.CIDR)
		block.optional("Except", strings.Join(peer.IPBlock.Except, ", "))
	}
}

func selectorText(selector *metav1.LabelSelector) string {
	if len(selector.MatchLabels)+len(selector.MatchExpressions) == 0 {
		return anything
	}
	return metav1.FormatLabelSelector(selector)
}
