package agent_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"go.uber.org/zap"

	"berth/agent/agenttest"
	"berth/agent/folder"
	"berth/specs"
)

func withFolder(n *agenttest.Node) {
	n.Beside = func(ctx context.Context) {
		warn := func(reason, message string) { n.Agent.Warn(nil, reason, message) }
		(&folder.Follower{Path: filepath.Join(n.Folder, "manifests"), Store: n.Store, Apply: n.API.Apply, Warn: warn, Log: zap.NewNop()}).Run(ctx)
	}
}

func (h *host) filePath(name string) string { return filepath.Join(h.Folder, "manifests", name) }

func (h *host) file(name string, manifests ...string) {
	h.must(errors.Join(os.MkdirAll(filepath.Dir(h.filePath(name)), 0o700), os.WriteFile(h.filePath(name), []byte(strings.Join(manifests, "\n---\n")), 0o600)))
	h.pass(2 * time.Second)
}

func TestTheManifestFolderIsFollowed(t *testing.T) {
	onHost(t, func(h *host) {
		for _, name := range []string{".web.yaml.swp", "web.yaml~", "#web.yaml#", ".git/x.yaml", "web.yaml.dpkg-old", "README.md"} {
			h.file(name, deploymentYAML("stray", "v9", 1))
		}
		h.file("apps/web.yaml", deploymentYAML("web", "v1", 1))
		h.wantPods("v1 Running")
		h.file("apps/web.yaml", deploymentYAML("web", "v2", 1))
		h.wantPods("v2 Running")
		h.delete(h.deployment("web"))
		h.pass(11 * time.Second)
		before := h.running()
		h.wantPods("v2 Running")

		h.must(os.Rename(h.filePath("apps"), h.filePath(".away")))
		h.pass(9 * time.Second)
		h.must(os.Rename(h.filePath(".away"), h.filePath("moved")))
		h.pass(time.Minute)
		equal(h, "containers after a short absence", h.running(), before)

		h.stop()
		h.must(os.RemoveAll(h.filePath("moved")))
		h.start()
		h.pass(12 * time.Second)
		h.wantPods()
	}, withFolder)
}

func TestABadFileChangesAndDeletesNothing(t *testing.T) {
	for name, test := range map[string][2]string{
		"broken":  {"kind: Deployment\n  half: [written", "web.yaml"},
		"empty":   {"# nothing\n", "it has no manifest"},
		"invalid": {deploymentYAML("other", "v3", 1) + "\n---\n" + deploymentYAML("web", "v3", -1), "spec.replicas"},
		"refused": {deploymentYAML("other", "v3", 1) + "\n---\n" + strings.ReplaceAll(deploymentYAML("web", "v3", 1), "app: web", "app: changed"), "spec.selector"},
	} {
		t.Run(name, func(t *testing.T) {
			onHost(t, func(h *host) {
				h.file("web.yaml", deploymentYAML("web", "v1", 1), deploymentYAML("more", "v1", 1))
				h.file("web.yaml", test[0])
				h.file("sound.yaml", podYAML("p", "image: example.com/app:v2"))
				h.restart()
				h.pass(time.Minute)
				h.wantPods("v1 Running", "v1 Running", "v2 Running")
				h.wantNodeEvent(test[1])

				h.must(os.RemoveAll(h.filePath("")))
				h.pass(time.Minute)
				h.wantPods("v1 Running", "v1 Running", "v2 Running")
				h.wantNodeEvent("manifests: no such file")
			}, withFolder)
		})
	}
}

func TestWhatTheFolderNeverRemoves(t *testing.T) {
	onHost(t, func(h *host) {
		namespace := func(name string) string { return coreYAML("Namespace", name, "") }
		h.file("all.yaml", claimYAML, namespace("empty"), namespace("used"), deploymentYAML("web", "v1", 1), deploymentYAML("gone", "v2", 1))
		h.apply(deploymentYAML("web", "v1", 1), coreYAML("ConfigMap", "c, namespace: used", ""))
		h.must(os.Remove(h.filePath("all.yaml")))
		h.pass(time.Minute)
		h.wantPods("v1 Running")
		var left []string
		for _, obj := range append(all[specs.Object](h, specs.Claims), all[specs.Object](h, specs.Namespaces)...) {
			left = append(left, fmt.Sprint(obj.GetName(), obj.GetDeletionTimestamp() != nil))
		}
		equal(h, "what is left, and whether it is deleted", left, []string{"dfalse", "defaultfalse", "usedfalse"})
	}, withFolder)
}

func TestAnUnchangedFileDoesNotBringABadRevisionBack(t *testing.T) {
	onHost(t, func(h *host) {
		release := func(version string) string {
			return annotated(deploymentYAML("web", version, 1, probed, deadline), specs.AutoRollbackAnnotation)
		}
		h.file("web.yaml", release("v1"))
		h.file("web.yaml", release("v2"))
		h.pass(time.Minute)
		h.stop()
		h.Reboot()
		h.start()
		h.file("web.yaml", "# saved again", release("v2"), coreYAML("ConfigMap", "c", ""))
		h.wantPods("v1 Running")
		h.file("web.yaml", release("v3"))
		h.wantPods("v1 Running", "v3 Running")
	}, withFolder, onlyV1GetsReady)
}

func TestABrokenFileDoesNotGiveWayToAnEarlierOne(t *testing.T) {
	onHost(t, func(h *host) {
		h.file("10-base.yaml", deploymentYAML("web", "v1", 1))
		h.file("20-site.yaml", deploymentYAML("web", "v2", 1))
		h.file("20-site.yaml", "[")
		h.wantPods("v2 Running")
	}, withFolder)
}

func TestTheFolderReleasesAHold(t *testing.T) {
	onHost(t, func(h *host) {
		h.file("web.yaml", deploymentYAML("web", "v1", 1))
		earlier := h.snapshot()
		h.must(h.api.Scale(h.t.Context(), key(specs.Deployments, "web"), 3))
		h.fallBackTo(earlier)
		h.wantProgress("successfully rolled out")
		h.wantPods("v1 Running")
	}, withFolder)
}
