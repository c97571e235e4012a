package agent_test

import (
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"berth/agent/agenttest"
	"berth/agent/network"
	"berth/agent/traffic"
	"berth/specs"
)

func serviceYAML(name string, more ...string) string {
	return coreYAML("Service", name, "spec: {selector: {app: web}, "+strings.Join(more, ", ")+"}")
}

const port80 = "ports: [{port: 80, targetPort: 8080}]"

func (h *host) service(name string) *corev1.Service {
	return h.get(specs.Services, name).(*corev1.Service)
}

func targetsIn(r *agenttest.Rules, address string, port uint16) (targets []string) {
	parsed, _ := netip.ParseAddr(address)
	for _, forward := range r.Forwards {
		if slices.ContainsFunc(forward.Fronts, func(f network.Frontend) bool { return f.Address == parsed && f.Port == port }) {
			for _, endpoint := range forward.Endpoints {
				targets = append(targets, endpoint.String())
			}
		}
	}
	return targets
}

// wantTargets checks where the kernel sends a port. An empty address is the host's.
func (h *host) wantTargets(address string, port uint16, pods ...*corev1.Pod) {
	h.t.Helper()
	var got, want []string
	h.Kernel.Do(func(r *agenttest.Rules) { got = targetsIn(r, address, port) })
	for _, p := range pods {
		want = append(want, h.pod(p.Name).Status.PodIP+":8080")
	}
	equal(h, fmt.Sprint("the targets of ", address, ":", port), slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(want)))
}

func TestAServiceFollowsReadinessAndLabels(t *testing.T) {
	onHost(t, func(h *host) {
		h.apply(serviceYAML("web", port80), serviceYAML("early", port80, "publishNotReadyAddresses: true"), deploymentYAML("web", "v1", 2, probed))
		address, pods := h.service("web").Spec.ClusterIP, h.pods()
		h.wantTargets(address, 80)
		h.wantTargets(h.service("early").Spec.ClusterIP, 80, pods...)
		h.setReady(true, pods...)
		h.wantTargets(address, 80, pods...)
		h.setReady(false, pods[0])
		h.wantTargets(address, 80, pods[1])
		equal(h, "the Endpoints", specs.Row(h.get(specs.Endpoints, "web"), time.Now())[1], h.pod(pods[1].Name).Status.PodIP+":8080")
		h.label(pods[1], "app", "debug")
		h.wantTargets(address, 80)

		h.delete(h.service("web"))
		h.delete(h.service("early"))
		h.Kernel.Do(func(r *agenttest.Rules) { equal(h, "forwards", len(r.Forwards), 0) })
		equal(h, "endpoint objects", h.endpointObjects(), nil)
	})
}

func TestANamedPortIsLookedUpInEachPod(t *testing.T) {
	onHost(t, func(h *host) {
		h.apply(serviceYAML("web", "ports: [{port: 80, targetPort: http}]"), deploymentYAML("web", "v1", 1, "      ports: [{name: http, containerPort: 8080}]"))
		named := h.pods()[0]
		h.apply(podYAML("p", v1))
		h.label(h.pod("p"), "app", "web")
		h.wantTargets(h.service("web").Spec.ClusterIP, 80, named)
	})
}

// watchOrder fails the test if a Service ever has fewer endpoints than
// least, or if a container gets a signal within the drain after its pod was one.
func (h *host) watchOrder(address string, least int) {
	lastIn := map[string]time.Time{} // by pod address; the zero time means that it still is
	h.Kernel.Do(func(r *agenttest.Rules) {
		r.Changed = func() {
			targets := targetsIn(r, address, 80)
			if len(targets) < least {
				h.t.Errorf("only %v are left", targets)
			}
			for target := range maps.Keys(lastIn) {
				if lastIn[target].IsZero() {
					lastIn[target] = time.Now()
				}
			}
			for _, target := range targets {
				lastIn[target] = time.Time{}
			}
		}
		r.Changed()
	})
	checked := map[string]bool{}
	h.Runtime.Do(func(w *agenttest.World) {
		w.Checkpoint = func() {
			for id, c := range w.Containers {
				if len(c.Signals)+len(c.Commands) == 0 || checked[id] {
					continue
				}
				checked[id] = true
				sandbox, _ := h.Sandboxes.Lookup(c.Note.Pod)
				h.Kernel.Do(func(*agenttest.Rules) {
					if left, was := lastIn[sandbox.IP+":8080"]; was && (left.IsZero() || time.Since(left) < traffic.DefaultDrain) {
						h.t.Errorf("%s was told to stop, having left at %v", c.Note.Pod.Name, left)
					}
				})
			}
		}
	})
}

