package agent_test

import (
	"fmt"
	"os"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"berth/agent/agenttest"
	"berth/agent/client"
	"berth/specs"
)

// killAtCall kills the agent at one of the runtime's next checkpoints. disarm reports whether that was reached.
func (h *host) killAtCall(at int) (disarm func() bool) {
	calls, kill := 0, h.Kill
	h.Runtime.Do(func(w *agenttest.World) {
		w.Checkpoint = func() {
			calls++
			if calls == at {
				kill()
			}
		}
	})
	return func() (reached bool) {
		h.Runtime.Do(func(w *agenttest.World) { reached, w.Checkpoint = calls >= at, func() {} })
		return reached
	}
}

// TestKilledAtEveryCall ends the agent just before, and just after, each call
// that a rollout makes to the runtime, and asks the same questions every time.
func TestKilledAtEveryCall(t *testing.T) {
	t.Parallel()
	for at, reached := 1, true; reached; at++ {
		inBubble(t, func(h *host) {
			h.apply(deploymentYAML("web", "v1", 2), deploymentYAML("bystander", "v9", 1))
			bystander := idOf(h.pod(podOf(h, "bystander").Name))
			disarm := h.killAtCall(at)
			h.apply(deploymentYAML("web", "v2", 2), podYAML("once", "image: example.com/app:v3", "restartPolicy: Never"))
			reached = disarm()
			h.t.Logf("killed at call %d", at)

			h.restart()
			h.pass(time.Second)
			h.wantPods("v2 Running", "v2 Running", "v3 Running", "v9 Running")
			h.wantNoLeaks(4)
			equal(h, "processes ever started", h.starts(), 6)
			equal(h, "the bystander's container", idOf(podOf(h, "bystander")), bystander)
		})
		if !reached && at < 20 {
			t.Fatalf("a rollout made only %d calls", at)
		}
	}
}

func podOf(h *host, app string) *corev1.Pod {
	h.t.Helper()
	for _, p := range h.pods() {
		if p.Labels["app"] == app {
			return p
		}
	}
	h.t.Fatalf("no pod of %s", app)
	return nil
}

func TestARestartChangesNothing(t *testing.T) {
	onHost(t, func(h *host) {
		h.apply(deploymentYAML("web", "v1", 2, probed, "minReadySeconds: 60"))
		h.setReady(true, h.pods()...)
		h.pass(50 * time.Second)
		pods, running := h.pods(), h.running()
		h.restart()
		h.pass(5 * time.Second)
		equal(h, "pods", h.pods(), pods)
		equal(h, "containers", h.running(), running)
		h.pass(6 * time.Second)
		equal(h, "available, on the first agent's count", h.deployment("web").Status.AvailableReplicas, 2)
	})
}

func TestWhileContainerdIsUnavailable(t *testing.T) {
	onHost(t, func(h *host) {
		h.apply(deploymentYAML("web", "v1", 2, probed))
		h.setReady(true, h.pods()...)
		h.setAway(true)
		h.restart()
		h.touch(h.pods()[0], exit(1)) // with nobody listening
		h.apply(deploymentYAML("new", "v2", 1))
		h.pass(time.Minute)
		equal(h, "ready", h.deployment("web").Status.ReadyReplicas, 2)
		h.wantPods("v1 Running", "v1 Running", "v2 ContainerCreating")

		h.setAway(false)
		h.pass(time.Second)
		h.wantPods("v1 Running", "v1 Running", "v2 Running")
		equal(h, "restarts", []int32{h.restarts(h.pods()[0].Name), h.restarts(h.pods()[1].Name)}, []int32{1, 0})
	})
}

func TestALostEventOnlyDelays(t *testing.T) {
	onHost(t, func(h *host) {
		h.apply(podYAML("p", v1))
		id := idOf(h.pod("p"))
		h.Runtime.Do(func(w *agenttest.World) { w.Containers[id].Exit(1) })
		h.pass(30 * time.Second)
		equal(h, "restarts", h.restarts("p"), 1)
	})
}

