package network

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/utils/ptr"

	"berth/internal/netpolicy"
)

var (
	modelNamespaces = []string{"a", "b"}
	modelPorts      = []int32{8080, 8081, 9090}
)

// attempt is a connection that the model judges.
type attempt struct {
	client, server *peer
	protocol       corev1.Protocol
	port           int32
}

// allows is the model: the specification of NetworkPolicy, with nothing compiled.
func (w *policyWorld) allows(a attempt) bool {
	if a.client == a.server || a.client == w.node {
		return true
	}
	return w.sideAllows(networkingv1.PolicyTypeEgress, a.client, a.server, a) &&
		w.sideAllows(networkingv1.PolicyTypeIngress, a.server, a.client, a)
}

func (w *policyWorld) sideAllows(direction networkingv1.PolicyType, own, other *peer, a attempt) bool {
	isolated, allowed := false, false
	for _, policy := range w.policies {
		selects := own.pod != nil && own.pod.Namespace == policy.Namespace && matches(&policy.Spec.PodSelector, own.pod.Labels)
		if !selects || !slices.Contains(policy.Spec.PolicyTypes, direction) {
			continue
		}
		isolated = true
		rules := policy.Spec.Egress
		if direction == networkingv1.PolicyTypeIngress {
			rules = nil
			for _, rule := range policy.Spec.Ingress {
				rules = append(rules, networkingv1.NetworkPolicyEgressRule{Ports: rule.Ports, To: rule.From})
			}
		}
		isOther := func(p networkingv1.NetworkPolicyPeer) bool { return w.isPeer(policy.Namespace, p, other) }
		for _, rule := range rules {
			allowed = allowed || (len(rule.To) == 0 || slices.ContainsFunc(rule.To, isOther)) &&
				(len(rule.Ports) == 0 || slices.ContainsFunc(rule.Ports, a.isToPort))
		}
	}
	return allowed || !isolated
}

func (w *policyWorld) isPeer(namespace string, p networkingv1.NetworkPolicyPeer, other *peer) bool {
	contains := func(cidr string) bool { return netip.MustParsePrefix(cidr).Contains(other.address()) }
	switch {
	case p.IPBlock != nil:
		return contains(p.IPBlock.CIDR) && !slices.ContainsFunc(p.IPBlock.Except, contains)
	case other.pod == nil, p.PodSelector != nil && !matches(p.PodSelector, other.pod.Labels):
		return false
	case p.NamespaceSelector == nil:
		return other.pod.Namespace == namespace
	}
	name := other.pod.Namespace
	return matches(p.NamespaceSelector, labels.Merge(w.namespaces[name], labels.Set{corev1.LabelMetadataName: name}))
}

func (a attempt) isToPort(p networkingv1.NetworkPolicyPort) bool {
	switch {
	case *p.Protocol != a.protocol:
		return false
	case p.Port == nil:
		return true
	case p.Port.Type == intstr.Int:
		return p.Port.IntVal <= a.port && a.port <= ptr.Deref(p.EndPort, p.Port.IntVal)
	}
	wanted := corev1.ContainerPort{Name: p.Port.StrVal, Protocol: a.protocol, ContainerPort: a.port}
	return a.server.pod != nil && slices.Contains(a.server.pod.Spec.Containers[0].Ports, wanted)
}

func matches(selector *metav1.LabelSelector, set labels.Set) bool {
	parsed, err := metav1.LabelSelectorAsSelector(selector)
	return err == nil && parsed.Matches(set)
}

// generator draws from so few labels, addresses and ports that they often match.
type generator struct {
	*rand.Rand
	world *policyWorld
}

func pick[T any](g generator, options ...T) T { return options[g.IntN(len(options))] }

func (g generator) list(most int, item func() string) string {
	var items []string
	for range g.IntN(most + 1) {
		items = append(items, item())
	}
	return "[" + strings.Join(items, ", ") + "]"
}

func (g generator) labels() labels.Set {
	return pick(g, nil, labels.Set{"app": "p"}, labels.Set{"app": "q"}, labels.Set{"app": "p", "tier": "t"}, labels.Set{"tier": "t"})
}

func (g generator) pod() *corev1.Pod {
	port := corev1.ContainerPort{Name: pick(g, "web", "web", "other"), ContainerPort: pick(g, modelPorts...), Protocol: pick[corev1.Protocol](g, "TCP", "TCP", "UDP")}
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: pick(g, modelNamespaces...), Labels: g.labels()},
		Spec:       corev1.PodSpec{Containers: []corev1.Container{{Ports: []corev1.ContainerPort{port}}}},
	}
}

func (g generator) selector() string {
	return pick(g, "{}", "{}", "{matchLabels: {app: p}}", "{matchLabels: {app: p, tier: t}}",
		"{matchExpressions: [{key: app, operator: NotIn, values: [p]}]}",
		"{matchExpressions: [{key: app, operator: In, values: [p, q]}, {key: tier, operator: DoesNotExist}]}",
		"{matchExpressions: [{key: tier, operator: Exists}]}")
}

