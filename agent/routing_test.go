package agent_test

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"berth/agent/agenttest"
	"berth/agent/network"
	"berth/specs"
	"berth/store"
)

const webIP = "10.86.0.10"

// startWeb starts the bystander of these tests.
func (h *host) startWeb() {
	h.apply(serviceYAML("web", port80, "clusterIP: "+webIP), deploymentYAML("web", "v1", 2))
}

// wantWebToRoll checks that the bystander rolls out, gets its traffic and hears of no failure.
func (h *host) wantWebToRoll(version string) {
	h.t.Helper()
	h.apply(deploymentYAML("web", version, 2))
	h.pass(5 * time.Second)
	pods := slices.DeleteFunc(h.pods(), func(p *corev1.Pod) bool { return p.Labels["app"] != "web" })
	var got []string
	for _, p := range pods {
		got = append(got, fmt.Sprint(versionOf(p.Spec), " ", specs.IsReady(p)))
	}
	equal(h, "the bystander's pods", got, []string{version + " true", version + " true"})
	h.wantTargets(webIP, 80, pods...)
	equal(h, "the bystander's events", h.reasons(h.service("web")), nil)
}

// wantWarning checks that exactly one of an object's warnings has a text, and that it was given at most so often.
func (h *host) wantWarning(about specs.Object, text string, most int32) {
	h.t.Helper()
	var messages []string
	found := 0
	for _, e := range all[*corev1.Event](h, specs.Events) {
		if e.InvolvedObject.UID == about.GetUID() && e.Type == corev1.EventTypeWarning {
			messages = append(messages, fmt.Sprint(e.Count, " times: ", e.Message))
			if strings.Contains(e.Message, text) && e.Count <= most {
				found++
			}
		}
	}
	if found != 1 {
		h.t.Fatalf("want one warning with %q, at most %d times, among %q", text, most, messages)
	}
}

// storeUnchecked changes an object past the API's checks, as another release may have.
func storeUnchecked[T specs.Object](h *host, obj T, change func(T)) {
	h.t.Helper()
	h.must(h.Store.Update(func(tx *store.Tx) error {
		record, _ := tx.Get(specs.KeyOf(obj))
		record.Object = specs.Copy(record.Object)
		change(record.Object.(T))
		tx.Put(record)
		return nil
	}))
}

// frontendsOn lists where the kernel takes a port's traffic, and the port that it sends it to.
func (h *host) frontendsOn(port uint16) (frontends []string) {
	h.Kernel.Do(func(r *agenttest.Rules) {
		for _, f := range r.Forwards {
			for _, frontend := range f.Fronts {
				if frontend.Port != port {
					continue
				}
				address := "*"
				if frontend.Address.IsValid() {
					address = frontend.Address.String()
				}
				frontends = append(frontends, fmt.Sprint(address, " to ", f.Endpoints[0].Port()))
			}
		}
	})
	slices.Sort(frontends)
	return frontends
}

func TestAHostIPConcernsItsOwnPodAlone(t *testing.T) {
	const notPublished = "the hostPort 81/TCP is not published"
	for hostIPs, want := range map[string]struct {
		frontends []string
		warning   string
	}{
		"::1":              {nil, notPublished},
		"2001:db8::1":      {nil, notPublished},
		"fe80::1%eth0":     {nil, notPublished},
		"::%eth0":          {nil, notPublished},
		"localhost":        {nil, notPublished},
		"::":               {[]string{"* to 8080"}, ""},
		"0.0.0.0 ::":       {[]string{"* to 8080"}, ""},
		":: 0.0.0.0":       {[]string{"* to 8081"}, ""},
		"127.0.0.1 ::1":    {[]string{"127.0.0.1 to 8080"}, ""},
		"127.0.0.1 ::":     {[]string{"127.0.0.1 to 8080"}, ""},
		"::ffff:192.0.2.1": {[]string{"192.0.2.1 to 8080"}, ""},
		"::ffff:0.0.0.0":   {[]string{"* to 8080"}, ""},
	} {
		t.Run(hostIPs, func(t *testing.T) {
			onHost(t, func(h *host) {
				h.startWeb()
				h.apply(podYAML("odd", v1))
				storeUnchecked(h, h.pod("odd"), func(p *corev1.Pod) {
					for i, hostIP := range strings.Fields(hostIPs) {
						p.Spec.Containers[0].Ports = append(p.Spec.Containers[0].Ports, corev1.ContainerPort{
							HostIP: hostIP, HostPort: 81, ContainerPort: int32(8080 + i), Protocol: corev1.ProtocolTCP,
						})
					}
				})
				h.restart()
				h.wantWebToRoll("v2")
				h.pass(5 * time.Minute)
				equal(h, "frontends", h.frontendsOn(81), want.frontends)
				equal(h, "ready", specs.IsReady(h.pod("odd")), true)
				if want.warning != "" {
					h.wantWarning(h.pod("odd"), want.warning, 1)
				}
			})
		})
	}
}

