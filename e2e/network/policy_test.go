package network

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"berth/internal/netpolicy"
	"berth/internal/netpolicy/nft"
	"berth/specs"
)

// peer is one end of a connection.
type peer struct {
	*machine
	pod *corev1.Pod // nil for the host and for other machines
}

func (p *peer) address() netip.Addr { return netip.MustParseAddr(p.ip) }

// policyWorld is a host with pods, a neighbour and the table of policies.
type policyWorld struct {
	*host
	table         *nft.Table
	rules         *netpolicy.Ruleset
	policies      []*networkingv1.NetworkPolicy
	namespaces    netpolicy.Namespaces
	pods          []*peer
	node, outside *peer
}

func labelled(app string) *corev1.Pod {
	return &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "a", Labels: map[string]string{"app": app}}}
}

func (h *host) emptyPolicyWorld() *policyWorld {
	table, err := nft.Open()
	must(h, err)
	h.Cleanup(func() { must(h, table.Close()) })
	return &policyWorld{host: h, table: table}
}

// policyWorld has every machine serve on modelPorts, and gives each port of a pod a Service.
func (h *host) policyWorld(pods int) *policyWorld {
	w := h.emptyPolicyWorld()
	w.node, w.outside = &peer{machine: h.self}, &peer{machine: h.lan()}
	h.self.ip = ranges.Pods.Addr().Next().String() // from which its UDP server answers pods
	h.self.serve(":8080")
	for i := range pods {
		name := fmt.Sprint("pod", i)
		w.pods = append(w.pods, &peer{h.pod(name), labelled(name)})
	}
	for _, p := range append([]*peer{w.node, w.outside}, w.pods...) {
		for _, port := range modelPorts[1:] {
			p.serve(fmt.Sprint(":", port))
		}
	}
	for _, p := range w.pods {
		for _, port := range modelPorts {
			f := forwardTo(w.serviceAddress(p, p, port) + " " + w.serviceAddress(w.outside, p, port))
			f.Endpoints = []netip.AddrPort{netip.AddrPortFrom(p.address(), uint16(port))}
			h.forward(fmt.Sprint(p.name, ":", port), f)
		}
	}
	return w
}

// serviceAddress is a ClusterIP, or for the neighbour a port of the host. Neither has the server's own port number.
func (w *policyWorld) serviceAddress(client, server *peer, port int32) string {
	address := "10.86.0.10"
	if client == w.outside {
		address = "192.0.2.1"
	}
	return fmt.Sprintf("%s:%d", address, 30000+10*slices.Index(w.pods, server)+slices.Index(modelPorts, port))
}

func (w *policyWorld) addPolicy(namespace, spec string) {
	w.Helper()
	p := &networkingv1.NetworkPolicy{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: fmt.Sprint("p", len(w.policies))}}
	must(w, yaml.UnmarshalStrict([]byte("{"+spec+"}"), &p.Spec))
	specs.Default(p)
	errs, _ := specs.Validate(p)
	must(w, errs.ToAggregate())
	w.policies = append(w.policies, p)
}

func (w *policyWorld) enforce() {
	w.Helper()
	w.rules = netpolicy.Compile(w.policies, w.namespaces)
	var elements []netpolicy.Element
	for _, p := range w.pods {
		elements = append(elements, w.rules.ElementsOf(p.pod, p.address()).UnsortedList()...)
	}
	must(w, w.table.Replace(w.rules, elements))
}

func (w *policyWorld) change(p *peer, to *corev1.Pod) {
	before, after := w.rules.ElementsOf(p.pod, p.address()), w.rules.ElementsOf(to, p.address())
	p.pod = to
	must(w, w.table.Update(after.Difference(before).UnsortedList(), before.Difference(after).UnsortedList()))
}

// onlyPod0ToPod1 closes the namespace, but for connections from its first pod to its second.
func (w *policyWorld) onlyPod0ToPod1() (client, server *peer) {
	w.addPolicy("a", "policyTypes: [Ingress, Egress]")
	w.addPolicy("a", "podSelector: {matchLabels: {app: pod0}}, egress: [{to: [{podSelector: {matchLabels: {app: pod1}}}]}]")
	w.addPolicy("a", "podSelector: {matchLabels: {app: pod1}}, ingress: [{from: [{podSelector: {matchLabels: {app: pod0}}}]}]")
	w.enforce()
	return w.pods[0], w.pods[1]
}

