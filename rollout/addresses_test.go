package rollout_test

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"berth/rollout"
	"berth/specs"
)

const serviceRange = "10.96.0.0/16"

// expose applies a Service as the API does. It returns its type, address, ports and warnings, or the errors.
func (w *world) expose(within, name, spec string) string {
	w.t.Helper()
	manifest := w.read("{apiVersion: v1, kind: Service, metadata: {name: " + name + "}, spec: {selector: {a: b}, " + spec + "}}")
	stored := w.records[specs.KeyOf(manifest.Object)].Object
	next, err := specs.Merge(stored, manifest)
	if err != nil {
		w.t.Fatalf("%v", err)
	}
	return w.replaceService(within, next.(*corev1.Service))
}

func (w *world) replaceService(within string, next *corev1.Service) string {
	w.t.Helper()
	stored := w.records[specs.KeyOf(next)].Object
	old, _ := stored.(*corev1.Service)
	warnings, errs := rollout.AssignAddresses(w, next, old, netip.MustParsePrefix(within))
	invalid, _ := specs.Admit(next, stored, 1000)
	errs = append(errs, invalid...)
	if len(errs) > 0 {
		return errs.ToAggregate().Error()
	}
	w.write(next)
	row := specs.Row(next, time.Time{})
	return strings.Join(slices.Concat(row[1:3], row[4:5], warnings), " ")
}

func (w *world) service(name string) *corev1.Service {
	return w.records[specs.Services.Key("default", name)].Object.(*corev1.Service)
}

const port80 = "ports: [{port: 80}]"

// If these values change, Services move on a node that has lost its store.
func TestAServiceKeepsItsAddressesAcrossChanges(t *testing.T) {
	w := newWorld(t)
	for _, step := range [][2]string{
		{port80, "ClusterIP 10.96.62.203 80/TCP"},
		{port80 + `, clusterIP: ""`, "ClusterIP 10.96.62.203 80/TCP"},
		{port80 + ", type: NodePort", "NodePort 10.96.62.203 80:32155/TCP"},
		{"ports: [{port: 81}], type: NodePort", "NodePort 10.96.62.203 81:32155/TCP"},
		{"ports: [{port: 81, nodePort: 30001}], type: LoadBalancer", "LoadBalancer 10.96.62.203 81:30001/TCP"},
		{"ports: [{port: 81}], type: LoadBalancer", "LoadBalancer 10.96.62.203 81:30001/TCP"},
		{"ports: [{port: 81}]", "ClusterIP 10.96.62.203 81/TCP"},
		{port80 + ", clusterIP: 10.96.0.9", `spec.clusterIP: Invalid value: "10.96.0.9": may not change once set; delete the Service and create it again`},
		{port80 + ", clusterIP: None", `spec.clusterIP: Invalid value: "None": may not change once set; delete the Service and create it again`},
		{"type: ExternalName, externalName: example.org", "ExternalName <none> <none>"},
		{port80 + ", type: LoadBalancer, allocateLoadBalancerNodePorts: false", "LoadBalancer 10.96.62.203 80/TCP"},
		{"type: NodePort, ports: [{name: t, port: 80}, {name: u, port: 80, protocol: UDP}]", "NodePort 10.96.62.203 80:32155/TCP,80:32155/UDP"},
		{"type: NodePort, ports: [{name: u, port: 80, protocol: UDP}]", "NodePort 10.96.62.203 80:32155/UDP"},
	} {
		equal(w, step[0], w.expose(serviceRange, "web", step[0]), step[1])
		before := w.service("web")
		w.expose(serviceRange, "web", step[0])
		equal(w, "applied again: "+step[0], w.service("web"), before)
	}
}

func TestReplaceKeepsWhatIsLeftOut(t *testing.T) {
	w := newWorld(t)
	want := w.expose(serviceRange, "web", "type: NodePort, clusterIP: 10.96.0.10, ports: [{port: 80, nodePort: 30080}]")
	equal(w, "as asked", want, "NodePort 10.96.0.10 80:30080/TCP")
	bare := w.read("{apiVersion: v1, kind: Service, metadata: {name: web}, spec: {type: NodePort, " + port80 + "}}")
	equal(w, "replaced, with another range too", w.replaceService("10.200.0.0/24", bare.Object.(*corev1.Service)), want)
}

func TestAnAddressFromAClusterIsReplaced(t *testing.T) {
	for spec, asked := range map[string]string{
		"clusterIP: 10.43.0.7":                          "10.43.0.7",
		"clusterIP: 10.43.0.7, clusterIPs: [10.43.0.7]": "10.43.0.7",
		"clusterIP: 10.96.255.255":                      "10.96.255.255",
		"clusterIPs: ['fd00::7', 10.43.0.7], ipFamilies: [IPv6, IPv4], ipFamilyPolicy: PreferDualStack": "10.43.0.7",
	} {
		w := newWorld(t)
		for range 2 {
			equal(w, spec, w.expose(serviceRange, "web", port80+", "+spec),
				"ClusterIP 10.96.62.203 80/TCP spec.clusterIP: "+asked+" is not an address for Services here (10.96.0.0/16), so it has 10.96.62.203")
			equal(w, "families", fmt.Sprint(w.service("web").Spec.ClusterIPs, w.service("web").Spec.IPFamilies), "[10.96.62.203] [IPv4]")
		}
	}
}

func TestAddressesThatAnotherServiceHolds(t *testing.T) {
	w := newWorld(t)
	w.expose(serviceRange, "first", "type: NodePort, clusterIP: 10.96.62.203, ports: [{port: 80, nodePort: 32155}]")
	equal(w, "the next free", w.expose(serviceRange, "web", "type: NodePort, "+port80), "NodePort 10.96.62.204 80:32156/TCP")
	equal(w, "its address", w.expose(serviceRange, "b", port80+", clusterIP: 10.96.62.203"),
		`spec.clusterIP: Invalid value: "10.96.62.203": the Service default/first has this address`)
	equal(w, "its node port", w.expose(serviceRange, "b", "type: NodePort, clusterIP: 10.96.0.2, ports: [{port: 80, nodePort: 32155}]"),
		"NodePort 10.96.0.2 80:32155/TCP")
}

func TestTheRangeFillsUp(t *testing.T) {
	w := newWorld(t)
	got := []string{w.expose("10.0.0.4/30", "a", port80), w.expose("10.0.0.4/30", "b", port80)}
	slices.Sort(got)
	equal(w, "addresses", append(got, w.expose("10.0.0.4/30", "c", port80), w.expose("10.0.0.4/30", "c", "clusterIP: None")), []string{
		"ClusterIP 10.0.0.5 80/TCP", "ClusterIP 10.0.0.6 80/TCP",
		"spec.clusterIP: Forbidden: every address of the range for Services, 10.0.0.4/30, is taken", "ClusterIP None <none>",
	})
}
