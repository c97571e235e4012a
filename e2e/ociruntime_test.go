package e2e

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

// useCrun has the agent use crun with no fallback. crun refuses a host that has controllers in both versions of
// cgroups, so this host loses its mount of the second.
func (h *host) useCrun() {
	h.Setenv("BERTH_OCI_RUNTIME", "crun")
	if err := syscall.Unmount("/sys/fs/cgroup/unified", syscall.MNT_DETACH); !errors.Is(err, syscall.ENOENT) {
		h.must(err)
	}
}

// installCrun puts a script of that name first on PATH.
func (h *host) installCrun(script string) (path string) {
	path = h.write("bin/crun", "#!/bin/sh\n"+script+"\n")
	h.must(os.Chmod(path, 0o755))
	h.Setenv("PATH", filepath.Dir(path)+":"+os.Getenv("PATH"))
	h.Setenv("BERTH_OCI_RUNTIME", "auto")
	return path
}

// ociRuntimeOf deploys a pod, and returns the program that its shim was told to use. "" is runc.
func (h *host) ociRuntimeOf(name string) string {
	h.Helper()
	h.deploy(barePod(name, httpServer))
	return h.run("cat", bundles+idOf(h.pod(name))+"/runtime")
}

func TestCrunIsUsedWhereItIsInstalled(t *testing.T) {
	onBareHost(t, func(h *host) {
		crun := h.installCrun(`exec runc "$@"`)
		h.startContainerd()
		h.startAgent()
		h.importImages()
		h.contains(h.berth("doctor"), "runc and crun both work")

		// A container that runc cannot make either says nothing against crun.
		h.apply(barePod("bad", `image: "localhost/demo:v2", command: [missing]`, "restartPolicy: Never"))
		h.awaitPods("v2 StartError")
		h.berth("delete", "pod", "bad")
		equal(h, "the runtime", h.ociRuntimeOf("first"), crun)

		h.kill(h.agent)
		h.startAgent("--oci-runtime", "runc")
		equal(h, "the runtime that was asked for", filepath.Base(h.ociRuntimeOf("second")), "runc")

		// The grace period is too long to pass, so the stop signal has to reach the process.
		h.must(os.Remove(crun))
		h.berth("delete", "pod", "first", "--grace-period", "3600", "--timeout", waitTimeout.String())
		h.awaitNoLeaks(1)
	})
}

func TestACrunThatDoesNotWorkCostsNoPod(t *testing.T) {
	onBareHost(t, func(h *host) {
		crun := h.installCrun(`case " $* " in *" create "*) echo >>"$0.tries"; esac; exit 1`)
		h.startContainerd()
		h.startAgent()
		h.importImages()
		equal(h, "the runtimes", []string{h.ociRuntimeOf("first"), h.ociRuntimeOf("second")}, []string{"", ""})
		equal(h, "tries of crun", strings.Count(h.run("cat", crun+".tries"), "\n"), 1)
		equal(h, "restarts", h.pod("first").Status.ContainerStatuses[0].RestartCount, 0)
		equal(h, "events of failures", strings.Count(h.berth("get", "events"), "Failed"), 0)
		eventually(h, "the first pod has a log", func() bool { return h.berth("logs", "first") != "" }, true)
		h.contains(h.run("cat", h.logPath()), "runc has made a container that crun could not")
		h.awaitNoLeaks(2)
		h.contains(h.berth("doctor"), "only runc works")
	})
}

func TestACrunThatMissesTheCgroupIsNotUsed(t *testing.T) {
	onBareHost(t, func(h *host) {
		h.installCrun(`sed -i 's|"cgroupsPath":"[^"]*|&-other|' config.json; exec runc "$@"`)
		h.startContainerd()
		h.startAgent()
		h.importImages()
		equal(h, "the runtime", h.ociRuntimeOf("web"), "")

		h.kill(h.agent)
		h.startAgent("--oci-runtime", "crun")
		h.apply(barePod("unbounded", `image: "localhost/demo:v2"`, "restartPolicy: Never"))
		h.awaitPods("v1 Ready", "v2 StartError")
		h.contains(h.berth("describe", "pod", "unbounded"), "crun has left it outside the cgroup")
		h.berth("delete", "pod", "unbounded")
		h.awaitNoLeaks(1)
	})
}

// runc does these by itself, and crun has to be told.
func TestWhatAContainerGetsUnderEitherOCIRuntime(t *testing.T) {
	onHost(t, func(h *host) {
		readOnly := filepath.Dir(h.write("read-only/file", ""))
		h.run("mount", "--bind", "-o", "ro", readOnly, readOnly)
		h.deploy(barePod("web", httpServer+", volumeMounts: [{name: v, mountPath: /data}]",
			"volumes: [{name: v, hostPath: {path: "+readOnly+"}}]"))
		web := h.pod("web")
		mounts := h.getFrom(web, "/read?/proc/self/mountinfo")
		h.contains(mounts, " /dev/shm rw,nosuid,nodev,noexec,", " /data ro,")
		if count("/sys/fs/cgroup/devices") > 0 { // v2 has no such list
			h.contains(h.getFrom(web, "/read?/sys/fs/cgroup/devices/devices.list"), "c 10:200 rwm")
		}

		h.spawn(berthPath(), "exec", "web", "--", "app", "nest", "1")
		eventually(h, "the OOM scores of the container, a command and its child", func() (scores []string) {
			folders, _ := filepath.Glob("/proc/[0-9]*")
			for _, folder := range folders {
				name, _ := os.ReadFile(folder + "/comm")
				score, _ := os.ReadFile(folder + "/oom_score_adj")
				if string(name) == "app\n" {
					scores = append(scores, strings.TrimSpace(string(score)))
				}
			}
			return scores
		}, []string{"1000", "1000", "1000"})
	})
}