func TestAChangeOfLabelsAppliesToOpenConnections(t *testing.T) {
	withEitherBridgeSetting(t, func(h *host) {
		w := h.policyWorld(2)
		client, server := w.onlyPod0ToPod1()
		service := w.serviceAddress(client, server, 8080)
		open := []connection{client.connect("GET", service), client.connect("UDP", service)}
		probe := h.self.connect("GET", server.ip+":8080")
		w.enforce()
		for _, c := range open {
			c.want(server.machine)
		}
		client.isRefused(server.ip + ":1") // by an ICMP error, for UDP
		w.change(server, labelled("quarantined"))
		client.cannotReach(service, server.machine)
		for _, c := range open {
			eventually(h, "the end of the open "+c.method+" connection", func() bool {
				_, err := c.request(dropTimeout)
				return err != nil
			})
		}
		probe.want(server.machine)
		if problems := h.Problems(); len(problems) > 0 {
			h.Errorf("the table is taken for a firewall: %q", problems)
		}
	})
}

func TestUnknownAddressesAndOldConnectionsGetNothingThrough(t *testing.T) {
	onHost(t, func(h *host) {
		w := h.policyWorld(2)
		client, server := w.onlyPod0ToPod1()
		unknown := h.pod("unknown")
		unknown.cannotReach(w.outside.ip+":8080", w.outside.machine)
		unknown.cannotReach(w.node.ip+":8080", h.self)

		// The server's answers pass only as long as the connection is tracked.
		c := client.connect("UDP", server.ip+":7000")
		back := server.dialFrom(server.ip+":7000", c.LocalAddr().String())
		passes := func(from, to net.Conn, limit time.Duration) bool {
			_, err := from.Write([]byte("?"))
			must(h, errors.Join(err, to.SetReadDeadline(time.Now().Add(limit))))
			_, err = to.Read(make([]byte, 1))
			return err == nil
		}
		for _, reused := range []*peer{client, server} {
			flowed := passes(c, back, waitTimeout)
			must(h, w.table.ForgetConnections(netip.MustParseAddr(unknown.ip)))
			if !flowed || !passes(back, c, waitTimeout) {
				h.Fatal("the flow does not work")
			}
			must(h, w.table.ForgetConnections(reused.address()))
			if passes(back, c, dropTimeout) {
				h.Errorf("the flow has outlived the previous owner of %s's address", reused.name)
			}
		}
	})
}

// dialFrom opens a UDP flow from a port of one's choice.
func (m *machine) dialFrom(local, remote string) (c net.Conn) {
	at := func(address string) *net.UDPAddr { return net.UDPAddrFromAddrPort(netip.MustParseAddrPort(address)) }
	must(m, m.inside(func() (err error) {
		c, err = net.DialUDP("udp4", at(local), at(remote))
		return err
	}))
	m.Cleanup(func() { _ = c.Close() })
	return c
}

func TestThePolicyTableIsSavedLoadedAndRestored(t *testing.T) {
	onHost(t, func(h *host) {
		w := h.policyWorld(2)
		var changes atomic.Int32
		var watching sync.WaitGroup
		h.Cleanup(watching.Wait)
		watching.Go(func() {
			if err := w.table.Watch(h.Context(), func() { changes.Add(1) }); err != nil {
				h.Error(err)
			}
		})
		w.pods[0].pod.Spec.Containers = []corev1.Container{{Ports: []corev1.ContainerPort{{Name: "web", ContainerPort: 80, Protocol: "TCP"}}}}
		w.addPolicy("b", `ingress: [{ports: [{port: web}, {port: 1, endPort: 9}, {protocol: SCTP}, {protocol: UDP, port: 53}],
			from: [{ipBlock: {cidr: 0.0.0.0/0, except: [10.0.0.0/8]}}, {namespaceSelector: {}}]}]`)
		w.policies[0].Name = strings.Repeat("long", 63)
		client, server := w.onlyPod0ToPod1()
		const list = "nft list table ip berth-policy"
		sorted := func(text string) string {
			return strings.Join(slices.Sorted(strings.FieldsFuncSeq(text, isSeparator)), " ")
		}
		saved := sorted(h.sh(list))
		if loaded := h.sh(list + " | unshare --net sh -c 'nft -f - && " + list + "'"); sorted(loaded) != saved {
			h.Errorf("it loads as:\n%s\nand not as:\n%s", loaded, h.sh(list))
		}

		h.sh("nft add table ip berth-policy-too")
		for i, damage := range []string{
			"delete table ip berth-policy",
			"delete element ip berth-policy ingress-isolated { " + client.ip + " }",
			"add table ip berth-policy { flags dormant; }",
			"add chain ip berth-policy wall { type filter hook forward priority 0; policy drop; }",
		} {
			h.sh("nft '" + damage + "'")
			eventually(h, "a notice of "+damage, func() bool { return int(changes.Load()) > i })
			w.enforce()
			if sorted(h.sh(list)) != saved {
				h.Fatalf("after %s:\n%s", damage, h.sh(list))
			}
		}
		if got := changes.Load(); got != 4 {
			h.Errorf("%d notices for 4 changes by others", got)
		}
		server.cannotReach(client.ip+":8080", client.machine)
		client.reaches(server.ip+":8080", server.machine)
		h.sh(list + " | unshare --net nft -f -") // with the elements that the kernel has added
		must(h, nft.Remove())
		must(h, nft.Remove())
		server.reaches(client.ip+":8080", client.machine)
	})
}

