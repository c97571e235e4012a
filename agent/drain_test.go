package agent_test

import (
	"fmt"
	"net/netip"
	"slices"
	"testing"
	"time"

	"berth/agent/agenttest"
	"berth/agent/traffic"
)

func TestAPodKeepsItsUDPFlowsForItsDrainAndNoLonger(t *testing.T) {
	onHost(t, func(h *host) {
		h.apply(serviceYAML("dns", "ports: [{protocol: UDP, port: 53, targetPort: 8080}]"), deploymentYAML("web", "v1", 2))
		leaving := h.pods()[0]
		endpoint := netip.MustParseAddrPort(leaving.Status.PodIP + ":8080")
		var began, ended time.Time
		h.Kernel.Do(func(r *agenttest.Rules) {
			r.Changed = func() {
				for _, f := range r.Forwards {
					switch draining := slices.Contains(f.Draining, endpoint); {
					case slices.Contains(f.Endpoints, endpoint):
					case draining && began.IsZero():
						began = time.Now()
					case !draining && ended.IsZero():
						ended = time.Now()
					}
				}
			}
		})
		h.Runtime.Do(func(w *agenttest.World) {
			w.Checkpoint = func() {
				for _, c := range w.Containers {
					h.Kernel.Do(func(*agenttest.Rules) {
						if len(c.Signals) > 0 && ended.IsZero() {
							h.t.Error("the pod was told to stop while it had flows")
						}
					})
				}
			}
		})
		h.delete(leaving)
		h.pass(time.Second)
		h.Kernel.Do(func(*agenttest.Rules) { equal(h, "the drain", ended.Sub(began), traffic.DefaultDrain) })
	})
}

func TestAListenerOnLoopbackKeepsOnlyItsOwnAddress(t *testing.T) {
	onHost(t, func(h *host) {
		listen := func(addresses ...netip.Addr) {
			h.Kernel.Do(func(r *agenttest.Rules) { r.LoopbackListeners = map[uint16][]netip.Addr{53: addresses, 54: addresses} })
		}
		wantExcepted := func(want string) {
			h.t.Helper()
			got := map[uint16][]netip.Addr{}
			h.Kernel.Do(func(r *agenttest.Rules) {
				for _, f := range r.Forwards {
					for _, frontend := range f.Fronts {
						if !frontend.Address.IsValid() && frontend.Port < 100 {
							got[frontend.Port] = frontend.Except
						}
					}
				}
			})
			equal(h, "the host's ports", fmt.Sprint(got), want)
		}
		listen(netip.MustParseAddr("127.0.0.53"))
		h.apply(serviceYAML("dns", "type: LoadBalancer, ports: [{port: 53, targetPort: 8080}]"),
			deploymentYAML("web", "v1", 1, "      ports: [{containerPort: 8080, hostPort: 54}]"))
		wantExcepted("map[53:[127.0.0.53] 54:[127.0.0.53]]")
		equal(h, "the LoadBalancer's addresses", len(h.service("dns").Status.LoadBalancer.Ingress), 1)
		listen()
		h.pass(5 * time.Second)
		wantExcepted("map[53:[] 54:[]]")
	})
}
