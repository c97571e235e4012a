package agent_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"os"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"berth/agent/agenttest"
	"berth/agent/network"
	"berth/agent/pod"
	"berth/internal/netpolicy"
	"berth/specs"
)

func policyYAML(name, spec string) string {
	return fmt.Sprintf("{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: %s}, spec: {%s}}", name, spec)
}

var (
	denyAll  = policyYAML("deny-all", "policyTypes: [Ingress, Egress]")
	fromTeam = policyYAML("from-team", "podSelector: {matchLabels: {app: web}}, "+
		"ingress: [{from: [{namespaceSelector: {matchLabels: {team: a}}, podSelector: {matchLabels: {role: client}}}]}]")
)

func (h *host) filter() (table agenttest.FilterTable) {
	h.Filter.Do(func(t *agenttest.FilterTable) {
		table = *t
		table.Elements = t.Elements.Clone()
	})
	return table
}

// wantFilterInStep compares the filter with what the stored objects compile to.
func (h *host) wantFilterInStep() {
	h.t.Helper()
	namespaces := netpolicy.Namespaces{}
	for _, n := range all[*corev1.Namespace](h, specs.Namespaces) {
		namespaces[n.Name] = n.Labels
	}
	want, got := netpolicy.Compile(all[*networkingv1.NetworkPolicy](h, specs.NetworkPolicies), namespaces), h.filter()
	equal(h, "whether there is a table", got.Rules != nil, want != nil)
	if want == nil {
		return
	}
	equal(h, "rules", [][]netpolicy.Rule{got.Rules.Ingress, got.Rules.Egress}, [][]netpolicy.Rule{want.Ingress, want.Egress})
	cluster, forwarder := specs.DNSAddresses(network.DefaultServices)
	elements := want.ElementsOfDNS(cluster).Union(want.ElementsOfDNS(forwarder))
	for _, p := range h.pods() {
		if sandbox, ok := h.Sandboxes.Lookup(p); ok && !p.Spec.HostNetwork {
			elements = elements.Union(want.ElementsOf(p, netip.MustParseAddr(sandbox.IP)))
		}
	}
	if !got.Elements.Equal(elements) {
		h.t.Fatalf("the filter lacks %v, and must not have %v", elements.Difference(got.Elements), got.Elements.Difference(elements))
	}
}

func (h *host) hasProblem(reason string) bool {
	conditions, _ := h.Agent.Problems().Conditions()
	return slices.ContainsFunc(conditions, func(c corev1.NodeCondition) bool { return c.Reason == reason })
}

func TestANodeWithoutPoliciesLeavesTheFilterAlone(t *testing.T) {
	onHost(t, func(h *host) {
		h.apply(deploymentYAML("web", "v1", 3))
		h.label(h.get(specs.Namespaces, "default"), "team", "a")
		h.label(h.pods()[0], "role", "client")
		h.delete(h.pods()[1])
		h.pass(time.Hour)
		table := h.filter()
		equal(h, "writes, beside the removal of an earlier table", table.Replaced+table.Updated+len(table.Forgotten), 1)

		h.apply(denyAll)
		before := h.filter().Replaced
		h.pass(time.Hour)
		equal(h, "writes of an idle node with a policy", h.filter().Replaced+h.filter().Updated, before)
	})
}

func TestNoContainerIsMadeBeforeItsPoliciesAreInForce(t *testing.T) {
	onHost(t, func(h *host) {
		h.Filter.Do(func(t *agenttest.FilterTable) { t.Refusal = errors.New("out of memory") })
		h.apply(podYAML("p", v1, "initContainers: [{name: init, "+v1+"}]"), podYAML("on-host", v1, "hostNetwork: true"), denyAll)
		h.pass(time.Minute)
		equal(h, "running containers", h.running(), []string{idOf(h.pod("on-host"))})
		h.wantEvent(h.pod("p"), "FailedNetworkPolicy")
		equal(h, "the node's problem", h.hasProblem("NetworkPolicyNotEnforced"), true)

		h.Filter.Do(func(t *agenttest.FilterTable) { t.Refusal = nil })
		h.pass(time.Minute)
		equal(h, "starts", h.starts(), 2)
		equal(h, "the node's problem", h.hasProblem("NetworkPolicyNotEnforced"), false)
		h.wantFilterInStep()

		// The second container must not end the connections of the first.
		h.Runtime.Change(pod.IDOf(h.pod("p").Status.InitContainerStatuses[0].ContainerID), exit(0))
		h.pass(time.Second)
		h.wantPods("v1 Running", "v1 Running")
		equal(h, "cleared addresses", fmt.Sprint(h.filter().Forgotten), "["+h.pod("p").Status.PodIP+"]")
	})
}