func (g generator) peer() string {
	namespaces := pick(g, g.selector(), "{matchLabels: {kubernetes.io/metadata.name: "+pick(g, modelNamespaces...)+"}}")
	somePod := pick(g, g.world.pods...).ip
	return pick(g,
		"{podSelector: "+g.selector()+"}",
		"{namespaceSelector: "+namespaces+"}",
		"{namespaceSelector: "+namespaces+", podSelector: "+g.selector()+"}",
		"{ipBlock: "+pick(g, "{cidr: 192.0.2.0/24}", "{cidr: '::/0'}", "{cidr: "+somePod+"/31}", "{cidr: 10.86.0.0/16}")+"}",
		"{ipBlock: {cidr: 0.0.0.0/0, except: "+g.list(2, func() string { return pick(g, somePod+"/32", "10.0.0.0/8", "192.0.2.2/32") })+"}}")
}

func (g generator) port() string {
	number := pick(g, "", "port: 8080", "port: 9090", "port: web", "port: web", "port: 8081, endPort: 9090", "port: 1, endPort: 8080")
	return "{" + pick(g, "", "", "protocol: UDP, ", "protocol: UDP, ", "protocol: SCTP, ") + number + "}"
}

func (g generator) policy() string {
	rules := func(peers string) string {
		return g.list(2, func() string { return fmt.Sprintf("{%s: %s, ports: %s}", peers, g.list(2, g.peer), g.list(2, g.port)) })
	}
	return fmt.Sprintf("podSelector: %s, policyTypes: [%s], ingress: %s, egress: %s",
		g.selector(), pick(g, "", "Ingress", "Egress", "Ingress, Egress"), rules("from"), rules("to"))
}

// compareWithModel tries every connection at once, directly and through a Service, and counts the model's verdicts.
func (w *policyWorld) compareWithModel(verdicts map[bool]int) {
	for _, p := range w.pods { // or a client's random port might continue an earlier flow
		must(w, w.table.ForgetConnections(p.address()))
	}
	var trying sync.WaitGroup
	defer trying.Wait()
	everyone := append([]*peer{w.node, w.outside}, w.pods...)
	for _, client := range everyone {
		for _, server := range everyone {
			if client.pod == nil && server.pod == nil {
				continue
			}
			for _, port := range modelPorts {
				address := fmt.Sprintf("%s:%d", server.ip, port)
				if server.pod != nil && (port == 8080 || client == w.outside) {
					address = w.serviceAddress(client, server, port)
				}
				for _, protocol := range []corev1.Protocol{"TCP", "UDP"} {
					a := attempt{client, server, protocol, port}
					want := w.allows(a)
					verdicts[want]++
					trying.Go(func() {
						if a.succeeds(address, want) != want {
							w.Errorf("%s from %s to %s at %s: want allowed = %v", protocol, client.name, server.name, address, want)
						}
					})
				}
			}
		}
	}
}

// succeeds waits long only for what is expected, so a slow machine cannot fail the test.
func (a attempt) succeeds(address string, expected bool) bool {
	method, limit := "GET", dropTimeout
	if expected {
		limit = waitTimeout
	}
	if a.protocol == corev1.ProtocolUDP {
		if !expected {
			return a.client.delivers(address, a.server.machine, limit)
		}
		method = "UDP"
	}
	got, err := a.client.request(method, address, limit)
	return err == nil && got.server == a.server.name
}

// To search further: POLICY_SEEDS=100 go test ./e2e/network -run PoliciesAgree
func TestPoliciesAgreeWithAPlainModel(t *testing.T) {
	onHost(t, func(h *host) {
		w := h.policyWorld(4)
		verdicts := map[bool]int{}
		seeds, err := strconv.ParseUint(cmp.Or(os.Getenv("POLICY_SEEDS"), "8"), 10, 64)
		must(h, err)
		for seed := range seeds {
			g := generator{rand.New(rand.NewPCG(seed, 0)), w}
			w.namespaces = netpolicy.Namespaces{"a": g.labels(), "b": g.labels()}
			for _, p := range w.pods {
				p.pod = g.pod()
			}
			w.policies = nil
			for range 2 + g.IntN(4) {
				w.addPolicy(pick(g, modelNamespaces...), g.policy())
			}
			w.enforce()
			w.compareWithModel(verdicts)
			for range 2 { // and again, after changes that write only elements
				w.change(pick(g, w.pods...), g.pod())
			}
			w.compareWithModel(verdicts)
			if h.Failed() {
				h.Fatalf("seed %d, with:\n%s", seed, h.sh("nft list table ip berth-policy"))
			}
		}
		if min(verdicts[true], verdicts[false]) < (verdicts[true]+verdicts[false])/10 {
			h.Errorf("the policies are too one-sided to show much: %v", verdicts)
		}
		h.Logf("allowed or not: %v", verdicts)
	})
}