func isSeparator(r rune) bool { return strings.ContainsRune(" ,\t\n", r) }

func TestTheLargestPolicyIsWritten(t *testing.T) {
	onHost(t, func(h *host) {
		w := h.policyWorld(1)
		var ports, peers []string
		for i := range 1000 {
			ports = append(ports, fmt.Sprintf("{port: %d}", 8080-i))
		}
		for i := range 9998 {
			peers = append(peers, fmt.Sprintf("{ipBlock: {cidr: 172.%d.%d.0/25}}", i/256, i%256))
		}
		w.addPolicy("a", fmt.Sprintf("egress: [{ports: [%s], to: [%s, {podSelector: {}}, {ipBlock: {cidr: 192.0.2.2/32}}]}]",
			strings.Join(ports, ","), strings.Join(peers, ",")))
		w.enforce()
		if _, err := w.pods[0].request("GET", w.outside.ip+":8080", waitTimeout); err != nil {
			h.Error(err)
		}
		w.pods[0].cannotReach(w.node.ip+":8080", h.self)
	})
}

// Each pod has a policy of its own, and one policy lets all reach all. A change moves a pod between policies.
func BenchmarkPodChangeUnderPolicies(b *testing.B) {
	moveToThrowawayHost(b)
	for _, count := range []int{20, 500} {
		b.Run(fmt.Sprint(count, "-pods"), func(b *testing.B) {
			w := newHost(b).emptyPolicyWorld()
			w.addPolicy("a", "egress: [{to: [{podSelector: {}}]}]")
			for i := range count {
				app := fmt.Sprint("app", i)
				w.pods = append(w.pods, &peer{&machine{ip: fmt.Sprintf("10.87.%d.%d", i/250, 2+i%250)}, labelled(app)})
				w.addPolicy("a", "podSelector: {matchLabels: {app: "+app+"}}, ingress: [{from: [{podSelector: {}}], ports: [{port: 80}]}]")
			}
			w.enforce()
			for i := 0; b.Loop(); i++ {
				w.change(w.pods[0], w.pods[count-1-i%2].pod)
			}
		})
	}
}

// The rule that admits the client is the last of all.
func BenchmarkTrafficUnderPolicies(b *testing.B) {
	moveToThrowawayHost(b)
	h := newHost(b)
	h.open()
	w := h.policyWorld(2)
	flow := w.pods[0].connect("UDP", w.pods[1].ip+":8080")
	for _, count := range []int{0, 20, 500} {
		for i := len(w.policies); i < count; i++ {
			w.addPolicy("0", fmt.Sprintf("podSelector: {matchLabels: {app: app%d}}, ingress: [{}]", i))
		}
		if count > 0 {
			w.addPolicy("a", "ingress: [{}]")
			w.enforce()
			w.policies = w.policies[:count]
		}
		b.Run(fmt.Sprint(count, "-rules/new-flow"), func(b *testing.B) {
			for b.Loop() {
				_, err := w.pods[0].request("UDP", flow.RemoteAddr().String(), waitTimeout)
				must(b, err)
			}
		})
		b.Run(fmt.Sprint(count, "-rules/open-flow"), func(b *testing.B) {
			for b.Loop() {
				_, err := flow.request(waitTimeout)
				must(b, err)
			}
		})
	}
}
