package agent_test

import (
	"fmt"
	"os"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"

	"berth/agent/agenttest"
	"berth/agent/pod"
	"berth/specs"
)

// runningNames returns the names of the containers that run.
func (h *host) runningNames() (names []string) {
	h.Runtime.Do(func(w *agenttest.World) {
		for _, c := range w.Containers {
			if c.State == pod.Running {
				names = append(names, c.Note.Container)
			}
		}
	})
	slices.Sort(names)
	return names
}

func (h *host) wantRunning(summary string, names ...string) {
	h.t.Helper()
	equal(h, "summary and running containers", append([]string{specs.PodSummary(h.pod("p"))}, h.runningNames()...), append([]string{summary}, names...))
}

func (h *host) statusOf(name string) corev1.ContainerStatus {
	statuses := specs.AllStatuses(h.pod("p"))
	return statuses[slices.IndexFunc(statuses, func(s corev1.ContainerStatus) bool { return s.Name == name })]
}

// touchNamed changes a container of the pod p from outside.
func (h *host) touchNamed(name string, change func(*agenttest.Container)) {
	h.Runtime.Change(pod.IDOf(h.statusOf(name).ContainerID), change)
	synctest.Wait()
}

func (h *host) signalsOf(name string) (signals []string) {
	h.touchNamed(name, func(c *agenttest.Container) { signals = c.Signals })
	return signals
}

func turnReady(c *agenttest.Container) { c.Ready = true }

const twoInits = "initContainers: [{name: first, " + v1 + "}, {name: second, " + v1 + "}]"

func TestInitContainersRunInOrderAndOnce(t *testing.T) {
	onHost(t, func(h *host) {
		h.apply(podYAML("p", v1, twoInits))
		h.wantRunning("Init:0/2", "first")
		h.touchNamed("first", exit(0))
		h.restart()
		h.wantRunning("Init:1/2", "second")
		h.touchNamed("second", exit(1))
		h.touchNamed("second", exit(1))
		h.wantRunning("Init:CrashLoopBackOff")
		equal(h, "phase", h.pod("p").Status.Phase, corev1.PodPending)
		h.pass(10 * time.Second)
		h.touchNamed("second", exit(0))
		h.wantRunning("Running", "app")
		h.wantNoLeaks(1)

		h.restart()
		h.touchNamed("app", exit(1))
		h.wantRunning("Running", "app")
		h.stop()
		h.must(os.Remove(h.StorePath()))
		h.start()
		h.wantRunning("Running", "app")
		equal(h, "starts", h.starts(), 6)
	})
}

func TestInitContainersRunAgainAfterAReboot(t *testing.T) {
	onHost(t, func(h *host) {
		h.apply(podYAML("p", v1, twoInits))
		for range 2 {
			equal(h, "running", h.runningNames(), []string{"first"})
			h.touchNamed("first", exit(0))
			equal(h, "running", h.runningNames(), []string{"second"})
			h.touchNamed("second", exit(0))
			h.wantRunning("Running", "app")
			h.stop()
			h.Reboot()
			h.start()
		}
	})
}

func TestAFailedInitContainerFailsAPodThatNeverRestarts(t *testing.T) {
	onHost(t, func(h *host) {
		h.apply(podYAML("p", v1, "restartPolicy: Never", "initContainers: [{name: side, restartPolicy: Always, "+v1+"}, {name: first, "+v1+"}]"))
		h.touchNamed("first", exit(1))
		equal(h, "phase", h.pod("p").Status.Phase, corev1.PodFailed)
		equal(h, "running", h.runningNames(), nil)
	})
}

