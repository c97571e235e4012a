package e2e

import (
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

// On cgroup v1 the test hides the controller. On v2 only the kernel's command line can, with cgroup_disable=memory,
// and where it has not, the limit must work.
func TestAHostWithoutTheMemoryController(t *testing.T) {
	onBareHost(t, func(h *host) {
		controllers, err := os.ReadFile("/sys/fs/cgroup/cgroup.controllers")
		if err != nil {
			h.must(unix.Unmount("/sys/fs/cgroup/memory", unix.MNT_DETACH)) // in this host's own mount namespace
		}
		h.startContainerd()
		h.startAgent()
		h.importImages()
		h.deploy(barePod("free", "image: 'localhost/demo:v1', resources: {requests: {memory: 10Mi}, limits: {cpu: 500m}}"))
		h.contains(h.berth("top", "pods"), "free")

		limited := barePod("limited", "image: 'localhost/demo:v1', resources: {limits: {memory: 64Mi}}")
		if strings.Contains(string(controllers), "memory") {
			h.deploy(limited)
			return
		}
		h.apply(limited)
		h.awaitPods("v1 CreateContainerError", "v1 Ready")
		h.contains(h.berth("get", "events"), "resources.limits.memory cannot be enforced")
		h.contains(h.berth("doctor"), "lacks the memory controller")
	})
}
