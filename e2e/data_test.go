package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestSnapshotsOnASmallDisk(t *testing.T) {
	onHost(t, func(h *host) {
		claims := statePath("claims")
		h.run("mount", "--mkdir", "-t", "tmpfs", "-o", "size=16m", "tmpfs", claims)
		orders := filepath.Join(claims, "default", "data", "orders")
		fill := func(path string, mebibytes int) { h.must(os.WriteFile(path, make([]byte, mebibytes<<20), 0o600)) }
		sizeOf := func(path string) int64 {
			stat, err := os.Stat(path)
			h.must(err)
			return stat.Size() >> 20
		}
		shop := func(version string) string {
			return fmt.Sprintf(`{apiVersion: apps/v1, kind: Deployment,
				metadata: {name: shop, annotations: {berth/rollback-data: "true"}},
				spec: {strategy: {type: Recreate}, selector: {matchLabels: {app: shop}},
				template: {metadata: {labels: {app: shop}}, spec: {
					volumes: [{name: data, persistentVolumeClaim: {claimName: data}}],
					containers: [{name: app, image: "localhost/demo:%s", %s,
						volumeMounts: [{name: data, mountPath: /data}]}]}}}}`, version, httpProbe)
		}
		shows := func(want string, command ...string) {
			h.Helper()
			eventually(h, strings.Join(command, " ")+" shows "+want, func() bool {
				return strings.Contains(strings.Join(strings.Fields(h.berth(command...)), " "), want)
			}, true)
		}
		h.deploy(keptClaim, shop("v1"))
		fill(orders, 2)

		// The pod is frozen for this one, and serves afterwards.
		h.apply("{apiVersion: snapshot.storage.k8s.io/v1, kind: VolumeSnapshot, metadata: {name: first}, " +
			"spec: {source: {persistentVolumeClaimName: data}}}")
		shows("first true data 2Mi", "get", "volumesnapshots")
		h.getFrom(h.pods()[0], "/")
		h.berth("delete", "volumesnapshot", "first")

		fill(orders, 9)
		h.apply(shop("v2"))
		shows("no room", "status")
		h.awaitPods("v1 Ready")
		fill(orders, 3)
		h.awaitPods("v2 Ready")

		// A rollback needs no room.
		fill(orders, 12)
		h.berth("rollout", "undo", "deployment/shop", "--data")
		h.awaitPods("v1 Ready")
		equal(h, "the size of the orders", sizeOf(orders), 3)
		shows("data 12Mi Displaced", "get", "volumesnapshots")
		shows("is kept as the snapshot data-displaced-", "events")

		// On a short disk a deleted claim is kept for a while. On a full one it makes room, and the displaced data stays.
		fill(orders, 2)
		h.berth("delete", "deployment/shop", "pvc/data")
		shows("data 2Mi ClaimDeleted", "get", "volumesnapshots")
		h.must(os.WriteFile(filepath.Join(claims, ".filler"), make([]byte, 1500<<10), 0o600))
		shows("SnapshotEvicted", "status")
		shows("data 12Mi Displaced", "get", "volumesnapshots")

		// A claim with a mount of its own is copied when it is deleted, and cannot be filled by a rename.
		h.berth("delete", "volumesnapshots", "--all")
		h.run("mount", "--mkdir", "-t", "tmpfs", "-o", "size=4m", "tmpfs", filepath.Dir(orders))
		h.deploy(keptClaim, shop("v1"))
		fill(orders, 1)
		h.apply(shop("v2"))
		shows("is on a mount of its own", "status")
		h.berth("delete", "deployment/shop", "pvc/data")
		shows("data 1Mi ClaimDeleted", "get", "volumesnapshots")
		h.apply("{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data}, spec: {accessModes: [ReadWriteOnce], " +
			"resources: {requests: {storage: 1Gi}}, dataSource: {kind: PersistentVolumeClaim, name: other}}}")
		shows("a copy cannot take its place", "status")
	})
}