func TestWhatTheKernelRefusesConcernsOneServiceAlone(t *testing.T) {
	affinity := func(config *corev1.SessionAffinityConfig) func(*corev1.ServiceSpec) {
		return func(s *corev1.ServiceSpec) {
			s.SessionAffinity, s.SessionAffinityConfig = corev1.ServiceAffinityClientIP, config
		}
	}
	negative := &corev1.SessionAffinityConfig{ClientIP: &corev1.ClientIPConfig{TimeoutSeconds: new(int32(-1))}}
	for why, corrupt := range map[string]func(*corev1.ServiceSpec){
		`"SCTP" is neither TCP nor UDP`: func(s *corev1.ServiceSpec) { s.Ports[0].Protocol = corev1.ProtocolSCTP },
		"needs a port":                  func(s *corev1.ServiceSpec) { s.Ports[0].Port = 65536 + 80 },
		"[fd00::1]:80":                  func(s *corev1.ServiceSpec) { s.ClusterIP = "fd00::1" },
		"affinity -1s is out of range":  affinity(negative),
		"panic at services.go":          affinity(nil),
		"is the ClusterIP of service":   func(s *corev1.ServiceSpec) { s.ExternalIPs = []string{"::ffff:" + webIP} },
		"must have at most 256 items":   func(s *corev1.ServiceSpec) { s.ExternalIPs = make([]string, 257) },
	} {
		t.Run(why, func(t *testing.T) {
			onHost(t, func(h *host) {
				h.apply(serviceYAML("odd", port80))
				h.startWeb()
				valid := h.service("odd").Spec
				storeUnchecked(h, h.service("odd"), func(s *corev1.Service) { corrupt(&s.Spec) })
				h.wantWebToRoll("v2")
				h.pass(5 * time.Minute)
				h.wantWarning(h.service("odd"), why, 1)
				h.restart()
				h.wantWebToRoll("v3")
				if got := h.pending("odd"); !strings.Contains(got, why) {
					t.Errorf("its condition says %q", got)
				}

				storeUnchecked(h, h.service("odd"), func(s *corev1.Service) { s.Spec = valid })
				equal(h, "its condition after the repair", h.pending("odd"), "")
				h.wantTargets(valid.ClusterIP, 80, h.pods()...)
			})
		})
	}
}

func TestAServicesOtherPortsOutliveOneThatIsRefused(t *testing.T) {
	onHost(t, func(h *host) {
		h.startWeb()
		h.apply(serviceYAML("odd", port80))
		storeUnchecked(h, h.service("odd"), func(s *corev1.Service) {
			sctp := corev1.ServicePort{Port: 90, Protocol: corev1.ProtocolSCTP, TargetPort: intstr.FromInt32(90)}
			s.Spec.Ports = append(s.Spec.Ports, sctp)
		})
		h.wantWarning(h.service("odd"), "its port 90/SCTP is not forwarded", 1)
		h.wantTargets(h.service("odd").Spec.ClusterIP, 80, h.pods()...)
	})
}

func TestAHostPortGivesWayToAClusterIP(t *testing.T) {
	onHost(t, func(h *host) {
		h.apply(podYAML("odd", v1+", ports: [{containerPort: 8080, hostPort: 80, hostIP: "+webIP+"}]"))
		h.startWeb()
		h.wantWebToRoll("v2")
		h.wantWarning(h.pod("odd"), webIP+" is the ClusterIP of service default/web", 1)
		h.restart()
		h.wantWebToRoll("v3")
	})
}

