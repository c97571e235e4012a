package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
)

func statePath(name string) string { return filepath.Join(os.Getenv("BERTH_STATE_DIR"), name) }

func (h *host) stopAgent() {
	h.Helper()
	h.must(h.agent.Process.Signal(syscall.SIGTERM))
	h.must(h.agent.Wait())
}

// TestASettledNodeWritesNothing covers the relay, the ingress and the real daemon's periods of up to 4 s.
// In package agent, TestASettledNodeChangesNoFile covers the longer ones on a fake clock.
func TestASettledNodeWritesNothing(t *testing.T) {
	onBareHost(t, func(h *host) {
		h.startContainerd()
		h.startAgent("--manifest-dir", filepath.Join(h.folder, "manifests"))
		h.importImages()
		h.write("manifests/web.yaml", deployment("web", "v1", 2)+"\n---\n"+ingressFor("web"))
		h.write("manifests/policy.yaml", networkPolicy("all", "podSelector: {}, ingress: [{}]"))
		h.awaitPods("v1 Ready", "v1 Ready")
		h.awaitIngress("web", "v1")
		h.stopAgent() // which waits for the store's copy
		h.must(os.Remove(statePath("berth.db.copy")))
		h.startAgent("--manifest-dir", filepath.Join(h.folder, "manifests"))
		eventually(h, "the copy is there", func() int { return count(statePath("berth.db.copy")) }, 1)
		eventually(h, "the agent has settled", func() int { return strings.Count(h.run("cat", h.logPath()), "connected to containerd") }, 2)

		writes := func() string {
			counters := h.run("cat", fmt.Sprintf("/proc/%d/io", h.agent.Process.Pid))
			// The counter misses a write to a page that is still dirty. The files' change times do not.
			changeTimes := h.run("find", statePath(""), h.logPath(), "/run/berth", "-xdev", "-printf", `%p %C@\n`)
			return regexp.MustCompile(`(?m)^write_bytes.*\n`).FindString(counters) + changeTimes
		}
		// On a busy machine, the last writes of the start may fall into the first interval.
		eventually(h, "what is written in an interval", func() string {
			before := writes()
			time.Sleep(5 * time.Second)
			return cmp.Diff(before, writes())
		}, "")
	})
}

func TestACorruptStoreIsSetAside(t *testing.T) {
	onHost(t, func(h *host) {
		h.deploy(deployment("web", "v1", 2), service("web", nodePort))
		before := h.running()
		h.stopAgent()
		h.must(os.WriteFile(statePath("berth.db"), []byte(strings.Repeat("garbage ", 9000)), 0o600))
		h.startAgent()
		eventually(h, "the event", func() bool { return strings.Contains(h.berth("get", "events"), "its copy has taken over") }, true)
		h.contains(h.run("cat", h.logPath()), "ERROR\tthe store was lost", "berth.db.corrupt-1")
		h.berth("rollout", "status", "deployment/web")
		h.contains(h.get("127.0.0.1:30080"), "v1 web-")
		equal(h, "containers", h.running(), before)
	})
}

func TestBackupAndRestore(t *testing.T) {
	onHost(t, func(h *host) {
		file := filepath.Join(h.folder, "node.db")
		h.deploy(deployment("web", "v1", 1))
		h.berth("backup", file)
		h.deploy(deployment("web", "v2", 2))
		h.contains(h.refused("restore", file), "an agent is running")
		h.stopAgent()
		h.contains(h.berth("restore", file), "berth.db.replaced-1")
		h.startAgent()
		h.awaitPods("v1 Ready")
		h.awaitNoLeaks(1)
	})
}

func TestContainerdHangsAndThenLosesEverything(t *testing.T) {
	onBareHost(t, func(h *host) {
		r := h.startRegistry()
		r.push("v1", "v1")
		h.startContainerd()
		h.startAgent("--metrics-address", "127.0.0.1:9100")
		h.deploy(strings.Replace(deployment("web", "v1", 2), "localhost/demo:v1", r.name("v1"), 1), service("web", nodePort))
		h.contains(h.get("127.0.0.1:9100/metrics"), "berth_containerd_up 1", `kube_deployment_status_replicas_available{deployment="web",namespace="default"} 2`,
			`kube_pod_container_status_restarts_total{container="app",namespace="default",pod="web-`)

		h.must(h.containerd.Process.Signal(syscall.SIGSTOP))
		h.awaitStopped(h.containerd.Process.Pid)
		h.getFrom(h.pods()[0], "/touch?/tmp/unready")
		h.berth("scale", "deployment/web", "--replicas", "3")
		h.awaitPods("v1 Ready", "v1 Running", "v1 ContainerCreating")
		h.contains(h.get("127.0.0.1:9100/metrics"), "berth_containerd_up 0")
		h.must(h.containerd.Process.Signal(syscall.SIGCONT))
		h.awaitPods("v1 Ready", "v1 Running", "v1 Ready")

		// The containers' processes keep running, and containerd has no record of them.
		h.kill(h.containerd)
		h.run("mv", filepath.Join(h.folder, "containerd"), filepath.Join(h.folder, "wiped"))
		for line := range strings.Lines(h.run("cat", "/proc/self/mounts")) {
			if target := strings.Fields(line)[1]; strings.HasSuffix(target, "/rootfs") {
				h.run("umount", "--lazy", target)
			}
		}
		h.run("rm", "-rf", "/run/containerd/io.containerd.runtime.v2.task")
		h.startContainerd()
		eventually(h, "restarts", func() (n int32) {
			for _, p := range h.pods() {
				n += min(p.Status.ContainerStatuses[0].RestartCount, 1)
			}
			return n
		}, 3)
		h.awaitPods("v1 Ready", "v1 Ready", "v1 Ready")
		h.awaitNoLeaks(3)
		equal(h, "programs", processes("app"), 3)
	})
}
