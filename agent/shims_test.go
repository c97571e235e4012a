package agent_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"berth/agent/agenttest"
	"berth/agent/pod"
	"berth/specs"
)

func stopShim(c *agenttest.Container) { c.ShimStopped = true }

// beforeCalls has the runtime call hook ahead of each call about a container.
func (h *host) beforeCalls(hook func(ctx context.Context, call string, c pod.Container)) {
	h.Runtime.Do(func(w *agenttest.World) { w.Before = hook })
}

// timesWarned is how often an object has had events with a reason.
func (h *host) timesWarned(about specs.Object, reason string) (n int32) {
	for _, e := range all[*corev1.Event](h, specs.Events) {
		if e.InvolvedObject.UID == about.GetUID() && e.Reason == reason && e.Type == corev1.EventTypeWarning {
			n += e.Count
		}
	}
	return n
}

func TestAPodServesOnUnderAHungShim(t *testing.T) {
	const execProbes = probed + "\n        livenessProbe: {exec: {command: [\"true\"]}, failureThreshold: 1}"
	for name, probes := range map[string]string{"no probe": "", "exec probes": execProbes} {
		t.Run(name, func(t *testing.T) {
			onHost(t, func(h *host) {
				h.apply(serviceYAML("web", port80), deploymentYAML("web", "v1", 1, probes))
				p, running := h.pods()[0], h.running()
				h.setReady(true, p)
				address := h.service("web").Spec.ClusterIP
				h.Kernel.Do(func(r *agenttest.Rules) {
					r.Changed = func() {
						if len(targetsIn(r, address, 80)) != 1 {
							t.Error("the pod has left its Service")
						}
					}
				})
				h.touch(p, stopShim)
				h.pass(10 * time.Minute)
				h.wantPods("v1 Unknown")
				equal(h, "warnings", h.timesWarned(p, "ContainerUnknown"), 1)

				h.restart()
				h.pass(time.Minute)
				h.wantTargets(address, 80, p)
				equal(h, "available", h.deployment("web").Status.AvailableReplicas, 1)
				h.touch(p, func(c *agenttest.Container) { c.ShimStopped = false })
				h.pass(10 * time.Second)
				h.wantPods("v1 Running")
				equal(h, "containers", h.running(), running)
			})
		})
	}
}

func TestAProbeDoesNotWaitForASlowShim(t *testing.T) {
	onHost(t, func(h *host) {
		h.apply(serviceYAML("web", port80), deploymentYAML("web", "v1", 1, probed))
		p, address := h.pods()[0], h.service("web").Spec.ClusterIP
		h.setReady(true, p)
		h.beforeCalls(func(ctx context.Context, call string, _ pod.Container) {
			if call == "Inspect" {
				<-ctx.Done()
			}
		})
		h.setReady(false, p)
		h.wantTargets(address, 80)
		h.setReady(true, p)
		h.wantTargets(address, 80, p)
	})
}

func TestAProcessThatDiesUnderAHungShimIsRestarted(t *testing.T) {
	onHost(t, func(h *host) {
		h.apply(serviceYAML("web", port80), deploymentYAML("web", "v1", 1))
		p, address := h.pods()[0], h.service("web").Spec.ClusterIP
		h.touch(p, stopShim)
		h.touch(p, exit(1))
		h.pass(20 * time.Second)
		h.wantTargets(address, 80)
		equal(h, "restarts while the shim may still tell the exit code", h.restarts(p.Name), 0)
		h.pass(20 * time.Second)
		h.wantTargets(address, 80, p)
		equal(h, "restarts", h.restarts(p.Name), 1)
		h.wantEvent(p, "ShimKilled")
		h.wantNoLeaks(1)
	})
}

func TestAContainerWhoseShimHangsBeforeItsStartIsReplaced(t *testing.T) {
	onHost(t, func(h *host) {
		h.Runtime.Do(func(w *agenttest.World) { w.Prepare = stopShim })
		h.apply(deploymentYAML("web", "v1", 1))
		h.Runtime.Do(func(w *agenttest.World) { w.Prepare = func(*agenttest.Container) {} })
		h.pass(20 * time.Second)
		equal(h, "ready", h.deployment("web").Status.ReadyReplicas, 0)
		h.pass(20 * time.Second)
		equal(h, "ready", h.deployment("web").Status.ReadyReplicas, 1)
		equal(h, "starts", h.starts(), 1)
		h.wantNoLeaks(1)
	})
}

