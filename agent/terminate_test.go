package agent_test

import (
	"errors"
	"os"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"berth/agent/agenttest"
	"berth/agent/pod"
	"berth/agent/traffic"
	"berth/specs"
)

var evicted = specs.Termination{Reason: "Evicted", Message: "The node was low on memory."}

func evictedWithin(seconds int64) specs.Termination {
	request := evicted
	request.GraceSeconds = &seconds
	return request
}

func (h *host) terminate(name string, request specs.Termination) {
	h.t.Helper()
	h.must(h.Agent.Terminate(h.pod(name), request))
}

// wantEvicted checks a pod's final status, and its STATUS column.
func (h *host) wantEvicted(name string) {
	h.t.Helper()
	p := h.pod(name)
	equal(h, "phase, reason, message and column",
		[]string{string(p.Status.Phase), p.Status.Reason, p.Status.Message, specs.Row(p, time.Now())[2]},
		[]string{"Failed", evicted.Reason, evicted.Message, evicted.Reason})
}

func TestATerminatedPodFailsAndKeepsItsRecordAndLogs(t *testing.T) {
	for _, policy := range []string{"Always", "OnFailure", "Never"} {
		t.Run(policy, func(t *testing.T) {
			onHost(t, func(h *host) {
				h.apply(podYAML("p", v1, "restartPolicy: "+policy))
				h.terminate("p", evicted)
				h.wantEvicted("p")
				equal(h, "exit code", h.statusOf("app").State.Terminated.ExitCode, 0)
				h.restart()
				h.wantNoWrites(10 * time.Minute)
				h.wantEvicted("p")
				sandboxes, _ := h.Sandboxes.List()
				equal(h, "starts, running containers and sandboxes", []int{h.starts(), len(h.running()), len(sandboxes)}, []int{1, 0, 0})
				equal(h, "log", h.read(h.Logs().Path(idOf(h.pod("p")))), "example.com/app:v1 started\nattempt 0\n")
				h.delete(h.pod("p"))
				h.wantNoLeaks(0)
			})
		})
	}
}

func TestATerminatedPodLeavesItsServicesAndIsReplaced(t *testing.T) {
	for kind, workload := range map[string]string{"Deployment": deploymentYAML("web", "v1", 2), "CloneSet": cloneSetInPlace("v1", 2)} {
		t.Run(kind, func(t *testing.T) {
			onHost(t, func(h *host) {
				h.apply(serviceYAML("web", port80, "publishNotReadyAddresses: true"), workload)
				h.pass(time.Second)
				address, pods := h.service("web").Spec.ClusterIP, h.pods()
				h.watchOrder(address, 1)
				h.terminate(pods[0].Name, evicted)
				h.wantTargets(address, 80, pods[1])
				equal(h, "ready", specs.IsReady(h.pod(pods[0].Name)), false)
				h.pass(traffic.DefaultDrain)
				equal(h, "signals", h.container(pods[0]).Signals, []string{"SIGTERM"})
				h.restart()
				h.wantTargets(address, 80, pods[1])
				h.pass(time.Minute)
				h.wantEvicted(pods[0].Name)
				h.wantPods("v1 Evicted", "v1 Running", "v1 Running")
				h.wantTargets(address, 80, h.pods()[1:]...)
			}, stubborn)
		})
	}
}

func TestATerminatedPodRunsItsHookAndStopsItsSidecarLast(t *testing.T) {
	onHost(t, func(h *host) {
		h.apply(podYAML("p", v1+", lifecycle: {preStop: {exec: {command: [sleep, '3']}}}",
			"initContainers: [{name: side, restartPolicy: Always, "+v1+"}]"))
		h.terminate("p", evicted)
		h.pass(3*time.Second - time.Millisecond)
		equal(h, "signals during the hook", h.signalsOf("app"), nil)
		h.pass(time.Millisecond)
		equal(h, "signals after it", [][]string{h.signalsOf("app"), h.signalsOf("side")}, [][]string{{"SIGTERM"}, nil})
		h.touchNamed("app", exit(0))
		equal(h, "the sidecar's signals", h.signalsOf("side"), []string{"SIGTERM"})
		equal(h, "phase while the sidecar runs", h.pod("p").Status.Phase, corev1.PodRunning)
		h.touchNamed("side", exit(0))
		h.wantEvicted("p")
	}, stubborn)
}

