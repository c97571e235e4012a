package agent_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/miekg/dns"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"berth/agent/agenttest"
	"berth/agent/internal/dns/zone"
	"berth/specs"
	"berth/store"
)

// lookUp returns the addresses of a name under svc.cluster.local, sorted.
func (h *host) lookUp(name string) (addresses []string) {
	h.t.Helper()
	answer, err := zone.Folder(h.Zone()).Answer(dns.Question{Name: name + ".svc.cluster.local.", Qtype: dns.TypeA})
	if err != nil { // not must, since the agent's goroutines call this too
		h.t.Fatal(err)
	}
	for _, record := range answer.Answer {
		addresses = append(addresses, dns.Field(record, 1))
	}
	slices.Sort(addresses)
	return addresses
}

// endpointObjects lists the Endpoints and EndpointSlices of the default namespace, with their ready addresses.
func (h *host) endpointObjects() (lines []string) {
	for _, kind := range []*specs.Kind{specs.Endpoints, specs.EndpointSlices} {
		records, _ := h.Store.List(kind, "default")
		for _, record := range records {
			ready := specs.EndpointsCell(&corev1.Endpoints{Subsets: specs.SubsetsOf(record.Object)})
			lines = append(lines, kind.Singular()+"/"+record.Object.GetName()+" "+ready)
		}
	}
	slices.Sort(lines)
	return lines
}

func (h *host) targets(service string) (targets []string) {
	h.Kernel.Do(func(r *agenttest.Rules) { targets = targetsIn(r, h.service(service).Spec.ClusterIP, 80) })
	return targets
}

func TestANameAnswersBeforeItsPodIsReportedReady(t *testing.T) {
	onHost(t, func(h *host) {
		h.apply(serviceYAML("all", "clusterIP: None"), serviceYAML("other", port80), deploymentYAML("web", "v1", 1, probed))
		p := h.pods()[0]
		// The kernel is written after the zone, and before the worker reports.
		changes := 0
		h.Kernel.Do(func(r *agenttest.Rules) {
			r.Changed = func() {
				changes++
				equal(h, "whether it is ready", specs.IsReady(h.pods()[0]), false)
				equal(h, "the addresses", h.lookUp("all.default"), []string{p.Status.PodIP})
			}
		})
		h.setReady(true, p)
		h.Kernel.Do(func(r *agenttest.Rules) { r.Changed = nil })
		equal(h, "changes", changes, 1)
	})
}

func TestAPodFindsTheServicesThatWereAppliedWithIt(t *testing.T) {
	onHost(t, func(h *host) {
		h.Runtime.Do(func(w *agenttest.World) {
			w.Checkpoint = func() {
				if len(w.Containers) > 0 {
					equal(h, "the address", h.lookUp("last.default"), []string{"10.86.0.5"})
				}
			}
		})
		manifests := []string{podYAML("p", v1)}
		for i := range 50 {
			manifests = append(manifests, serviceYAML(fmt.Sprint("s", i), port80))
		}
		h.apply(append(manifests, serviceYAML("last", port80, "clusterIP: 10.86.0.5"))...)
		h.wantPods("v1 Running")
	})
}

func TestAPodsChangeRewritesOnlyItsOwnServices(t *testing.T) {
	onHost(t, func(h *host) {
		h.apply(serviceYAML("all", "clusterIP: None"), coreYAML("Service", "other", "spec: {"+port80+"}"),
			deploymentYAML("web", "v1", 1, probed))
		isRewritten := func(service string, change func()) bool {
			file, err := os.Open(filepath.Join(h.Zone(), "services", "default", service)) // which pins its inode
			h.must(err)
			defer func() { _ = file.Close() }()
			before, err := file.Stat()
			h.must(err)
			change()
			after, err := os.Stat(file.Name())
			h.must(err)
			return !os.SameFile(before, after)
		}
		equal(h, "its own", isRewritten("all", func() { h.setReady(true, h.pods()...) }), true)
		equal(h, "another", isRewritten("other", func() { h.setReady(false, h.pods()...) }), false)
		equal(h, "at rest", isRewritten("all", func() { h.pass(10 * time.Minute); h.restart() }), false)
	})
}

