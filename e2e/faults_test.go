package e2e

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"
)

var kills = flag.Int("kills", 20, "how often TestTheAgentIsKilledDuringRollouts kills the agent")

func TestTheAgentIsKilledDuringRollouts(t *testing.T) {
	onHost(t, func(h *host) {
		h.deploy(deployment("bystander", "v3", 1), deployment("web", "v1", 4))
		bystander := h.pods("-l", "app=bystander")[0]
		moments := rand.New(rand.NewPCG(1, 1))
		version := ""
		for round := range *kills {
			version = fmt.Sprint("v", 2-round%2)
			h.apply(deployment("web", version, 4, `strategy: {rollingUpdate: {maxSurge: 2, maxUnavailable: 2}}`))
			time.Sleep(time.Duration(moments.IntN(400)) * time.Millisecond)
			h.kill(h.agent)
			h.startAgent()
			h.contains(h.berth("get", "deployment", "web", "-o", "wide"), "demo:"+version)
		}
		h.awaitPods(append(slices.Repeat([]string{version + " Ready"}, 4), "v3 Ready")...)
		h.awaitNoLeaks(5)
		for _, p := range h.pods() {
			equal(h, p.Name+"'s restarts", p.Status.ContainerStatuses[0].RestartCount, 0)
		}
		equal(h, "the bystander", h.pod(bystander.Name), bystander)
		h.berth("delete", "deployments", "--all")
		h.awaitNoLeaks(0)
	})
}

func TestContainerdStopsAndComesBack(t *testing.T) {
	onHost(t, func(h *host) {
		h.deploy(deployment("web", "v1", 2),
			barePod("exec", `image: "localhost/demo:v2", readinessProbe: {exec: {command: [app, exists, /tmp]}, periodSeconds: 1, timeoutSeconds: 20}`))
		before, p := h.running(), h.pods("-l", "app=web")[0]
		h.kill(h.containerd)
		h.kill(h.agent)
		h.getFrom(p, "/log?unwatched")
		h.startAgent()

		h.getFrom(p, "/touch?/tmp/unready")
		h.apply(deployment("new", "v3", 1))
		h.awaitPods("v1 Ready", "v1 Running", "v2 Ready", "v3 ContainerCreating")
		h.contains(h.refused("image", "ls"), "containerd is not answering")

		h.startContainerd()
		h.awaitPods("v1 Ready", "v1 Running", "v2 Ready", "v3 Ready")
		after := h.running()
		delete(after, idOf(h.pods("-l", "app=new")[0]))
		equal(h, "containers", after, before)
		equal(h, "log", h.berth("logs", p.Name), "v1 started\nunwatched\n")

		h.must(syscall.Kill(before[idOf(p)], syscall.SIGKILL))
		h.awaitPods("v1 Ready", "v1 Ready", "v2 Ready", "v3 Ready")
		equal(h, "address after a restart", h.pod(p.Name).Status.PodIP, p.Status.PodIP)
		h.awaitNoLeaks(4)
	})
}

func TestALostStoreStopsNothing(t *testing.T) {
	onHost(t, func(h *host) {
		h.deploy(deployment("web", "v1", 2))
		before, p := h.running(), h.pods()[0]
		h.kill(h.agent)
		h.run("rm", "-f", statePath("berth.db"), statePath("berth.db.copy"))
		h.startAgent()
		h.awaitPods("v1 Ready", "v1 Ready")
		equal(h, "address", h.pod(p.Name).Status.PodIP, p.Status.PodIP)
		h.deploy(deployment("web", "v1", 2))
		equal(h, "containers", h.running(), before)
	})
}

func TestAFullDiskRefusesAppliesAndCanBeCleared(t *testing.T) {
	onBareHost(t, func(h *host) {
		for _, folder := range []string{statePath(""), filepath.Join(h.folder, "containerd")} {
			h.must(os.Mkdir(folder, 0o700))
		}
		h.run("mount", "-t", "tmpfs", "-o", "size=128m", "small", statePath(""))
		h.must(os.Mkdir(statePath("shared"), 0o700))
		h.run("mount", "--bind", statePath("shared"), filepath.Join(h.folder, "containerd"))
		h.startContainerd()
		h.startAgent()
		h.importImages()
		h.deploy(deployment("web", "v1", 2), deployment("spare", "v2", 1), service("web", nodePort))
		h.berth("kubeconfig", "--name", "lost")
		h.stopAgent() // so that no copy of the store is under way, whose end would make room
		h.startAgent()

		fill := func(name string) {
			h.contains(fmt.Sprint(os.WriteFile(statePath(name), make([]byte, 128<<20), 0o600)), "no space")
		}
		fill("filler")
		large := strings.Replace(deployment("large", "v1", 1), "{name: large}", "{name: large, annotations: {a: "+strings.Repeat("x", 200_000)+"}}", 1)
		_, err := try(large, berthPath(), "apply", "-f", "-")
		h.contains(fmt.Sprint(err), "no space left on device")
		h.contains(h.refused("get", "deployment", "large"), "not found")

		pods := h.pods("-l", "app=web")
		h.getFrom(pods[0], "/touch?/dev/shm/unready")
		eventually(h, "traffic leaves a pod that is not ready", func() bool {
			return !slices.ContainsFunc(make([]int, 30), func(int) bool { return strings.Contains(h.get("127.0.0.1:30080"), pods[0].Name) })
		}, true)
		h.contains(h.berth("kubeconfig", "--revoke", "lost"), "lost revoked")
		h.berth("delete", "deployment", "spare", "--cascade=foreground", "--timeout", waitTimeout.String())
		fill("more filler")
		h.contains(h.berth("image", "prune", "--all"), "localhost/demo:v2 removed")

		h.must(os.Remove(statePath("filler")))
		h.deploy(large)
	})
}

func TestAPrivateContainerdOutlivesTheAgent(t *testing.T) {
	onBareHost(t, func(h *host) {
		h.address = "/run/berth/containerd/containerd.sock"
		h.startAgent()
		h.importImages()
		h.deploy(deployment("web", "v1", 1))
		before := h.running()
		h.stopAgent()
		h.contains(h.refused("get", "pods"), "no agent is running at /run/berth/berth.sock; start one with")
		equal(h, "containers with no agent", h.running(), before)

		h.startContainerd()
		h.contains(h.refused("agent", "--containerd-address", "/run/containerd/containerd.sock"), "will not switch")
		h.startAgent()
		h.deploy(deployment("web", "v1", 2))
		equal(h, "containers in the private containerd", len(h.running()), 2)
	})
}

func TestASecondAgentAndUnprivilegedUsersAreRefused(t *testing.T) {
	onHost(t, func(h *host) {
		h.contains(h.refused("agent", "--socket", "/run/other.sock"), "another agent is already running on "+os.Getenv("BERTH_STATE_DIR"))
		h.contains(h.refused("agent", "--state-dir", filepath.Join(h.folder, "other")), "another agent is already running on this host")
		h.berth("get", "pods")

		info, err := os.Stat("/run/berth/berth.sock")
		h.must(err)
		equal(h, "the socket's mode", info.Mode().Perm(), 0o660)
		h.run("install", "-m", "755", berthPath(), "/run/berth-for-all")
		for command, message := range map[string]string{"get pods": "you have no right to the agent's socket", "agent": "the agent needs root"} {
			cmd := exec.Command("/run/berth-for-all", strings.Fields(command)...)
			cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: 65534, Gid: 65534}}
			output, _ := cmd.CombinedOutput()
			h.contains(string(output), message)
		}
	})
}
