package e2e

import (
	"os"
	"strings"
	"testing"

	"berth/specs/kruise"
)

// TestTheManualsCanary follows docs/canaries.md, with the agent killed in the middle of the promotion.
func TestTheManualsCanary(t *testing.T) {
	onHost(t, func(h *host) {
		example, err := os.ReadFile("../specs/examples/canary.yaml")
		h.must(err)
		h.deploy(string(example))
		before := h.pods()

		h.berth("set", "image", "cloneset/web", "app=localhost/demo:v2")
		h.contains(h.berth("rollout", "status", "cloneset/web"), "1 of 4 pods updated, 3 held back")
		h.awaitPods("v1 Ready", "v1 Ready", "v1 Ready", "v2 Ready")

		h.berth("rollout", "promote", "cloneset/web")
		h.kill(h.agent)
		h.startAgent()
		h.contains(h.berth("rollout", "status", "cloneset/web"), `cloneset "web" successfully rolled out`+"\n")
		for _, was := range before {
			is := h.pod(was.Name)
			equal(h, "UID and address", []string{string(is.UID), is.Status.PodIP}, []string{string(was.UID), was.Status.PodIP})
			equal(h, "answer at the old address", h.getFrom(was, "/"), "v2 "+was.Name+"\n")
			equal(h, "restarts", is.Status.ContainerStatuses[0].RestartCount, 1)
		}
		revision := h.berth("get", "cloneset/web", "-o", "jsonpath={.status.updateRevision}")
		h.awaitNoLeaks(4)
		equal(h, "containers with the new revision's label",
			len(strings.Fields(h.ctr("containers", "ls", "-q", `labels."`+kruise.RevisionLabel+`"==`+revision))), 4)
	})
}