func TestNamesGoWithTheirServiceEvenWhileTheAgentIsDown(t *testing.T) {
	onHost(t, func(h *host) {
		h.apply(serviceYAML("a", port80), serviceYAML("b", port80))
		h.delete(h.service("a"))
		equal(h, "names", [][]string{h.lookUp("a.default"), h.lookUp("b.default")}, [][]string{nil, {h.service("b").Spec.ClusterIP}})
		h.offline(func(tx *store.Tx) { tx.Remove(key(specs.Services, "b")) })
		equal(h, "names", h.lookUp("b.default"), nil)
	})
}

// offline changes the store between two agents.
func (h *host) offline(change func(*store.Tx)) {
	h.stop()
	objects, err := store.Open(h.StorePath(), store.Boot{})
	h.must(err)
	h.must(objects.Update(func(tx *store.Tx) error {
		change(tx)
		return nil
	}))
	h.must(objects.Close())
	h.start()
}

func TestOnlyPodsFromBeforeDNSHaveServicesInTheirHostsFiles(t *testing.T) {
	onHost(t, func(h *host) {
		h.apply(podYAML("old", v1), podYAML("plain", v1, "dnsPolicy: Default"))
		old, plain := h.pod("old"), h.pod("plain")
		h.stop()
		h.Sandboxes.WithoutDNS = map[types.UID]bool{old.UID: true, plain.UID: true}
		h.start()
		h.apply(serviceYAML("all", "clusterIP: None"), deploymentYAML("web", "v1", 1),
			coreYAML("Service", "far, namespace: other", "spec: {clusterIP: 10.86.0.6, "+port80+"}"))
		member := h.pods()[slices.IndexFunc(h.pods(), func(p *corev1.Pod) bool { return p.Labels["app"] == "web" })]
		equal(h, "hosts", h.Sandboxes.Hosts(old.UID), []string{
			member.Status.PodIP + "\tall.default.svc.cluster.local all.default.svc.cluster.local. all.default.svc all.default all",
			"10.86.0.0\tkube-dns.kube-system.svc.cluster.local kube-dns.kube-system.svc.cluster.local. kube-dns.kube-system.svc kube-dns.kube-system",
			"10.86.0.6\tfar.other.svc.cluster.local far.other.svc.cluster.local. far.other.svc far.other",
		})
		equal(h, "hosts under the policy Default", h.Sandboxes.Hosts(plain.UID), nil)
		equal(h, "hosts of a new pod", h.Sandboxes.Hosts(member.UID), nil)
		equal(h, "processes ever started", h.starts(), 3)
	})
}

func TestKubeDNSAlwaysLeadsToTheNodesServer(t *testing.T) {
	onHost(t, func(h *host) {
		stored := func(key specs.Key) specs.Object {
			record, _ := h.Store.Get(key)
			return record.Object
		}
		check := func(when string) {
			h.t.Helper()
			equal(h, "its address "+when, h.lookUp("kube-dns.kube-system"), []string{"10.86.0.0"})
			equal(h, "whether it is the node's "+when, specs.IsNodeDNS(stored(specs.NodeDNSKey())), true)
			h.Kernel.Do(func(r *agenttest.Rules) { equal(h, "forwards "+when, len(r.Forwards), 0) })
		}
		check("at first")
		h.delete(stored(specs.NodeDNSKey()))
		check("after its deletion")
		h.delete(stored(specs.Namespaces.Key("", "kube-system")))
		check("after that of its namespace")
		const theirs = "spec: {selector: {k8s-app: kube-dns}, clusterIP: 10.86.0.10, ports: [{port: 53}]}"
		h.apply(coreYAML("Service", "kube-dns, namespace: kube-system", theirs))
		check("after an apply")

		h.offline(func(tx *store.Tx) { // a release without DNS stored it like any other
			record, _ := tx.Get(specs.NodeDNSKey())
			s := record.Object.(*corev1.Service).DeepCopy()
			s.Labels, s.Spec.ClusterIP, s.Spec.ClusterIPs = nil, "10.86.0.10", []string{"10.86.0.10"}
			record.Object = s
			tx.Put(record)
		})
		h.apply(coreYAML("Service", "kube-dns, namespace: kube-system", theirs))
		equal(h, "the address of a user's own", h.lookUp("kube-dns.kube-system"), []string{"10.86.0.10"})
	})
}

