package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

func configMapYAML(name, value string) string {
	return fmt.Sprintf("{apiVersion: v1, kind: ConfigMap, metadata: {name: %s}, data: {v: %s}}", name, value)
}

// TestTheManifestFolderSurvivesUnmountedDisks uses each way of mounting once: a file system of its own in a
// subfolder, a bind mount behind a symlink, and a mount on top of another.
func TestTheManifestFolderSurvivesUnmountedDisks(t *testing.T) {
	onBareHost(t, func(h *host) {
		at := func(name string) string { return filepath.Join(h.folder, name) }
		mount := func(point string, how ...string) {
			h.must(os.MkdirAll(at(point), 0o755))
			h.run(slices.Concat([]string{"mount"}, how, []string{at(point)})...)
		}
		tmpfs := []string{"-t", "tmpfs", "-o", "size=1m", "tmpfs"}
		values := func() string {
			return h.berth("get", "configmaps", "-o", "jsonpath={range .items[*]}{.metadata.name}={.data.v} {end}")
		}
		problem := func() string {
			const message = `jsonpath={.status.conditions[?(@.type=="ManifestDiskMissing")].message}`
			return h.berth("get", "node", "throwaway", "-o", message)
		}
		unmounted := func() int { return strings.Count(problem(), "is not mounted") }

		h.write("manifests/own disk/a.yaml", configMapYAML("a", "stale"))
		mount("manifests/own disk", tmpfs...)
		h.write("manifests/own disk/a.yaml", configMapYAML("a", "live"))
		h.write("disk/site/b.yaml", configMapYAML("b", "live"))
		mount("bound", "--bind", at("disk"))
		h.must(os.Symlink(at("bound/site"), at("manifests/link")))
		mount("manifests/stacked", tmpfs...)
		mount("manifests/stacked", tmpfs...)
		h.write("manifests/stacked/c.yaml", configMapYAML("c", "live"))
		h.startContainerd()
		h.startAgent("--manifest-dir", at("manifests"))
		eventually(h, "ConfigMaps", values, "a=live b=live c=live ")

		h.must(unix.Unmount(at("manifests/own disk"), unix.MNT_DETACH))
		h.must(unix.Unmount(at("bound"), unix.MNT_DETACH))
		eventually(h, "missing disks", unmounted, 2)
		h.stopAgent()
		h.must(unix.Unmount(at("manifests/stacked"), unix.MNT_DETACH))
		h.startAgent("--manifest-dir", at("manifests"))
		eventually(h, "missing disks after a restart", unmounted, 3)
		equal(h, "ConfigMaps", values(), "a=live b=live c=live ")

		mount("bound", "--bind", at("disk"))
		eventually(h, "missing disks after one is back", unmounted, 2)
		marker := regexp.MustCompile(`\.berth-accept-\w+`).FindString(problem())
		h.write("manifests/"+marker, "")
		eventually(h, "ConfigMaps once the folder is accepted", values, "a=stale b=live ")
		equal(h, "the problem", problem(), "")
		eventually(h, "the removal's event", func() bool {
			return strings.Contains(h.berth("get", "events"), "Removed configmap/c from the namespace default")
		}, true)
	})
}
