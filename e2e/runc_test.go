package e2e

import (
	"fmt"
	"os"
	"syscall"
	"testing"
)

const hooked = "runtimeClassName: hooked"

// startWithRuncHook starts a node whose runc first runs a script, the first time that it is asked for verb.
func (h *host) startWithRuncHook(verb, script string) {
	h.startContainerd()
	wrapper := h.write("hooked-runc", fmt.Sprintf(`#!/bin/sh
case " $* " in *" %s "*) mkdir "$0.ran" 2>/dev/null && { %s; } esac
exec runc "$@"
`, verb, script))
	h.must(os.Chmod(wrapper, 0o755))
	h.startAgent("--runtime-class", "hooked="+wrapper)
	h.importImages()
}

// containerd runs a helper to clean up after a dead shim, and gives up if that is killed or times out.
func TestACleanUpThatIsInterruptedLeavesNoMount(t *testing.T) {
	onBareHost(t, func(h *host) {
		h.startWithRuncHook("delete", "exec kill -9 $PPID")
		h.deploy(barePod("web", httpServer, hooked))
		shim, err := shimOf(h.running()[idOf(h.pod("web"))])
		h.must(err)
		h.must(syscall.Kill(shim, syscall.SIGKILL))
		eventually(h, "restarts", func() int32 { return h.pod("web").Status.ContainerStatuses[0].RestartCount }, 1)
		h.berth("delete", "pod", "web")
		h.awaitNoLeaks(0)
		equal(h, "bundles", count("/run/containerd/io.containerd.runtime.v2.task/berth/*"), 0)
	})
}

func TestAStartThatIsInterruptedIsFinished(t *testing.T) {
	onBareHost(t, func(h *host) {
		h.startWithRuncHook("start", "cat /run/containerd/runc/berth/*/exec.fifo; exec sleep 600")
		h.apply(barePod("web", httpServer, hooked))
		eventually(h, "programs", func() int { return processes("app") }, 1)
		h.kill(h.containerd)
		h.startContainerd()
		h.awaitPods("v1 Ready")
		equal(h, "restarts", h.pod("web").Status.ContainerStatuses[0].RestartCount, 0)
		h.awaitNoLeaks(1)
	})
}

// A start that is merely slow must be left to runc, or the process would wait for ever.
func TestAProcessThatIsSlowToStartIsWaitedFor(t *testing.T) {
	onBareHost(t, func(h *host) {
		h.startWithRuncHook("start", `init=$(cat /run/containerd/io.containerd.runtime.v2.task/berth/*/init.pid)
			kill -STOP $init; (sleep 3; kill -CONT $init) >/dev/null 2>&1 & :`)
		h.deploy(barePod("web", httpServer, hooked))
		equal(h, "restarts", h.pod("web").Status.ContainerStatuses[0].RestartCount, 0)
	})
}

func TestAStartThatAnEarlierAgentLeftHangingIsFinished(t *testing.T) {
	onBareHost(t, func(h *host) {
		// runc is asked to start a process that already runs, so it hangs. The agent is killed before it can repair that.
		h.startWithRuncHook("start", `touch "$0.asked"; until [ -e "$0.go" ]; do sleep 0.1; done; cat /run/containerd/runc/berth/*/exec.fifo`)
		h.apply(barePod("web", httpServer, hooked))
		eventually(h, "calls of runc", func() int { return count(h.folder + "/*.asked") }, 1)
		h.kill(h.agent)
		h.write("hooked-runc.go", "")
		h.startAgent()
		h.awaitPods("v1 Ready")
		equal(h, "restarts", h.pod("web").Status.ContainerStatuses[0].RestartCount, 0)
	})
}

func TestAStartThatFailsAfterItsWorkIsDoneCounts(t *testing.T) {
	onBareHost(t, func(h *host) {
		h.startWithRuncHook("start", `runc "$@"; init=$(cat `+bundles+`*/init.pid)
			until [ "$(cat /proc/$init/comm)" = app ]; do sleep 0.05; done; exit 1`)
		h.deploy(barePod("web", httpServer, hooked, "restartPolicy: Never"))
		h.berth("exec", "web", "--", "app", "exists", "/tmp")
		h.berth("delete", "pod", "web")
		h.awaitNoLeaks(0)
	})
}