func TestATerminationOnlyShortensTheGracePeriod(t *testing.T) {
	deleteWithin := func(h *host, seconds int64) {
		h.must(h.api.Delete(h.t.Context(), key(specs.Pods, "p"), metav1.DeleteOptions{GracePeriodSeconds: &seconds}))
	}
	for name, test := range map[string]struct {
		first  specs.Termination
		then   func(*host)
		killAt time.Duration
	}{
		"the pod's own":     {evicted, func(*host) {}, 30},
		"shorter":           {evictedWithin(10), func(*host) {}, 10},
		"longer":            {evictedWithin(90), func(*host) {}, 30},
		"a shorter second":  {evicted, func(h *host) { h.terminate("p", specs.Termination{Reason: "Other", GraceSeconds: new(int64(10))}) }, 10},
		"a longer second":   {evictedWithin(10), func(h *host) { h.terminate("p", evictedWithin(20)) }, 10},
		"a short deletion":  {evictedWithin(20), func(h *host) { deleteWithin(h, 10) }, 10},
		"a long deletion":   {evictedWithin(10), func(h *host) { deleteWithin(h, 90) }, 10},
		"a restart":         {evictedWithin(10), (*host).restart, 10},
		"an edit, restart":  {evictedWithin(10), func(h *host) { h.label(h.pod("p"), "a", "b"); h.restart() }, 10},
		"an apply, restart": {evictedWithin(10), func(h *host) { h.apply(podYAML("p", "image: example.com/app:v2")); h.restart() }, 10},
	} {
		t.Run(name, func(t *testing.T) {
			onHost(t, func(h *host) {
				h.apply(podYAML("p", v1))
				h.touchNamed("app", func(c *agenttest.Container) { c.Stuck = true }) // so that a deleted pod keeps its record
				h.terminate("p", test.first)
				h.pass(5 * time.Second)
				test.then(h)
				h.pass((test.killAt-5)*time.Second - time.Millisecond)
				equal(h, "signals", h.signalsOf("app"), []string{"SIGTERM"})
				h.pass(time.Millisecond)
				equal(h, "signals", h.signalsOf("app"), []string{"SIGTERM", "SIGKILL"})
				h.wantEvicted("p")
				equal(h, "starts", h.starts(), 1)
			}, stubborn)
		})
	}
}

func TestNoGracePeriodStillLeavesTimeForTheHookAndTheSignal(t *testing.T) {
	onHost(t, func(h *host) {
		h.apply(podYAML("p", v1+", lifecycle: {preStop: {exec: {command: [sleep, '3']}}}"))
		h.terminate("p", evictedWithin(0))
		equal(h, "commands", h.container(h.pod("p")).Commands, []string{"sleep 3"})
		h.pass(3*time.Second - time.Millisecond)
		equal(h, "signals", h.signalsOf("app"), []string{"SIGTERM"})
		h.pass(time.Millisecond)
		h.wantEvicted("p")
		equal(h, "exit code", h.statusOf("app").State.Terminated.ExitCode, 137)
	}, stubborn)
}