func TestRecreateGetsRidOfAHungShimAfterTheGracePeriod(t *testing.T) {
	for name, hang := range map[string]func(*agenttest.Container){
		"process shown":  stopShim,
		"process hidden": func(c *agenttest.Container) { c.Hung = true },
	} {
		t.Run(name, func(t *testing.T) {
			onHost(t, func(h *host) {
				h.apply(deploymentYAML("web", "v1", 1, "    terminationGracePeriodSeconds: 300", recreate))
				old, running := h.pods()[0], h.running()
				h.touch(old, hang)
				h.apply(deploymentYAML("web", "v2", 1, recreate))
				h.pass(299 * time.Second)
				h.wantPods("v1 Unknown")
				equal(h, "containers", h.running(), running)
				h.pass(30 * time.Second)
				h.wantPods("v2 Running")
				h.wantEvent(old, "ShimKilled")
				h.wantNoLeaks(1)
			}, stubborn)
		})
	}
}

func TestAShimThatMissesAKillIsKilled(t *testing.T) {
	onHost(t, func(h *host) {
		h.apply(podYAML("p", v1))
		h.beforeCalls(func(_ context.Context, call string, c pod.Container) {
			if call == "Inspect" && c.State == pod.Exited {
				h.Runtime.Do(func(w *agenttest.World) { w.Containers[c.ID].State = pod.Running })
			}
		})
		h.delete(h.pod("p"))
		h.pass(2 * time.Minute)
		h.wantPods()
		h.wantNoLeaks(0)
	})
}

const withDatabase = "{apiVersion: v1, kind: Pod, metadata: {name: p}, spec: {terminationGracePeriodSeconds: 600, %s, " +
	"containers: [{name: app, " + v1 + "}, {name: db, " + v1 + "}]}}"

// stopSharedShim stops the shim of the pod p, for all its containers.
func (h *host) stopSharedShim() {
	id := idOf(h.pod("p"))
	h.Runtime.Do(func(w *agenttest.World) {
		for _, c := range w.UnderShimOf(id) {
			stopShim(c)
		}
	})
}

func TestTheOthersUnderAHungShimAreStoppedGracefully(t *testing.T) {
	for name, test := range map[string]struct {
		manifest string
		deleted  bool
	}{
		"for a restart": {fmt.Sprintf(withDatabase, "restartPolicy: Always"), false},
		"in a deletion": {fmt.Sprintf(withDatabase, "restartPolicy: Always"), true},
		"as a sidecar": {podYAML("p", v1, "terminationGracePeriodSeconds: 600",
			"initContainers: [{name: db, restartPolicy: Always, "+v1+"}]"), true},
	} {
		t.Run(name, func(t *testing.T) {
			onHost(t, func(h *host) {
				h.apply(test.manifest)
				p := h.pod("p")
				h.stopSharedShim()
				if test.deleted {
					h.delete(p)
				}
				h.touchNamed("app", exit(0))
				h.pass(5 * time.Minute)
				equal(h, "running", h.runningNames(), []string{"db"})
				equal(h, "signals", h.signalsOf("db"), []string{"SIGTERM"})

				h.touchNamed("db", exit(0))
				h.pass(time.Minute)
				h.wantEvent(p, "ShimKilled")
				if test.deleted {
					h.wantPods()
				} else {
					h.wantRunning("Running", "app", "db")
				}
			}, stubborn)
		})
	}
}

func TestAHungSharedShimIsKilledAfterTheOthersGracePeriod(t *testing.T) {
	onHost(t, func(h *host) {
		h.apply(fmt.Sprintf(withDatabase, "restartPolicy: Always"))
		h.stopSharedShim()
		h.touchNamed("app", exit(1))
		h.pass(12 * time.Minute)
		h.wantRunning("Running", "app", "db")
		equal(h, "starts", h.starts(), 4)
	}, stubborn)
}

func TestAnExitThatNeedsNoRestartKillsNoHungSharedShim(t *testing.T) {
	onHost(t, func(h *host) {
		h.apply(fmt.Sprintf(withDatabase, "restartPolicy: Never"))
		h.debug("shell", "stdin: true")
		h.stopSharedShim()
		h.touchEphemeral("shell", exit(0))
		h.touchNamed("app", exit(0))
		h.pass(15 * time.Minute)
		equal(h, "running", h.runningNames(), []string{"db"})
		equal(h, "signals", h.signalsOf("db"), nil)

		h.touchNamed("db", exit(0))
		h.pass(2 * time.Minute)
		equal(h, "phase", h.pod("p").Status.Phase, corev1.PodFailed)
	})
}