func TestSidecarsStartFirstAndStopLast(t *testing.T) {
	onHost(t, func(h *host) {
		h.apply(podYAML("p", v1, "restartPolicy: Never", fmt.Sprintf(`initContainers: [
			{name: a, %[1]s, restartPolicy: Always, startupProbe: {exec: {command: [ready]}, periodSeconds: 1}}, {name: b, %[1]s, restartPolicy: Always}]`, v1)))
		h.wantRunning("Init:0/2", "a")
		h.touchNamed("a", turnReady)
		h.pass(time.Second)
		h.wantRunning("Running", "a", "app", "b")
		equal(h, "the READY column", specs.Row(h.pod("p"), time.Now())[1], "3/3")

		h.touchNamed("b", exit(0))
		h.wantRunning("Running", "a", "app", "b")
		h.touchNamed("app", exit(0))
		equal(h, "signals", [][]string{h.signalsOf("a"), h.signalsOf("b")}, [][]string{nil, {"SIGTERM"}})
		h.touchNamed("b", exit(1))
		equal(h, "signals", h.signalsOf("a"), []string{"SIGTERM"})
		h.touchNamed("a", exit(1))
		equal(h, "phase", h.pod("p").Status.Phase, corev1.PodSucceeded)
	}, stubborn)
}

func TestALivenessProbeRestartsAfterTheStartupProbeHasPassed(t *testing.T) {
	onHost(t, func(h *host) {
		h.apply(podYAML("p", v1+`, startupProbe: {exec: {command: [ready]}, periodSeconds: 10, failureThreshold: 6},
			livenessProbe: {exec: {command: [ready]}, periodSeconds: 1, failureThreshold: 2}`, "restartPolicy: OnFailure"))
		h.pass(50 * time.Second)
		equal(h, "restarts, started and ready", []any{h.restarts("p"), *h.statusOf("app").Started, h.statusOf("app").Ready}, []any{int32(0), false, false})
		h.pass(30 * time.Second)
		equal(h, "restarts after the startup probe's failures", h.restarts("p"), 1)

		h.touchNamed("app", turnReady)
		h.pass(20 * time.Second)
		equal(h, "ready", specs.IsReady(h.pod("p")), true)
		h.touchNamed("app", func(c *agenttest.Container) { c.Ready = false })
		h.pass(2 * time.Second)
		h.wantRunning("CrashLoopBackOff") // although it exited with 0
		h.wantEvent(h.pod("p"), "Unhealthy")
	})
}

func TestAPostStartHookHoldsUpItsContainerAndTheNext(t *testing.T) {
	onHost(t, func(h *host) {
		h.apply(podYAML("p", v1+", lifecycle: {postStart: {exec: {command: [sleep, '5']}}}}, {name: next, "+v1))
		h.pass(4 * time.Second)
		equal(h, "running and ready", []any{h.runningNames(), h.statusOf("app").Ready}, []any{[]string{"app"}, false})
		h.pass(time.Second)
		h.wantRunning("Running", "app", "next")
		h.restart()
		equal(h, "commands", h.container(h.pod("p")).Commands, []string{"sleep 5"})
	})
}

func TestAFailedPostStartHookCountsAsACrash(t *testing.T) {
	onHost(t, func(h *host) {
		h.apply(podYAML("p", v1+", lifecycle: {postStart: {exec: {command: [exit, '3']}}}"))
		h.wantRunning("CrashLoopBackOff")
		h.wantEvent(h.pod("p"), "FailedPostStartHook")
	})
}

func TestAPreStopHookComesBeforeTheSignal(t *testing.T) {
	for name, test := range map[string]struct{ sleep, signalAt, killAt time.Duration }{
		"within the grace period": {3, 3, 10}, "beyond it": {60, 10, 12},
	} {
		t.Run(name, func(t *testing.T) {
			onHost(t, func(h *host) {
				h.apply(podYAML("p", fmt.Sprintf("%s, lifecycle: {preStop: {exec: {command: [sleep, '%d']}}}", v1, test.sleep), "terminationGracePeriodSeconds: 10"))
				h.delete(h.pod("p"))
				h.pass(test.signalAt*time.Second - time.Millisecond)
				equal(h, "signals during the hook", h.signalsOf("app"), nil)
				h.pass((test.killAt - test.signalAt) * time.Second)
				equal(h, "signals after it", h.signalsOf("app"), []string{"SIGTERM"})
				h.pass(time.Millisecond)
				h.wantPods()
			}, stubborn)
		})
	}
}

