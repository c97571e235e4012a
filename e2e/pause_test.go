package e2e

import (
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"
)

// pair is a pod with a server and a second container.
func pair(name string, more ...string) string {
	return fmt.Sprintf(`{apiVersion: v1, kind: Pod, metadata: {name: %s}, spec: {terminationGracePeriodSeconds: 1,
		containers: [{name: app, %s}, {name: other, image: "localhost/demo:v1", args: [sleep]}], %s}}`,
		name, httpServer, strings.Join(more, ", "))
}

func (h *host) awaitRestarts(pod string, want ...int32) {
	h.Helper()
	eventually(h, "restarts", func() (restarts []int32) {
		for _, status := range h.pod(pod).Status.ContainerStatuses {
			if status.Ready {
				restarts = append(restarts, status.RestartCount)
			}
		}
		return restarts
	}, want)
}

func (h *host) pauseOf(pod string) int { return h.running()[string(h.pod(pod).UID)+".pause"] }

func TestASharedProcessNamespace(t *testing.T) {
	onHost(t, func(h *host) {
		h.deploy(pair("p", "shareProcessNamespace: true"))
		namespaces := func() map[string]int {
			processes := map[string]int{}
			for _, pid := range h.running() {
				namespace, _ := os.Readlink(fmt.Sprintf("/proc/%d/ns/pid", pid))
				processes[namespace]++
			}
			return processes
		}
		shared := h.getFrom(h.pod("p"), "/link?/proc/self/ns/pid")
		equal(h, "processes by namespace", namespaces(), map[string]int{shared: 3})
		status := h.getFrom(h.pod("p"), "/read?/proc/1/status")
		h.contains(status, "Name:\tpause\n", "Uid:\t65535\t", "CapBnd:\t0000000000000000", "NoNewPrivs:\t1")

		// The shell ends at once, so PID 1 inherits its child.
		pause := h.pauseOf("p")
		h.run("nsenter", "--target", fmt.Sprint(pause), "--pid", "sh", "-c", "sleep 0.1 &")
		eventually(h, "orphans", func() string { return h.run("sh", "-c", fmt.Sprintf("cat /proc/%d/task/*/children", pause)) }, "")

		app := h.running()[idOf(h.pod("p"))]
		h.kill(h.agent)
		h.must(syscall.Kill(app, syscall.SIGKILL))
		h.startAgent()
		h.awaitRestarts("p", 1, 0)
		equal(h, "after one container's restart", namespaces(), map[string]int{shared: 3})

		h.deploy(pair("q", "shareProcessNamespace: true"))
		h.must(syscall.Kill(h.pauseOf("q"), syscall.SIGTERM))
		h.awaitRestarts("q", 1, 1)
		equal(h, "after the end of PID 1", namespaces()[h.getFrom(h.pod("q"), "/link?/proc/self/ns/pid")], 3)
		h.berth("delete", "pod", "q")
		equal(h, "containers", len(strings.Fields(h.ctr("containers", "ls", "-q"))), 3)

		h.ctr("containers", "create", "localhost/demo:v1", "of-a-pod-that-is-gone.pause")
		h.kill(h.agent)
		h.startAgent()
		eventually(h, "containers", func() int { return len(strings.Fields(h.ctr("containers", "ls", "-q"))) }, 3)
		h.kill(h.agent)
		h.berth("reset", "--yes")
		equal(h, "containers after a reset", h.ctr("containers", "ls", "-q"), "")
	})
}

// runc's shim stands in for gVisor's here, so this shows what berth asks of that shim, and not what gVisor makes of it.
func TestAGVisorPodIsOneSandbox(t *testing.T) {
	onBareHost(t, func(h *host) {
		h.must(os.Symlink(strings.TrimSpace(h.run("which", "containerd-shim-runc-v2")), h.folder+"/containerd-shim-runsc-v1"))
		h.Setenv("PATH", h.folder+":"+os.Getenv("PATH"))
		h.startContainerd()
		h.startAgent("--runtime-class", "gvisor=io.containerd.runsc.v1")
		h.importImages()
		h.deploy(barePod("p", httpServer+", resources: {limits: {memory: 64Mi}}", `runtimeClassName: gvisor,
			initContainers: [{name: init, image: "localhost/demo:v1", args: [exit, "0"], resources: {limits: {memory: 32Mi}}}]`))
		pause, app := string(h.pod("p").UID)+".pause", idOf(h.pod("p"))
		h.contains(h.ctr("containers", "info", pause), `container-type": "sandbox"`, `"limit": 67108864`, `/net"`)
		h.contains(h.ctr("containers", "info", app), `container-type": "container"`, `sandbox-id": "`+pause)

		h.ctr("tasks", "kill", "--signal", "KILL", pause) // gVisor's containers end with their kernel
		eventually(h, "its process", func() int { return h.pauseOf("p") }, 0)
		h.ctr("tasks", "kill", "--signal", "KILL", app)
		h.awaitRestarts("p", 1)
		equal(h, "runs of the init container in a new sandbox", h.pod("p").Status.InitContainerStatuses[0].RestartCount, 1)
		h.berth("delete", "pod", "p")
		h.awaitNoLeaks(0)
	})
}
