package agent_test

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/util/rand"

	"berth/agent/agenttest"
	"berth/specs"
	"berth/specs/snapshot"
)

func snapshotOf(name, claim string) string {
	return fmt.Sprintf("{apiVersion: snapshot.storage.k8s.io/v1, kind: VolumeSnapshot, metadata: {name: %s}, "+
		"spec: {source: {persistentVolumeClaimName: %s}}}", name, claim)
}

func fromSnapshot(name string) string {
	return "dataSource: {apiGroup: snapshot.storage.k8s.io, kind: VolumeSnapshot, name: " + name + "}"
}

func (h *host) volumeSnapshot(name string) *snapshot.VolumeSnapshot {
	h.t.Helper()
	return h.get(specs.VolumeSnapshots, name).(*snapshot.VolumeSnapshot)
}

func (h *host) snapshotsFor(reason string) []*snapshot.VolumeSnapshot {
	return slices.DeleteFunc(all[*snapshot.VolumeSnapshot](h, specs.VolumeSnapshots), func(s *snapshot.VolumeSnapshot) bool {
		return s.Labels[specs.SnapshotReasonLabel] != reason
	})
}

func (h *host) ownFolder(claim string) string {
	return filepath.Join(h.Volumes().Claims, "default", claim)
}

// dataOf says whose data a new claim gets from a snapshot. The claim stays, empty, so that it leaves no snapshot.
func (h *host) dataOf(s *snapshot.VolumeSnapshot) string {
	h.t.Helper()
	name := "copy-" + rand.String(8)
	h.apply(claimOf(name, fromSnapshot(s.Name)))
	defer func() { _ = os.Remove(filepath.Join(h.ownFolder(name), "owner")) }()
	return idIn(h.ownFolder(name))
}

func (h *host) dataOfAll(reason string) (data []string) {
	h.t.Helper()
	for _, s := range h.snapshotsFor(reason) {
		data = append(data, h.dataOf(s))
	}
	return slices.Sorted(slices.Values(data))
}

func (h *host) writeOwner(folder, text string) {
	h.t.Helper()
	h.must(os.WriteFile(filepath.Join(folder, "owner"), []byte(text), 0o600))
}

func (h *host) wantText(what, text, part string) {
	h.t.Helper()
	if !strings.Contains(text, part) {
		h.t.Fatalf("%s is %q, without %q", what, text, part)
	}
}

func TestAClaimStartsAsACopy(t *testing.T) {
	onHost(t, func(h *host) {
		h.apply(claimOf("b", fromSnapshot("first")), databaseOf("b"), h.volumeOf("spare"))
		equal(h, "a claim whose source is not there", h.sees("b"), "waits")
		equal(h, "its condition", h.claimFault("b"), "CopyFailed")

		folder := h.startDatabase("a") // on the volume
		h.apply(snapshotOf("first", "a"))
		h.writeOwner(folder, "later")
		equal(h, "a copy of the snapshot", h.sees("b"), "a")
		equal(h, "its condition", h.claimFault("b"), "")
		equal(h, "the snapshot has a size", h.volumeSnapshot("first").Status.RestoreSize.Sign(), 1)
		h.apply(claimOf("c", "dataSource: {kind: PersistentVolumeClaim, name: a}"), databaseOf("c"))
		equal(h, "a copy of the claim", h.sees("c"), "later")

		h.writeOwner(h.ownFolder("b"), "b")
		h.whileStopped(h.reset)
		h.apply(snapshotOf("first", "a"), claimOf("b", fromSnapshot("first")), databaseOf("b"))
		equal(h, "a copy that has had data of its own", h.sees("b"), "b")
		equal(h, "the snapshot, after a reset", h.dataOfAll(""), []string{"a"})

		h.delete(h.volumeSnapshot("first"))
		left, _ := os.ReadDir(filepath.Join(h.Volumes().Claims, ".snapshots"))
		equal(h, "what is left of it", len(left)+len(h.snapshotsFor("")), 0)
	})
}

// The release before skipped every VolumeSnapshot, so none may keep the rest of its file from being applied.
func TestASnapshotThatCannotBeTakenIsNotRefused(t *testing.T) {
	onHost(t, func(h *host) {
		retired := strings.Replace(snapshotOf("retired", "a"), "/v1,", "/v1alpha1,", 1)
		imported := strings.Replace(snapshotOf("imported", "a"), "persistentVolumeClaimName", "volumeSnapshotContentName", 1)
		const class = "{apiVersion: snapshot.storage.k8s.io/v1, kind: VolumeSnapshotClass, metadata: {name: a}, driver: a}"
		h.apply(claimOf("a"), retired, imported, class)
		equal(h, "the snapshots", h.namesOf(specs.VolumeSnapshots), []string{"imported"})
		h.wantText("the problem", h.problem("SnapshotNotReady"), "berth has no VolumeSnapshotContents")
	})
}

