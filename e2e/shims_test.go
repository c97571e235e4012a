package e2e

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"berth/agent/containerd"
	"berth/agent/pod"
)

const bundles = "/run/containerd/io.containerd.runtime.v2.task/berth/"

// signalShim signals the shim of a container's process.
func (h *host) signalShim(pid int, signal syscall.Signal) {
	h.Helper()
	shim, err := shimOf(pid)
	h.must(err)
	h.must(syscall.Kill(shim, signal))
	if signal == syscall.SIGSTOP {
		h.awaitStopped(shim)
	}
}

// awaitStopped follows a SIGSTOP, after which a process may still answer a call.
func (h *host) awaitStopped(pid int) {
	h.Helper()
	eventually(h, "a thread still runs", func() bool {
		threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/stat", pid))
		return slices.ContainsFunc(threads, func(path string) bool {
			stat, _ := os.ReadFile(path)
			return !strings.Contains(string(stat), ") T ")
		})
	}, false)
}

func TestAPodServesUnderAHungShimUntilItIsReplaced(t *testing.T) {
	onHost(t, func(h *host) {
		const recreate = "strategy: {type: Recreate}"
		const probe = `{exec: {command: [app, exists, /tmp]}, periodSeconds: 1, timeoutSeconds: 10, failureThreshold: 1}`
		h.deploy(deployment("web", "v1", 1, recreate), service("web", nodePort),
			barePod("kept", `image: "localhost/demo:v3", readinessProbe: `+probe+`, livenessProbe: `+probe))
		old, kept, pids := h.pods("-l", "app=web")[0], h.pod("kept"), h.running()
		for _, p := range []corev1.Pod{old, kept} {
			h.signalShim(pids[idOf(p)], syscall.SIGSTOP)
			h.berth("label", "pod", p.Name, "inspected=now")
		}
		h.awaitPods("v1 Unknown", "v3 Unknown")
		h.contains(h.get("127.0.0.1:30080"), old.Name)

		h.getFrom(old, "/touch?/tmp/unready")
		eventually(h, "traffic stops", func() bool { _, err := tryGet("127.0.0.1:30080"); return err != nil }, true)

		// The grace period is too long to pass, so the stop signal has to reach the process.
		h.berth("delete", "pod", old.Name, "--grace-period", "3600", "--wait=false")
		h.deploy(deployment("web", "v2", 1, recreate))
		h.signalShim(pids[idOf(kept)], syscall.SIGCONT)
		h.awaitPods("v2 Ready", "v3 Ready")
		h.contains(h.berth("get", "events"), "ShimKilled")
		h.awaitNoLeaks(2)
		equal(h, "programs", processes("app"), 2)
		equal(h, "bundles", count(bundles+"*"), 2)
		equal(h, "the conditions of the pod that was kept", h.pod("kept").Status.Conditions, kept.Status.Conditions)
		equal(h, "its process", h.running()[idOf(kept)], pids[idOf(kept)])
	})
}

// startRuntime starts containerd and no agent.
func (h *host) startRuntime() *containerd.Runtime {
	h.startContainerd()
	r, err := containerd.New(containerd.Options{
		Address: h.address, Snapshotter: "overlayfs", ScratchDir: "/run/pipes",
		CgroupParent: os.Getenv("BERTH_CGROUP_PARENT"), OCIRuntime: os.Getenv("BERTH_OCI_RUNTIME"),
	})
	h.must(err)
	return r
}

// startWithImages is startRuntime with the images imported.
func (h *host) startWithImages() *containerd.Runtime {
	r := h.startRuntime()
	archive, err := os.Open(filepath.Join(buildDir, "images.tar"))
	h.must(err)
	_, err = r.Import(h.Context(), archive)
	h.must(errors.Join(err, archive.Close()))
	return r
}

// create makes a container that ignores SIGTERM, and returns its process.
func (h *host) create(r pod.Runtime, id string) (pid int) {
	h.must(r.Create(h.Context(), pod.Config{
		ID: id, Image: "localhost/demo:v1", Args: []string{"sleep"}, LogPath: h.write(id+".log", ""),
		Note: pod.Checkpoint{Pod: &corev1.Pod{}},
	}))
	pid, err := strconv.Atoi(h.run("cat", bundles+id+"/init.pid"))
	h.must(err)
	return pid
}

func TestTheStateComesFromTheKernelWhenAShimHangs(t *testing.T) {
	onBareHost(t, func(h *host) {
		r := h.startWithImages()
		ctx := h.Context()
		states := func(id string) []pod.State {
			c, err := r.Inspect(ctx, id)
			h.must(err)
			return []pod.State{c.State, c.KernelState}
		}
		logged := func(line string) {
			eventually(h, line, func() bool { return strings.Contains(h.run("cat", h.folder+"/c.log"), line) }, true)
		}
		// One ID begins with the other, and must not be taken for it.
		pid, unstarted := h.create(r, "c"), h.create(r, "c2")
		h.must(r.Start(ctx, "c"))
		logged("sleeping")
		h.signalShim(pid, syscall.SIGSTOP)
		equal(h, "states", states("c"), []pod.State{pod.Unknown, pod.Running})
		h.must(r.Remove(ctx, "c"))
		equal(h, "programs", processes("app"), 0)

		equal(h, "states", states("c2"), []pod.State{pod.Created, pod.Absent})
		h.signalShim(unstarted, syscall.SIGSTOP)
		equal(h, "states", states("c2"), []pod.State{pod.Unknown, pod.Created})
		h.must(r.Remove(ctx, "c2"))
		eventually(h, "shims, runcs and bundles", func() int {
			return processes("containerd-shim") + processes("runc") + count(bundles+"*")
		}, 0)
	})
}

// onWrite calls a function at each write.
type onWrite func()

func (f onWrite) Write(p []byte) (int, error) {
	f()
	return len(p), nil
}

func TestASlowShimDoesNotCountAsAnExecTimeout(t *testing.T) {
	onBareHost(t, func(h *host) {
		r := h.startWithImages()
		pid := h.create(r, "c")
		h.must(r.Start(h.Context(), "c"))
		shim, err := shimOf(pid)
		h.must(err)
		timedOut := func(timeout time.Duration, output io.Writer, command ...string) bool {
			ctx, cancel := context.WithTimeout(h.Context(), timeout)
			defer cancel()
			_, err := r.Exec(ctx, "c", pod.Process{Command: command, Stdout: output, Stderr: output})
			return errors.Is(err, context.DeadlineExceeded) && !errors.Is(err, pod.ErrUnavailable)
		}
		pause := func(d time.Duration) {
			_ = syscall.Kill(shim, syscall.SIGSTOP)
			time.AfterFunc(d, func() { _ = syscall.Kill(shim, syscall.SIGCONT) })
		}
		eventually(h, "a hung command times out", func() bool { return timedOut(time.Second, nil, "app", "sleep") }, true)

		const timeout = 2500 * time.Millisecond
		pause(3 * time.Second)
		equal(h, "timed out, by a slow start", timedOut(timeout, nil, "app", "exit", "0"), false)

		// The command exits right after its first output, and the shim reports the exit late.
		end := sync.OnceFunc(func() {
			pause(3 * time.Second)
			paths, _ := filepath.Glob("/proc/[0-9]*")
			for _, path := range paths {
				other, _ := strconv.Atoi(filepath.Base(path))
				if parent, _ := shimOf(other); parent == shim && other != pid {
					_ = syscall.Kill(other, syscall.SIGKILL)
				}
			}
		})
		equal(h, "timed out, by a late report of its exit", timedOut(timeout, onWrite(end), "app", "sleep"), false)
	})
}
