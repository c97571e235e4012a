package netpolicy

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"berth/specs"
)

func policy(t *testing.T, name, spec string) *networkingv1.NetworkPolicy {
	t.Helper()
	p := &networkingv1.NetworkPolicy{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: name}}
	if err := yaml.UnmarshalStrict([]byte("{"+spec+"}"), &p.Spec); err != nil {
		t.Fatal(err)
	}
	specs.Default(p)
	return p
}

func TestBlocksBecomeDisjointRanges(t *testing.T) {
	for text, want := range map[string]string{
		"0.0.0.0/0":                                 "[{0.0.0.0 255.255.255.255}]",
		"0.0.0.0/0 0.0.0.0/1 255.255.255.255/32":    "[{128.0.0.0 255.255.255.254}]",
		"10.0.0.0/8 10.1.2.0/24 10.1.0.0/16":        "[{10.0.0.0 10.0.255.255} {10.2.0.0 10.255.255.255}]",
		"10.0.0.0/8 10.1.0.0/16, 10.1.0.0/16":       "[{10.0.0.0 10.255.255.255}]",
		"10.0.0.0/24 10.0.0.0/25 10.0.0.128/25":     "[]",
		"10.0.0.9/24, ::ffff:10.0.1.0/120, ::/0":    "[{10.0.0.0 10.0.1.255}]",
		"2001:db8::/32 2001:db8::/64, 010.0.0.1/32": "[{10.0.0.1 10.0.0.1}]",
	} {
		var blocks []*networkingv1.IPBlock
		for block := range strings.SplitSeq(text, ",") {
			cidrs := strings.Fields(block)
			blocks = append(blocks, &networkingv1.IPBlock{CIDR: cidrs[0], Except: cidrs[1:]})
		}
		if got := fmt.Sprint(rangesOf(blocks)); got != want {
			t.Errorf("%s: got %s, want %s", text, got, want)
		}
	}
}

func TestTheDNSServerIsAPeerButNeverIsolated(t *testing.T) {
	const system = "namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: kube-system}}"
	address := netip.MustParseAddr("10.86.0.0")
	closed := policy(t, "closed", "policyTypes: [Ingress, Egress]")
	closed.Namespace = metav1.NamespaceSystem
	for peer, want := range map[string]bool{
		system: true,
		system + ", podSelector: {matchLabels: {k8s-app: kube-dns}}":             true,
		"namespaceSelector: {}, podSelector: {matchLabels: {k8s-app: kube-dns}}": true,
		"podSelector: {matchLabels: {k8s-app: kube-dns}}":                        false,
		system + ", podSelector: {matchLabels: {k8s-app: metrics}}":              false,
	} {
		dns := policy(t, "dns", "egress: [{to: [{"+peer+"}], ports: [{port: dns, protocol: UDP}]}]")
		rules := Compile([]*networkingv1.NetworkPolicy{dns, closed}, nil)
		elements, rule := rules.ElementsOfDNS(address), rules.Egress[0]
		if got := elements.HasAll(Element{rule.Peers, address, 0}, Element{rule.Named, address, 53}); got != want {
			t.Errorf("%s: allowed is %v", peer, got)
		}
		if elements.HasAny(Element{IngressIsolated, address, 0}, Element{EgressIsolated, address, 0}) {
			t.Errorf("%s: it is isolated", peer)
		}
	}
}

func TestNamedPortsAreThoseOfContainersAndSidecars(t *testing.T) {
	named := func(number int32, protocol corev1.Protocol) []corev1.ContainerPort {
		return []corev1.ContainerPort{{Name: "web", ContainerPort: number, Protocol: protocol}}
	}
	pod := &corev1.Pod{Spec: corev1.PodSpec{
		InitContainers: []corev1.Container{
			{Ports: named(1, "TCP")},
			{Ports: named(2, "TCP"), RestartPolicy: new(corev1.ContainerRestartPolicyAlways)},
		},
		Containers: []corev1.Container{{Ports: named(3, "TCP")}, {Ports: named(4, "UDP")}},
	}}
	rules := Compile([]*networkingv1.NetworkPolicy{policy(t, "web", "ingress: [{ports: [{port: web}]}]")}, nil)
	var got []uint16
	for e := range rules.ElementsOf(pod, netip.MustParseAddr("10.87.0.2")) {
		if e.Set == rules.Ingress[0].Named {
			got = append(got, e.Port)
		}
	}
	slices.Sort(got)
	if !slices.Equal(got, []uint16{2, 3}) {
		t.Errorf("got the ports %v", got)
	}
}

func TestAPodIsNotComparedWithOtherApplicationsSelectors(t *testing.T) {
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{
		Namespace: "default", Labels: map[string]string{"by": "helm", "name": "app7"},
	}}
	var compared []int
	for _, count := range []int{20, 500} {
		var policies []*networkingv1.NetworkPolicy
		for i := range count {
			spec := fmt.Sprintf("podSelector: {matchLabels: {by: helm, name: app%d}}", i)
			policies = append(policies, policy(t, fmt.Sprint(i), spec))
		}
		compared = append(compared, len(Compile(policies, nil).selectors.candidates(pod)))
	}
	if compared[0] != compared[1] || compared[0] == 0 {
		t.Errorf("among 20 and 500 policies it is compared with %v selectors", compared)
	}
}