func endpointsYAML(name string, addresses ...string) string {
	return coreYAML("Endpoints", name, "subsets: [{ports: [{port: 5432}], notReadyAddresses: [{ip: 192.0.2.99}], "+
		"addresses: [{ip: "+strings.Join(addresses, "}, {ip: ")+"}]}]")
}

func sliceYAML(name, service, endpoints string) string {
	return fmt.Sprintf("{apiVersion: discovery.k8s.io/v1, kind: EndpointSlice, addressType: IPv4, ports: [{port: 6432}], "+
		"metadata: {name: %s, labels: {kubernetes.io/service-name: %s}}, endpoints: [%s]}", name, service, endpoints)
}

func TestAServiceWithoutASelectorFollowsWhatUsersList(t *testing.T) {
	onHost(t, func(h *host) {
		h.apply(endpointsYAML("db", "192.0.2.1"), sliceYAML("db-0", "db", "{addresses: [192.0.2.2], hostname: b}, "+
			"{addresses: [192.0.2.3], conditions: {ready: false}}"))
		h.apply(coreYAML("Service", "db", "spec: {"+port80+"}"), coreYAML("Service", "each", "spec: {clusterIP: None}"))
		both := []string{"192.0.2.1:5432", "192.0.2.2:6432"}
		equal(h, "targets", h.targets("db"), both)
		equal(h, "objects", h.endpointObjects(), []string{
			"endpoints/db 192.0.2.1:5432", "endpointslice/db-0 192.0.2.2:6432", "endpointslice/db-1 192.0.2.1:5432",
		})

		h.stop()
		h.Reboot()
		h.start()
		equal(h, "targets after a reboot", h.targets("db"), both)
		h.stop()
		h.must(os.Remove(h.StorePath()))
		h.start()
		equal(h, "targets after the loss of the store", h.targets("db"), both)

		h.label(h.get(specs.EndpointSlices, "db-0"), "kubernetes.io/service-name", "each")
		equal(h, "targets without the slice", h.targets("db"), both[:1])
		equal(h, "names", slices.Concat(h.lookUp("each.default"), h.lookUp("b.each.default")), []string{"192.0.2.2", "192.0.2.2"})
		h.delete(h.get(specs.Endpoints, "db"))
		equal(h, "targets without either", h.targets("db"), nil)
		equal(h, "objects", h.endpointObjects(), []string{"endpoints/each 192.0.2.2:6432", "endpointslice/db-0 192.0.2.2:6432"})
	})
}

func TestAServiceCanChangeBetweenASelectorAndEndpoints(t *testing.T) {
	onHost(t, func(h *host) {
		h.apply(serviceYAML("web", port80), deploymentYAML("web", "v1", 1), sliceYAML("stale", "web", "{addresses: [192.0.2.2]}"))
		own := []string{h.pods()[0].Status.PodIP + ":8080"}
		equal(h, "targets", h.targets("web"), own)
		h.delete(h.get(specs.EndpointSlices, "stale"))
		h.delete(h.get(specs.Endpoints, "web"))
		shown := []string{"endpoints/web " + own[0], "endpointslice/web-0 " + own[0]}
		equal(h, "objects after their deletion", h.endpointObjects(), shown)

		h.apply(coreYAML("Service", "web", "spec: {"+port80+"}"), endpointsYAML("web", "192.0.2.1"))
		h.restart()
		equal(h, "targets without the selector", h.targets("web"), []string{"192.0.2.1:5432"})
		h.apply(serviceYAML("web", port80))
		equal(h, "targets with it", h.targets("web"), own)
		equal(h, "objects", h.endpointObjects(), shown)
	})
}

func TestANameThatCannotBeWrittenIsReportedAndRetried(t *testing.T) {
	onHost(t, func(h *host) {
		obstacle := filepath.Join(h.Zone(), "services", "default")
		h.pass(time.Second)
		h.must(os.WriteFile(obstacle, nil, 0o600))
		h.apply(serviceYAML("web", port80), deploymentYAML("web", "v1", 1))
		h.wantEvent(h.service("web"), "FailedDNSUpdate")
		h.wantTargets(h.service("web").Spec.ClusterIP, 80, h.pods()...)
		h.must(os.Remove(obstacle))
		h.pass(time.Minute)
		equal(h, "its address", h.lookUp("web.default"), []string{h.service("web").Spec.ClusterIP})
	})
}