func TestALabelEditWaitsForNoRuntime(t *testing.T) {
	onHost(t, func(h *host) {
		h.apply(fromTeam, podYAML("p", v1))
		h.setAway(true)
		h.label(h.pod("p"), "app", "web")
		isolated := netpolicy.Element{Set: netpolicy.IngressIsolated, Address: netip.MustParseAddr(h.pod("p").Status.PodIP)}
		equal(h, "isolated", h.filter().Elements.Has(isolated), true)
	})
}

func TestPoliciesOutlastTheAgentAndItsStore(t *testing.T) {
	onHost(t, func(h *host) {
		h.apply(denyAll, fromTeam, deploymentYAML("web", "v1", 2), podYAML("client", v1))
		h.label(h.get(specs.Namespaces, "default"), "team", "a")
		h.label(h.pod("client"), "role", "client")
		before := h.filter().Elements
		h.Filter.Do(func(table *agenttest.FilterTable) {
			table.Changed = func(now *agenttest.FilterTable) {
				if !now.Elements.Equal(before) {
					t.Errorf("for a moment these differed: %v", now.Elements.SymmetricDifference(before))
				}
			}
		})
		h.restart()
		h.setAway(true)
		h.whileStopped(func() { h.must(os.Remove(h.StorePath())) })
		h.pass(time.Minute)
		h.setAway(false)
		h.pass(time.Minute)
		h.wantEvent(h.get(specs.NetworkPolicies, "from-team"), "Recovered")
		h.Filter.Flush()
		h.pass(0)
		h.wantFilterInStep()
	})
}

func TestTheFilterFollowsRandomHistories(t *testing.T) {
	for seed := range uint64(4) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			onHost(t, func(h *host) {
				r := rand.New(rand.NewPCG(seed, 0))
				oneOf := func(texts ...string) string { return texts[r.IntN(len(texts))] }
				h.apply(deploymentYAML("web", "v1", 2))
				anyPod := func() *corev1.Pod { return h.pods()[r.IntN(len(h.pods()))] }
				steps := []func(){
					func() { h.apply(oneOf(denyAll, fromTeam, policyYAML("deny-all", "ingress: [{}]"))) },
					func() {
						if policies := all[specs.Object](h, specs.NetworkPolicies); len(policies) > 0 && r.IntN(2) == 0 {
							h.delete(policies[r.IntN(len(policies))])
						}
					},
					func() { h.apply(deploymentYAML("web", oneOf("v1", "v2"), 1+r.IntN(3))) },
					func() { h.label(anyPod(), oneOf("role", "app"), oneOf("client", "")) },
					func() { h.label(h.get(specs.Namespaces, "default"), "team", oneOf("a", "")) },
					func() { h.delete(anyPod()) },
					h.Filter.Flush,
					h.restart,
				}
				for range 40 {
					steps[r.IntN(len(steps))]()
					h.pass(time.Second)
					h.wantFilterInStep()
				}
			})
		})
	}
}

func TestOnePodsChangeWritesTheSameAmongFewPodsAndMany(t *testing.T) {
	onHost(t, func(h *host) {
		h.apply(denyAll, policyYAML("peers", "ingress: [{from: [{podSelector: {matchLabels: {app: web}}}]}]"))
		costs := sets.New[[2]int]()
		for _, replicas := range []int{2, 40} {
			h.apply(deploymentYAML("web", "v1", replicas))
			before := h.filter()
			h.delete(h.pods()[0])
			h.pass(time.Second)
			after := h.filter()
			costs.Insert([2]int{after.Replaced - before.Replaced, after.Updated - before.Updated})
		}
		equal(h, "rewrites and elements", costs.UnsortedList(), [][2]int{{0, 12}}) // a pod is in 6 sets
	})
}
