package e2e

import (
	"bufio"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"syscall"
	"testing"
)

func TestRollStallAndUndo(t *testing.T) {
	onHost(t, func(h *host) {
		example, err := os.ReadFile("../specs/examples/web.yaml")
		h.must(err)
		// The example's deadline is short, and a busy machine is not what is being tested.
		longDeadline := strings.Replace(string(example), "progressDeadlineSeconds: 10", "progressDeadlineSeconds: 600", 1)
		h.deploy(longDeadline)
		h.deploy(strings.Replace(longDeadline, "demo:v1", "demo:v2", 1))
		h.awaitPods("v2 Ready", "v2 Ready", "v2 Ready")
		before := h.running()

		h.apply(strings.NewReplacer("demo:v1", "demo:broken", "Seconds: 10", "Seconds: 1").Replace(string(example)))
		h.contains(h.refused("rollout", "status", "deployment/web"), `deployment "web" exceeded its progress deadline`)
		h.awaitPods("v2 Ready", "v2 Ready", "v2 Ready", "broken Running")

		h.berth("rollout", "undo", "deployment/web")
		h.awaitPods("v2 Ready", "v2 Ready", "v2 Ready")
		equal(h, "containers", h.running(), before)
		for _, p := range h.pods() {
			equal(h, "answer", h.getFrom(p, "/"), "v2 "+p.Name+"\n")
		}
		h.berth("delete", "deployment/web", "--cascade=foreground")
		h.awaitNoLeaks(0)
	})
}

// Two copies of this example cannot both have its port, so a restart would show an overlap.
func TestRecreateOnTheHostsNetwork(t *testing.T) {
	onHost(t, func(h *host) {
		h.berth("apply", "-f", "../specs/examples/single-writer.yaml", "--wait")
		h.get("127.0.0.1:9090/touch?/data/kept")
		h.berth("set", "image", "deployment/recorder", "app=localhost/demo:v2")
		h.awaitPods("v2 Ready")
		equal(h, "answer", h.get("127.0.0.1:9090/"), "v2 throwaway\n")
		h.get("127.0.0.1:9090/read?/data/kept")
		p := h.pods()[0]
		equal(h, "restarts", p.Status.ContainerStatuses[0].RestartCount, 0)
		equal(h, "address", p.Status.PodIP, p.Status.HostIP)
	})
}

func TestALabelEditedWithCtrReleasesThePod(t *testing.T) {
	onHost(t, func(h *host) {
		h.deploy(deployment("web", "v1", 1))
		first := h.pods()[0]
		filter := fmt.Sprintf(`labels."pod-template-hash"==%s,labels."berth/pod"==%s`, first.Labels["pod-template-hash"], first.Name)
		equal(h, "containers by label", h.ctr("containers", "ls", "-q", filter), idOf(first)+"\n")

		h.ctr("containers", "label", idOf(first), "app=quarantine")
		h.awaitPods("v1 Ready", "v1 Ready")
		equal(h, "owners", len(h.pod(first.Name).OwnerReferences), 0)

		h.berth("label", "pod", first.Name, "example.com/why=slow", "app-")
		eventually(h, "containers by label", func() string {
			return h.ctr("containers", "ls", "-q", `labels."example.com/why"==slow`) + h.ctr("containers", "ls", "-q", "labels.app==quarantine")
		}, idOf(first)+"\n")

		h.kill(h.agent)
		h.ctr("containers", "label", idOf(first), "app=web")
		h.startAgent()
		h.awaitPods("v1 Ready")
	})
}

func TestAHungShimHoldsUpRecreateAndNothingElse(t *testing.T) {
	onHost(t, func(h *host) {
		const recreate = "strategy: {type: Recreate}"
		h.deploy(deployment("one", "v1", 1, recreate))
		shim, err := shimOf(h.running()[idOf(h.pods()[0])])
		h.must(err)

		h.must(syscall.Kill(shim, syscall.SIGSTOP))
		h.awaitStopped(shim)
		h.apply(deployment("one", "v2", 1, recreate), deployment("bystander", "v3", 1))
		h.awaitPods("v1 Unknown", "v3 Ready")
		h.must(syscall.Kill(shim, syscall.SIGCONT))
		h.awaitPods("v2 Ready", "v3 Ready")
		h.awaitNoLeaks(2)
	})
}

func TestGetWatchesPodsComeAndGo(t *testing.T) {
	onHost(t, func(h *host) {
		h.deploy(barePod("first", `image: "localhost/demo:v1", `+httpProbe))
		watch := exec.Command(berthPath(), "get", "pods", "-w")
		output, err := watch.StdoutPipe()
		h.must(errors.Join(err, watch.Start()))
		defer h.kill(watch)
		lines := bufio.NewScanner(output)
		await := func(pattern string) {
			for lines.Scan() {
				if regexp.MustCompile(pattern).MatchString(lines.Text()) {
					return
				}
			}
			h.Fatalf("the watch ended before %s", pattern)
		}
		await(`^NAME +READY +STATUS +RESTARTS +AGE$`)
		await(`^first +1/1 +Running`)
		h.berth("delete", "pod", "first")
		await(`^first +1/1 +Terminating`)
		h.apply(barePod("second", `image: "localhost/demo:v1"`))
		await(`^second +1/1 +Running`)
	})
}