func TestAPodLeavesItsServicesAndDrainsBeforeItIsStopped(t *testing.T) {
	for name, test := range map[string]struct {
		workload string
		change   func(*host)
		starts   int
	}{
		"rolling update":  {deploymentYAML("web", "v1", 4), func(h *host) { h.apply(deploymentYAML("web", "v2", 4)) }, 8},
		"scale-down":      {deploymentYAML("web", "v1", 4), func(h *host) { h.apply(deploymentYAML("web", "v1", 3)) }, 4},
		"delete":          {deploymentYAML("web", "v1", 4), func(h *host) { h.delete(h.pods()[0]) }, 5},
		"update in place": {cloneSetInPlace("v1", 4), func(h *host) { h.apply(cloneSetInPlace("v2", 4)) }, 8},
		"a pod's image": {deploymentYAML("web", "v1", 4), func(h *host) {
			h.edit(h.pods()[0], func(obj specs.Object) { obj.(*corev1.Pod).Spec.Containers[0].Image = "example.com/app:v2" })
		}, 5},
	} {
		for _, restart := range []bool{false, true} {
			t.Run(fmt.Sprint(name, " ", restart), func(t *testing.T) {
				onHost(t, func(h *host) {
					h.apply(serviceYAML("web", port80), test.workload)
					h.pass(time.Second)
					address := h.service("web").Spec.ClusterIP
					h.watchOrder(address, 3)
					test.change(h)
					if restart {
						h.restart()
					}
					h.pass(10 * time.Second)
					h.wantTargets(address, 80, h.pods()...)
					equal(h, "starts and running containers", []int{h.starts(), len(h.running())}, []int{test.starts, len(h.pods())})
				})
			})
		}
	}
}

func TestARolloutDoesNotCountOnAPodThatIsNotInTheTable(t *testing.T) {
	onHost(t, func(h *host) {
		h.apply(serviceYAML("web", port80), deploymentYAML("web", "v1", 1))
		h.Kernel.Do(func(r *agenttest.Rules) { r.Refusal = errors.New("out of memory") })
		h.apply(deploymentYAML("web", "v2", 1))
		h.pass(time.Minute)
		h.wantPods("v1 Running", "v2 Running")
		h.wantEvent(h.service("web"), "FailedToRoute")
		h.Kernel.Do(func(r *agenttest.Rules) { r.Refusal = nil })
		h.pass(3 * time.Second)
		h.wantPods("v2 Running")
		h.wantTargets(h.service("web").Spec.ClusterIP, 80, h.pods()...)
	})
}

func TestALostStoreTakesNoPodOutOfService(t *testing.T) {
	onHost(t, func(h *host) {
		h.apply(serviceYAML("web", port80), deploymentYAML("web", "v1", 3, "      readinessProbe: {exec: {command: [ready]}, initialDelaySeconds: 5}"))
		pods, address := h.pods(), h.service("web").Spec.ClusterIP
		h.setReady(true, pods[:2]...)
		h.pass(5 * time.Second)
		h.Kernel.Do(func(r *agenttest.Rules) {
			r.Changed = func() { equal(h, "targets", len(targetsIn(r, address, 80)), 2) }
		})
		h.stop()
		h.must(os.Remove(h.StorePath()))
		h.setAway(true)
		h.start()
		h.pass(time.Minute)
		h.setAway(false)
		h.pass(time.Minute)
		h.wantTargets(address, 80, pods[:2]...)
		equal(h, "address", h.service("web").Spec.ClusterIP, address)
	})
}