func TestAfterAReboot(t *testing.T) {
	onHost(t, func(h *host) {
		h.apply(deploymentYAML("web", "v1", 1, probed), podYAML("once", "image: example.com/app:v2", "restartPolicy: Never"))
		h.setReady(true, podOf(h, "web"))
		h.stop()
		h.Reboot()
		h.start()
		h.wantPods("v1 Running", "v2 Unknown")
		equal(h, "ready", h.deployment("web").Status.ReadyReplicas, 0)
		equal(h, "phase of the pod that runs once", h.pod("once").Status.Phase, corev1.PodFailed)
		equal(h, "processes ever started", h.starts(), 3)
	})
}

func TestALostStoreStopsNothing(t *testing.T) {
	onHost(t, func(h *host) {
		manifests := []string{deploymentYAML("web", "v1", 3), podYAML("bare", v1)}
		h.apply(manifests...)
		h.touch(h.pod("bare"), exit(1))
		running := h.running()
		h.Runtime.Do(func(w *agenttest.World) {
			w.Containers["foreign"] = &agenttest.Container{}
			w.Containers["foreign"].ID = "foreign"
		})
		h.stop()
		h.must(os.Remove(h.StorePath()))
		h.start()
		h.pass(time.Hour)
		h.wantPods("v1 Running", "v1 Running", "v1 Running", "v1 Running")
		equal(h, "owners", len(podOf(h, "web").OwnerReferences), 0)
		equal(h, "restarts", h.restarts("bare"), 1)

		h.apply(manifests...)
		equal(h, "available", h.deployment("web").Status.AvailableReplicas, 3)
		equal(h, "containers", h.running(), running)
		h.Runtime.Do(func(w *agenttest.World) { equal(h, "containers, with the foreign one", len(w.Containers), 5) })
	})
}

func TestALostStoreWithContainerdUnavailableStopsNothingEither(t *testing.T) {
	onHost(t, func(h *host) {
		h.apply(deploymentYAML("web", "v1", 2))
		running := h.running()
		h.stop()
		h.must(os.Remove(h.StorePath()))
		h.setAway(true)
		h.start()
		h.apply(deploymentYAML("web", "v1", 2))
		h.setAway(false)
		h.pass(time.Minute)
		equal(h, "containers", h.running(), running)
		h.wantNoLeaks(2)
	})
}

func TestLabelsEditedWhileTheAgentIsDown(t *testing.T) {
	onHost(t, func(h *host) {
		h.apply(deploymentYAML("web", "v1", 1))
		p := h.pods()[0]
		// This write is committed, but never reaches the container. It must not be taken for an edit in reverse.
		h.setAway(true)
		h.label(p, "tier", "front")
		h.stop()
		h.Runtime.Do(func(w *agenttest.World) { w.Away = false; delete(w.Containers[idOf(p)].Labels, "app") })
		h.start()

		want := map[string]string{"tier": "front", "pod-template-hash": p.Labels["pod-template-hash"]}
		equal(h, "labels", h.pod(p.Name).Labels, want)
		equal(h, "the container's label", h.container(p).Labels["tier"], "front")
		equal(h, "pods", len(all[specs.Object](h, specs.Pods)), 2)
	})
}

func TestAClientFollowsOnAcrossARestart(t *testing.T) {
	onHost(t, func(h *host) {
		h.apply(deploymentYAML("a", "v1", 0), deploymentYAML("b", "v1", 0))
		var changeLog []string
		for changes, err := range h.api.Follow(h.t.Context(), client.Query{Kind: specs.Deployments}) {
			if err != nil {
				changeLog = append(changeLog, "error")
				break
			}
			for _, change := range changes {
				changeLog = append(changeLog, fmt.Sprint(change.Type, " ", change.Object.GetName()))
			}
			switch len(changeLog) {
			case 2:
				h.restart()
				h.delete(h.deployment("a"))
			case 3:
				h.label(h.deployment("b"), "tier", "front")
			default:
				h.stop()
			}
		}
		equal(h, "changes", changeLog, []string{"ADDED a", "ADDED b", "DELETED a", "MODIFIED b", "error"})
	})
}