func TestAFreezeIsBoundedAndFailsNoProbe(t *testing.T) {
	onHost(t, func(h *host) {
		const alive = `      livenessProbe: {exec: {command: ["true"]}, periodSeconds: 1, failureThreshold: 1}`
		h.apply(claimOf("a"), strings.Replace(databaseOf("a"), "      volumeMounts", alive+"\n        volumeMounts", 1))
		frozen := func() (n int) {
			h.Runtime.Do(func(w *agenttest.World) { n = len(w.Frozen) })
			return n
		}
		h.Runtime.Do(func(w *agenttest.World) { w.CopyTime = 20 * time.Second })
		h.apply(snapshotOf("slow", "a"))
		equal(h, "frozen containers", frozen(), 1)
		h.pass(25 * time.Second)
		equal(h, "ready", h.volumeSnapshot("slow").IsReady(), true)

		h.Runtime.Do(func(w *agenttest.World) { w.CopyTime = time.Hour })
		h.apply(snapshotOf("endless", "a"))
		h.pass(31 * time.Second)
		for range 40 {
			equal(h, "frozen containers after the limit", frozen(), 0)
			h.pass(20 * time.Second)
		}
		h.wantText("the problem", h.problem("SnapshotNotReady"), "--freeze-timeout")
		equal(h, "starts", h.starts(), 1)
	})
}

func TestADeletedClaimLeavesASnapshotForADay(t *testing.T) {
	onHost(t, func(h *host) {
		h.startDatabase("a")
		h.deleteDatabase("a")
		h.apply(claimOf("a"), databaseOf("a"))
		equal(h, "a new claim of the name", h.sees("a"), "empty")
		h.deleteDatabase("a")
		h.pass(23 * time.Hour)
		equal(h, "what is kept", h.dataOfAll(specs.ClaimDeleted), []string{"a"})
		h.pass(time.Hour + time.Minute)
		equal(h, "snapshots after a day", len(h.snapshotsFor(specs.ClaimDeleted)), 0)

		h.whileStopped(func() { h.Claims.KeepDeleted = 0 })
		h.startDatabase("b")
		h.deleteDatabase("b")
		left, _ := os.ReadDir(filepath.Join(h.Volumes().Claims, ".snapshots"))
		equal(h, "snapshots when none are wanted", len(left), 0)
	})
}

func TestADeletedClaimsSnapshotOutlastsItsNamespace(t *testing.T) {
	onHost(t, func(h *host) {
		inShop := strings.NewReplacer("{name: a}", "{name: a, namespace: shop}")
		h.apply(inShop.Replace(claimOf("a")), inShop.Replace(databaseOf("a")))
		folder, _ := h.dataFolder("a")
		h.writeOwner(folder, "orders")
		claim, _ := h.Store.Get(specs.Claims.Key("shop", "a"))
		h.delete(claim.Object)
		h.delete(h.get(specs.Namespaces, "shop"))
		h.pass(time.Minute)
		_, exists := h.Store.Get(specs.Namespaces.Key("", "shop"))
		equal(h, "the namespace exists", exists, false)

		h.apply(coreYAML("Namespace", "shop", "spec: {}"))
		kept := h.snapshotsFor(specs.ClaimDeleted)
		equal(h, "snapshots", len(kept), 1)
		h.apply(inShop.Replace(claimOf("a", fromSnapshot(kept[0].Name))), inShop.Replace(databaseOf("a")))
		equal(h, "the data", idIn(folder), "orders")
	})
}

// killAtEveryStep runs a story again and again. Each time, the agent dies one crash point later, and so does the host
// every other time. The story calls wait wherever it would let time pass.
func killAtEveryStep(t *testing.T, story func(h *host, wait func(time.Duration))) {
	t.Parallel()
	for killed, n := true, int32(0); killed && !t.Failed(); n++ {
		var left atomic.Int32
		var died atomic.Bool
		left.Store(n/2 + 1)
		inBubble(t, func(h *host) {
			story(h, func(d time.Duration) {
				h.pass(d)
				if died.Swap(false) {
					h.stop()
					if n%2 == 1 {
						h.Reboot()
					}
					h.start()
					h.pass(max(d, time.Minute))
				}
			})
		}, func(node *agenttest.Node) {
			node.Claims.CrashPoint = func(name string) {
				if left.Add(-1) == 0 {
					t.Logf("killed at %q, with a reboot: %t", name, n%2 == 1)
					died.Store(true)
					node.Kill()
					runtime.Goexit()
				}
			}
		})
		killed = left.Load() <= 0
		if !killed && n == 0 {
			t.Fatal("the story has no crash point")
		}
	}
}

func TestAKillAtAnyStepOfACopyOrADeletionLosesNothing(t *testing.T) {
	killAtEveryStep(t, func(h *host, wait func(time.Duration)) {
		h.startDatabase("a")
		h.apply(snapshotOf("first", "a"))
		wait(time.Second)
		h.deleteDatabase("a")
		wait(time.Second)
		kept := h.snapshotsFor(specs.ClaimDeleted)
		equal(h, "snapshots of the deleted claim", len(kept), 1)
		for name, source := range map[string]string{"b": "first", "c": kept[0].Name} {
			h.apply(claimOf(name, fromSnapshot(source)), databaseOf(name))
			wait(time.Second)
			equal(h, "a copy of "+source, h.sees(name), "a")
		}
		h.delete(h.volumeSnapshot("first"))
		wait(time.Second)
		left, _ := os.ReadDir(filepath.Join(h.Volumes().Claims, ".snapshots"))
		equal(h, "folders of snapshots", len(left), 1)
	})
}
