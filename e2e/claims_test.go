package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

func TestADiskThatDidNotMountHoldsItsPodsBack(t *testing.T) {
	onHost(t, func(h *host) {
		disk, mountPoint := filepath.Join(h.folder, "disk"), filepath.Join(h.folder, "mnt")
		h.run("mount", "--mkdir", "-t", "tmpfs", "-o", "size=1m", "tmpfs", disk)
		h.write("mnt/orders", "stale")
		h.run("mount", "--bind", disk, mountPoint)
		volume := fmt.Sprintf("{apiVersion: v1, kind: PersistentVolume, metadata: {name: disk}, "+
			"spec: {accessModes: [ReadWriteOnce], capacity: {storage: 1Mi}, hostPath: {path: %q}}}", mountPoint)
		shop := barePod("shop", `image: "localhost/demo:v1", volumeMounts: [{name: data, mountPath: /data}]`,
			"volumes: [{name: data, persistentVolumeClaim: {claimName: data}}]")
		orders := func() string {
			text, _ := os.ReadFile(fmt.Sprintf("/proc/%d/root/data/orders", h.running()[idOf(h.pod("shop"))]))
			return string(text)
		}
		h.deploy(volume, keptClaim, shop)
		h.write("mnt/orders", "1281")
		equal(h, "what is on the disk", h.run("ls", "-A", disk), "orders\n")
		h.contains(h.berth("describe", "pvc", "data"), mountPoint)
		h.berth("delete", "pod", "shop")

		h.run("umount", mountPoint)
		h.apply(shop)
		eventually(h, "status names the disk", func() bool {
			return strings.Contains(h.berth("status"), "nothing is mounted on "+mountPoint)
		}, true)
		h.refused("status", "--exit-code")
		equal(h, "running containers", len(h.running()), 0)

		h.run("mount", "--bind", disk, mountPoint)
		h.awaitPods("v1 Ready")
		equal(h, "orders", orders(), "1281")

		// The data has been moved to the root disk on purpose.
		h.berth("delete", "pod", "shop")
		h.run("umount", mountPoint)
		h.apply(shop)
		advice := regexp.MustCompile(`run: berth (annotate .*)`)
		eventually(h, "status gives a command", func() bool { return advice.MatchString(h.berth("status")) }, true)
		h.berth(strings.Fields(advice.FindStringSubmatch(h.berth("status"))[1])...)
		h.awaitPods("v1 Ready")
		equal(h, "orders", orders(), "stale")
	})
}