func TestAPanicOverOneForwardConcernsItsOwnerAlone(t *testing.T) {
	onHost(t, func(h *host) {
		h.Kernel.Do(func(r *agenttest.Rules) {
			r.Checking = func(f network.Forward) {
				if f.Fronts[0].Port == 13 {
					panic("unlucky")
				}
			}
		})
		h.startWeb()
		h.apply(serviceYAML("odd", "ports: [{port: 13}]"))
		h.apply(podYAML("odd", v1+", ports: [{containerPort: 1, hostPort: 13}]"))
		h.wantWebToRoll("v2")
		h.wantWarning(h.service("odd"), "unlucky", 1)
		h.wantWarning(h.pod("odd"), "unlucky", 1)
		h.restart()
		h.wantWebToRoll("v3")
	})
}

func TestAPanicInTheSearchForAListenerLeavesThePortAlone(t *testing.T) {
	onHost(t, func(h *host) {
		h.Kernel.Do(func(r *agenttest.Rules) {
			r.Listeners, r.Searching = map[uint16]string{22: "sshd (pid 1)"}, func() { panic("unlucky") }
		})
		h.startWeb()
		h.apply(serviceYAML("ssh", "type: LoadBalancer, ports: [{port: 22}]"))
		h.wantWebToRoll("v2")
		h.wantTargets("", 22)
		equal(h, "why", h.pending("ssh"), "the host's port 22/TCP is held by a process of the host")
	})
}

// holdSearches has every search for a listener last until release is called.
func (h *host) holdSearches() (release func()) {
	over := make(chan struct{})
	h.Kernel.Do(func(r *agenttest.Rules) {
		r.Listeners, r.Searching = map[uint16]string{22: "sshd (pid 1)", 23: "telnetd (pid 2)"}, func() { <-over }
	})
	return sync.OnceFunc(func() { close(over) })
}

// A search under a lock hangs this test.
func TestTheSearchForAListenerHoldsUpNobodyElse(t *testing.T) {
	onHost(t, func(h *host) {
		h.startWeb()
		h.apply(serviceYAML("ssh", "type: LoadBalancer, ports: [{port: 22, targetPort: 8080}]"))
		release := h.holdSearches()
		defer release()
		h.apply(podYAML("telnet", v1+", ports: [{containerPort: 23, hostPort: 23}]"))
		h.wantWebToRoll("v2")
		h.wantTargets("", 22)

		release()
		h.pass(time.Second)
		h.wantWarning(h.service("ssh"), "held by", 1)
		equal(h, "why", h.pending("ssh"), "the host's port 22/TCP is held by sshd (pid 1)")
		h.wantWarning(h.pod("telnet"), "held by telnetd (pid 2)", 1)
	})
}

// A search inside the store's transaction hangs this test.
func TestAnApplyThatSearchesForAListenerHoldsUpNoOther(t *testing.T) {
	onHost(t, func(h *host) {
		h.startWeb()
		release := h.holdSearches()
		defer release()
		var reader specs.Reader
		const balancer = "type: LoadBalancer"
		reader.Read("test", strings.NewReader(strings.Join([]string{
			serviceYAML("ssh", balancer, "ports: [{port: 22}]"),
			serviceYAML("first", balancer, port80),
			serviceYAML("second", balancer, port80),
		}, "\n---\n")))
		var warnings []string
		var applying sync.WaitGroup
		applying.Go(func() {
			results, err := h.api.Apply(h.t.Context(), reader.Manifests)
			if err != nil {
				t.Error(err)
			}
			for _, result := range results {
				for _, warning := range result.Warnings {
					warnings = append(warnings, warning[strings.Index(warning, "Service"):])
				}
			}
		})
		h.pass(time.Second)
		h.wantWebToRoll("v2")
		release()
		applying.Wait()
		equal(h, "warnings", warnings, []string{
			`Service "ssh": it stays pending: the host's port 22/TCP is held by sshd (pid 1)`,
			`Service "second": it stays pending: the host's port 80/TCP is held by service default/first`,
		})
	})
}

func TestAResyncRestoresLostForwardsAndStoresNothing(t *testing.T) {
	onHost(t, func(h *host) {
		h.startWeb()
		h.apply(podYAML("p", v1+", ports: [{containerPort: 8080, hostPort: 81}]"))
		h.pass(time.Second)
		_, before := h.Store.List(specs.Services, "")
		h.must(h.Kernel.Replace(nil))
		h.wantTargets(webIP, 80)
		h.pass(time.Minute)
		h.wantTargets(webIP, 80, h.pods()[:2]...)
		h.wantTargets("", 81, h.pod("p"))
		_, after := h.Store.List(specs.Services, "")
		equal(h, "the store's version", after, before)
	})
}