func TestAPodThatIsNotRunningCanBeTerminated(t *testing.T) {
	for name, test := range map[string]struct {
		prepare func(*host)
		starts  int
	}{
		"pulling": {func(h *host) {
			h.slowRegistry(nil)
			h.apply(podYAML("p", v1))
		}, 0},
		"unschedulable": {func(h *host) {
			h.apply(podYAML("p", v1+", volumeMounts: [{name: d, mountPath: /d}]", "volumes: [{name: d, persistentVolumeClaim: {claimName: d}}]"))
		}, 0},
		"queued to start": {func(h *host) {
			h.slowStarts("slow", time.Second)
			h.apply(deploymentYAML("slow", "v1", parallelStarts))
			h.apply(podYAML("p", v1))
		}, parallelStarts},
		"being created": {func(h *host) { // its first container is past stopping, but not its second
			h.slowStarts("p", time.Second)
			h.apply(podYAML("p", v1+"}, {name: second, "+v1))
		}, 1},
		"containerd is unavailable": {func(h *host) {
			h.setAway(true)
			h.apply(podYAML("p", v1))
		}, 0},
		"initializing": {func(h *host) { h.apply(podYAML("p", v1, twoInits)) }, 1},
		"backing off": {func(h *host) {
			h.apply(podYAML("p", v1))
			h.touchNamed("app", exit(1))
			h.touchNamed("app", exit(1))
		}, 2},
	} {
		t.Run(name, func(t *testing.T) {
			onHost(t, func(h *host) {
				test.prepare(h)
				h.terminate("p", evicted)
				h.setAway(false)
				h.apply(claimYAML)
				h.pass(time.Minute)
				h.wantEvicted("p")
				equal(h, "starts", h.starts(), test.starts)
			})
		})
	}
}

func TestATerminationSurvivesAKillAtEveryCall(t *testing.T) {
	t.Parallel()
	for at, reached := 1, true; reached; at++ {
		for _, reboot := range []bool{false, true} {
			inBubble(t, func(h *host) {
				h.apply(deploymentYAML("web", "v1", 1))
				p := h.pods()[0]
				disarm := h.killAtCall(at)
				h.terminate(p.Name, evictedWithin(5))
				h.pass(10 * time.Second)
				reached = disarm()
				h.t.Logf("killed at call %d; reboot: %t", at, reboot)

				h.stop()
				if reboot {
					h.Reboot()
				}
				h.start()
				h.pass(10 * time.Second)
				h.wantEvicted(p.Name)
				h.wantPods("v1 Evicted", "v1 Running")
				equal(h, "restarts and running containers", []int{int(h.restarts(p.Name)), len(h.running())}, []int{0, 1})
			}, stubborn)
		}
		if !reached && at < 8 {
			t.Fatalf("a termination made only %d calls", at)
		}
	}
}

func TestATerminationThatNoWorkerSawIsCompletedByTheNextAgent(t *testing.T) {
	onHost(t, func(h *host) {
		h.apply(podYAML("p", v1))
		p := h.pod("p")
		h.Kill()
		h.pass(0)
		h.must(h.Agent.Terminate(p, evicted))
		equal(h, "running", len(h.running()), 1)
		h.restart()
		h.wantEvicted("p")
	})
}

func TestASlowTerminationGoesOnWhenTheStoreIsLost(t *testing.T) {
	onHost(t, func(h *host) {
		h.apply(podYAML("p", v1))
		h.terminate("p", evicted)
		h.pass(2 * time.Second)
		h.stop()
		h.must(os.Remove(h.StorePath()))
		h.start()
		h.pass(time.Minute)
		h.wantEvicted("p")
		equal(h, "starts", h.starts(), 1)
	}, stubborn)
}

func TestTerminateLeavesOtherPodsAlone(t *testing.T) {
	onHost(t, func(h *host) {
		h.apply(podYAML("p", v1), podYAML("done", v1, "restartPolicy: Never"))
		h.touch(h.pod("done"), exit(0))
		earlier := h.pod("p")
		h.delete(earlier)
		h.apply(podYAML("p", v1))
		if err := h.Agent.Terminate(earlier, evicted); !errors.Is(err, pod.ErrNotFound) {
			t.Errorf("for an earlier pod of the same name: got %v", err)
		}
		h.terminate("done", evicted)
		h.pass(time.Minute)
		h.wantPods("v1 Running", "v1 Completed")
	})
}
