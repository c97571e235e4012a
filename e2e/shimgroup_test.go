package e2e

import (
	"fmt"
	"strconv"
	"syscall"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"berth/agent/pod"
)

const podOfTwo = `{apiVersion: v1, kind: Pod, metadata: {name: %s}, spec: {terminationGracePeriodSeconds: 0,
	initContainers: [{name: init, image: "localhost/demo:v1", args: [exit, "0"]}],
	containers: [{name: app, ` + httpServer + `}, {name: side, image: "localhost/demo:v1", args: [sleep]}]}}`

func TestTheContainersOfAPodShareAShim(t *testing.T) {
	onHost(t, func(h *host) {
		h.deploy(fmt.Sprintf(podOfTwo, "web"), fmt.Sprintf(podOfTwo, "other"))
		await := func(name string, app, side int32) {
			h.Helper()
			eventually(h, "restarts of the ready containers of "+name, func() map[string]int32 {
				restarts := map[string]int32{}
				for _, status := range h.pod(name).Status.ContainerStatuses {
					if status.Ready {
						restarts[status.Name] = status.RestartCount
					}
				}
				return restarts
			}, map[string]int32{"app": app, "side": side})
			eventually(h, "shims and bundles", func() []int {
				return []int{processes("containerd-shim"), count(bundles + "*")}
			}, []int{2, 4})
		}
		await("web", 0, 0)

		// The shim outlives the container that it was started for, and containerd finds it again.
		h.must(syscall.Kill(h.running()[idOf(h.pod("web"))], syscall.SIGKILL))
		await("web", 1, 0)
		h.kill(h.containerd)
		h.startContainerd()
		eventually(h, "exec works", func() bool {
			_, err := try("", berthPath(), "exec", "web", "-c", "side", "--", "app", "exists", "/tmp")
			return err == nil
		}, true)

		h.signalShim(h.running()[idOf(h.pod("other"))], syscall.SIGKILL)
		await("other", 1, 1)
		await("web", 1, 0)
		h.berth("delete", "pod", "web", "other")
		h.awaitNoLeaks(0)
		equal(h, "shims' sockets", count("/run/containerd/s/*"), 0)
	})
}

// startInGroup starts containers under the shim of the first, and returns their processes.
func (h *host) startInGroup(r pod.Runtime, ids ...string) (pids []int) {
	for _, id := range ids {
		h.must(r.Create(h.Context(), pod.Config{
			ID: id, Image: "localhost/demo:v1", Args: []string{"sleep"}, LogPath: h.write(id+".log", ""),
			Note: pod.Checkpoint{Pod: &corev1.Pod{}}, ShareShim: true,
		}))
		h.must(r.Start(h.Context(), id))
		pid, err := strconv.Atoi(h.run("cat", bundles+id+"/init.pid"))
		h.must(err)
		pids = append(pids, pid)
	}
	return pids
}

func TestASharedShimIsKilledOnlyOnPurpose(t *testing.T) {
	onBareHost(t, func(h *host) {
		r := h.startWithImages()
		ctx := h.Context()
		pids := h.startInGroup(r, "p.first", "p.second", "p.third")
		for _, id := range []string{"p.second", "p.third"} { // an earlier release keeps only the fields that it knows
			h.must(r.Annotate(ctx, id, pod.Checkpoint{Pod: &corev1.Pod{}}, nil))
		}
		h.must(r.Remove(ctx, "p.first"))
		h.must(r.Remove(ctx, "p.first")) // this time it looks for strays
		equal(h, "running", h.running(), map[string]int{"p.second": pids[1], "p.third": pids[2]})

		h.signalShim(pids[1], syscall.SIGSTOP)
		h.contains(fmt.Sprint(r.Remove(ctx, "p.second")), "other containers of the pod still run")
		equal(h, "programs", processes("app"), 2)

		h.startInGroup(r, "p.late") // it joins no shim that hangs
		equal(h, "shims", processes("containerd-shim"), 2)
		h.must(r.Remove(ctx, "p.late"))

		h.must(r.KillShim(ctx, "p.second"))
		h.must(r.Remove(ctx, "p.second"))
		h.must(r.Remove(ctx, "p.third"))
		eventually(h, "shims, programs and bundles", func() int {
			return processes("containerd-shim") + processes("app") + count(bundles+"*")
		}, 0)
	})
}

func TestARemovalWaitsForTheCleanUpAfterADeadShim(t *testing.T) {
	onBareHost(t, func(h *host) {
		slow := h.installCrun(`case " $* " in *" delete "*) touch "$0.asked"; sleep 1; esac; exec runc "$@"`)
		r := h.startWithImages()
		h.signalShim(h.startInGroup(r, "p.only")[0], syscall.SIGKILL)
		eventually(h, "clean-ups", func() int { return count(slow + ".asked") }, 1)
		h.must(r.Remove(h.Context(), "p.only"))
		equal(h, "programs and bundles", processes("app")+count(bundles+"*"), 0)
	})
}