func (h *host) pending(name string) string {
	for _, condition := range h.service(name).Status.Conditions {
		return condition.Message
	}
	return ""
}

func TestAPortIsNeverTakenFromSomebodyElse(t *testing.T) {
	onHost(t, func(h *host) {
		const balancer = "type: LoadBalancer"
		listen := func(listeners map[uint16]string) {
			h.Kernel.Do(func(r *agenttest.Rules) { r.Listeners = listeners })
			h.pass(3 * time.Second)
		}
		listen(map[uint16]string{80: "sshd (pid 1)"})
		h.apply(serviceYAML("b", balancer, port80), deploymentYAML("web", "v1", 1))
		equal(h, "why", h.pending("b"), "the host's port 80/TCP is held by sshd (pid 1)")
		h.wantEvent(h.service("b"), "PortUnavailable")
		h.wantTargets("", 80)
		h.wantTargets(h.service("b").Spec.ClusterIP, 80, h.pods()...)

		listen(nil)
		h.wantTargets("", 80, h.pods()...)
		h.apply(serviceYAML("a", balancer, port80))
		h.restart()
		equal(h, "why", []string{h.pending("a"), h.pending("b")}, []string{"the host's port 80/TCP is held by service default/b", ""})
		h.delete(h.service("b"))
		equal(h, "the external address", specs.Row(h.service("a"), time.Now())[3], "127.0.0.1")

		listen(map[uint16]string{80: "a process that starts later than berth"})
		h.wantTargets("", 80)
	})
}

func TestAHostPortIsForOnePodAtATime(t *testing.T) {
	onHost(t, func(h *host) {
		const ports = ", ports: [{containerPort: 8080, hostPort: 81}]"
		h.apply(podYAML("p", v1+ports))
		h.restart()
		h.apply(podYAML("q", "image: example.com/app:v2"+ports))
		h.wantPods("v1 Running", "v2 Pending")
		equal(h, "why", specs.PodCondition(h.pod("q"), corev1.PodScheduled).Message, "the host's port 81/TCP is held by pod default/p")
		h.wantTargets("", 81, h.pod("p"))
		h.delete(h.pod("p"))
		h.pass(time.Second)
		h.wantTargets("", 81, h.pod("q"))

		h.apply(serviceYAML("web", "type: LoadBalancer", "ports: [{port: 81}]"))
		h.stop()
		h.Reboot()
		h.start()
		h.wantTargets("", 81, h.pod("q"))
	})
}

func TestAServiceGivesWayToTheHostPortOfItsOwnPod(t *testing.T) {
	onHost(t, func(h *host) {
		h.apply(serviceYAML("web", "type: LoadBalancer", port80), deploymentYAML("web", "v1", 1, "      ports: [{containerPort: 8080, hostPort: 80}]", recreate))
		h.wantPods("v1 Running")
		h.wantTargets("", 80, h.pods()...)
	})
}

func TestPodsGetTheVariablesOfServices(t *testing.T) {
	onHost(t, func(h *host) {
		h.apply(podYAML("p", v1+`, args: ["$(MY_DB_SERVICE_HOST)"]`), serviceYAML("my-db", "clusterIP: 10.86.0.5", "ports: [{name: a-b, port: 53, protocol: UDP}]"))
		config := h.container(h.pod("p")).Config
		equal(h, "variables", slices.Concat(config.Args, config.Env), []string{
			"10.86.0.5", "MY_DB_SERVICE_HOST=10.86.0.5", "MY_DB_SERVICE_PORT=53", "MY_DB_PORT=udp://10.86.0.5:53", "MY_DB_SERVICE_PORT_A_B=53",
			"MY_DB_PORT_53_UDP=udp://10.86.0.5:53", "MY_DB_PORT_53_UDP_PROTO=udp", "MY_DB_PORT_53_UDP_PORT=53", "MY_DB_PORT_53_UDP_ADDR=10.86.0.5",
		})
	})
}