func TestARestartOfTheAgentResetsNeitherAGracePeriodNorABackOff(t *testing.T) {
	onHost(t, func(h *host) {
		h.apply(podYAML("p", v1))
		for range 3 {
			h.touchNamed("app", exit(1))
			h.pass(20 * time.Second)
			h.restart()
		}
		h.touchNamed("app", exit(1))
		h.pass(39 * time.Second)
		h.wantRunning("CrashLoopBackOff")
		h.pass(time.Second)

		h.delete(h.pod("p"))
		h.pass(20 * time.Second)
		h.restart()
		h.pass(9 * time.Second)
		equal(h, "signals", h.signalsOf("app"), []string{"SIGTERM"})
		h.pass(time.Second)
		h.wantPods()
	}, stubborn)
}

func TestAPodThatWasStoppingGoesOnStoppingWhenTheStoreIsLost(t *testing.T) {
	onHost(t, func(h *host) {
		h.apply(podYAML("p", v1))
		h.delete(h.pod("p"))
		h.pass(2 * time.Second)
		h.stop()
		h.must(os.Remove(h.StorePath()))
		h.start()
		h.wantPods("v1 Terminating")
		h.pass(30 * time.Second)
		h.wantNoLeaks(0)
	}, stubborn)
}

func TestNoPodIsReadyAfterARebootUntilContainerdAnswers(t *testing.T) {
	onHost(t, func(h *host) {
		h.apply(deploymentYAML("web", "v1", 1))
		h.stop()
		h.Reboot()
		h.setAway(true)
		h.start()
		h.pass(time.Second)
		equal(h, "ready replicas", h.deployment("web").Status.ReadyReplicas, 0)
		h.wantEvent(h.pods()[0], "RuntimeAway")
		h.setAway(false)
		h.pass(time.Second)
		h.wantPods("v1 Running")
	})
}

func TestTerminationMessages(t *testing.T) {
	for name, test := range map[string]struct {
		policy, written string
		oom             bool
		want            []string
	}{
		"from the file": {"FallbackToLogsOnError", "no licence", false, []string{"Error", "no licence"}},
		"from the log":  {"FallbackToLogsOnError", "", false, []string{"Error", "example.com/app:v1 started\nattempt 0\n"}},
		"none":          {"File", "", true, []string{"OOMKilled", ""}},
	} {
		t.Run(name, func(t *testing.T) {
			onHost(t, func(h *host) {
				h.apply(podYAML("p", v1+", terminationMessagePolicy: "+test.policy, "restartPolicy: Never"))
				h.must(os.WriteFile(h.mounted("/dev/termination-log").Source, []byte(test.written), 0))
				h.touchNamed("app", func(c *agenttest.Container) { c.OOMKilled = test.oom; c.Exit(137) })
				ended := h.statusOf("app").State.Terminated
				equal(h, "reason and message", []string{ended.Reason, ended.Message}, test.want)
			})
		})
	}
}

func TestPodsStopGracefullyBeforeTheHostGoesDown(t *testing.T) {
	onHost(t, func(h *host) {
		h.apply(deploymentYAML("web", "v1", 2))
		began := time.Now()
		h.must(h.Agent.StopPods(h.t.Context()))
		equal(h, "seconds taken", time.Since(began)/time.Second, 30)
		h.pass(time.Minute)
		equal(h, "running", h.running(), nil)
		h.must(h.Agent.Ping(h.t.Context()))
		h.stop()
		h.Reboot()
		h.start()
		h.wantPods("v1 Running", "v1 Running")
	}, stubborn)
}

func TestAProbeThatCannotBeTriedRestartsNothing(t *testing.T) {
	onHost(t, func(h *host) {
		h.apply(podYAML("p", v1+", livenessProbe: {exec: {command: [missing]}}"), podYAML("q", v1+", startupProbe: {httpGet: {port: none}}"))
		h.pass(10 * time.Minute)
		equal(h, "starts", h.starts(), 2)
		h.wantEvent(h.pod("p"), "Unhealthy")
		h.wantEvent(h.pod("q"), "Unhealthy")
	})
}
