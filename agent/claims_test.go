package agent_test

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"

	"berth/agent/agenttest"
	"berth/agent/pod"
	"berth/specs"
	"berth/store"
)

func claimOf(name string, more ...string) string {
	return coreYAML("PersistentVolumeClaim", name,
		"spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}, "+strings.Join(more, ", ")+"}")
}

// databaseOf is a Deployment that has the claim of its own name at /data.
func databaseOf(name string) string {
	return deploymentYAML(name, "v1", 1, "      volumeMounts: [{name: d, mountPath: /data}]",
		"    volumes: [{name: d, persistentVolumeClaim: {claimName: "+name+"}}]", recreate)
}

func (h *host) disk(name string) string { return filepath.Join(h.Folder, "disks", name) }

func (h *host) volumeAt(name, disk string) string {
	return coreYAML("PersistentVolume", name, fmt.Sprintf(
		"spec: {accessModes: [ReadWriteOnce], capacity: {storage: 1Gi}, hostPath: {path: %q, type: DirectoryOrCreate}}", h.disk(disk)))
}

func (h *host) volumeOf(name string) string { return h.volumeAt(name, name) }

// dataFolder returns what a database's running container has at /data, and that container. Both are "" if none runs.
func (h *host) dataFolder(name string) (folder, container string) { return h.mountedAt(name, "/data") }

func (h *host) mountedAt(name, target string) (folder, container string) {
	h.Runtime.Do(func(w *agenttest.World) {
		for id, c := range w.Containers {
			i := slices.IndexFunc(c.Config.Mounts, func(m pod.Mount) bool { return m.Target == target })
			if c.State == pod.Running && i >= 0 && c.Note.Pod.Labels["app"] == name {
				folder, container = c.Config.Mounts[i].Source, id
			}
		}
	})
	return folder, container
}

// startDatabase applies one, writes its name into its folder, and returns that.
func (h *host) startDatabase(name string, more ...string) string {
	h.t.Helper()
	h.apply(claimOf(name, more...), databaseOf(name))
	folder, _ := h.dataFolder(name)
	if folder == "" {
		h.t.Fatalf("%s does not run", name)
	}
	h.must(os.WriteFile(filepath.Join(folder, "owner"), []byte(name), 0o600))
	return folder
}

// sees replaces a database's pod, and says whose data the next one has: "waits" if it does not start,
// and "empty" for nobody's.
func (h *host) sees(name string) string {
	for _, p := range h.pods() {
		if p.Labels["app"] == name {
			h.delete(p)
		}
	}
	h.pass(5 * time.Second)
	folder, _ := h.dataFolder(name)
	text, err := os.ReadFile(filepath.Join(folder, "owner"))
	switch {
	case folder == "":
		return "waits"
	case err != nil:
		return "empty"
	}
	return string(text)
}

func (h *host) claim(name string) *corev1.PersistentVolumeClaim {
	h.t.Helper()
	return h.get(specs.Claims, name).(*corev1.PersistentVolumeClaim)
}

func (h *host) claimFault(name string) string {
	for _, c := range h.claim(name).Status.Conditions {
		return c.Reason
	}
	return ""
}

// problem returns the messages of one of the node's problems.
func (h *host) problem(reason string) string {
	conditions, _ := h.Agent.Problems().Conditions()
	for _, c := range conditions {
		if c.Reason == reason {
			return c.Message
		}
	}
	return ""
}

// whileStopped does something between two agents.
func (h *host) whileStopped(steps ...func()) {
	h.stop()
	for _, step := range steps {
		step()
	}
	h.start()
}

func (h *host) restoring(backup []byte) func() {
	return func() {
		_, err := store.Restore(h.StorePath(), bytes.NewReader(backup))
		h.must(err)
	}
}

func (h *host) losing(paths ...string) func() {
	return func() {
		for _, path := range paths {
			h.must(os.RemoveAll(filepath.Join(h.Folder, path)))
		}
	}
}

// reset does what "berth reset" does.
func (h *host) reset() {
	h.Runtime.Do(func(w *agenttest.World) { clear(w.Containers) })
	h.Reboot()
	h.losing("berth.db", "logs")()
}

func (h *host) deleteDatabase(name string) {
	h.delete(h.deployment(name))
	h.delete(h.claim(name))
}

func needTrustedAttributes(t *testing.T) {
	if err := unix.Setxattr(t.TempDir(), "trusted.test", nil, 0); err != nil {
		t.Skip("needs root, and a file system with extended attributes: ", err)
	}
}

func TestADeletionFromThePastWipesNoLaterClaim(t *testing.T) {
	for name, putBack := range map[string]func(*host, []byte) func(){
		"restored": (*host).restoring,
		"copied by hand": func(h *host, backup []byte) func() {
			return func() { h.must(os.WriteFile(h.StorePath(), backup, 0o600)) }
		},
	} {
		t.Run(name, func(t *testing.T) {
			onHost(t, func(h *host) {
				h.startDatabase("db")
				h.delete(h.claim("db"))
				backup := h.snapshot()
				h.delete(h.deployment("db"))
				h.startDatabase("db")
				h.whileStopped(putBack(h, backup))
				equal(h, "data", h.sees("db"), "db")
				h.wantEvent(h.claim("db"), "DeletionCancelled")
			})
		})
	}
}

func TestADeletedNamespaceFromThePastWipesNoLaterClaim(t *testing.T) {
	onHost(t, func(h *host) {
		inShop := func(manifest string) string {
			return strings.Replace(manifest, "{name: db}", "{name: db, namespace: shop}", 1)
		}
		claim, namespace := specs.Claims.Key("shop", "db"), specs.Namespaces.Key("", "shop")
		h.apply(inShop(claimOf("db")), inShop(databaseOf("db")))
		for _, key := range []specs.Key{claim, namespace} {
			record, _ := h.Store.Get(key)
			h.delete(record.Object)
		}
		backup := h.snapshot()
		h.pass(time.Minute)
		h.apply(inShop(claimOf("db")), inShop(databaseOf("db")))
		folder, _ := h.dataFolder("db")
		h.must(os.WriteFile(filepath.Join(folder, "owner"), []byte("later"), 0o600))
		h.whileStopped(h.restoring(backup))
		h.pass(2 * time.Minute)
		equal(h, "data", h.read(folder, "owner"), "later")
	}, stubborn)
}

func TestAClaimDeletedBeforeItsPodsAreKnownKeepsItsDataForThem(t *testing.T) {
	onHost(t, func(h *host) {
		h.apply(claimOf("db"))
		backup := h.snapshot()
		folder := h.startDatabase("db")
		h.setAway(true)
		h.whileStopped(h.restoring(backup))
		h.delete(h.claim("db"))
		h.setAway(false)
		h.pass(time.Minute)
		equal(h, "data", h.read(folder, "owner"), "db")
	})
}

func TestClaimsKeepTheirVolumesWithoutTheStore(t *testing.T) {
	for name, lost := range map[string][]string{"store": nil, "state folder": {"claim-owners"}} {
		t.Run(name, func(t *testing.T) {
			if lost != nil {
				needTrustedAttributes(t)
			}
			onHost(t, func(h *host) {
				h.apply(h.volumeOf("first"), h.volumeOf("second"))
				h.startDatabase("orders")
				h.startDatabase("cache")
				h.whileStopped(h.reset, h.losing(lost...))
				h.apply(claimOf("new"), databaseOf("new"), claimOf("cache"), databaseOf("cache"), claimOf("orders"), databaseOf("orders"),
					h.volumeOf("second"), h.volumeAt("renamed", "first"))
				equal(h, "data", []string{h.sees("orders"), h.sees("cache"), h.sees("new")}, []string{"orders", "cache", "empty"})
			})
		})
	}
}

func TestAClaimWaitsForTheVolumeThatHasItsData(t *testing.T) {
	onHost(t, func(h *host) {
		h.apply(h.volumeOf("disk"))
		h.startDatabase("db")
		h.whileStopped(h.reset)
		equal(h, "unclaimed data is named", strings.Contains(h.problem("UnclaimedData"), h.disk("disk")), true)
		h.apply(h.volumeOf("spare"), claimOf("db"), databaseOf("db"))
		equal(h, "without it", []string{h.sees("db"), h.claimFault("db"), h.problem("UnclaimedData")}, []string{"waits", "VolumeMissing", ""})
		h.apply(h.volumeOf("disk"))
		equal(h, "with it", []string{h.sees("db"), h.claimFault("db")}, []string{"db", ""})
	})
}

func TestASpareVolumeDisplacesNoFolder(t *testing.T) {
	for name, lost := range map[string][]string{"recorded": nil, "not recorded": {"claim-owners"}} {
		t.Run(name, func(t *testing.T) {
			onHost(t, func(h *host) {
				h.startDatabase("db")
				h.whileStopped(h.reset, h.losing(lost...))
				h.apply(h.volumeOf("spare"), claimOf("db"), databaseOf("db"))
				equal(h, "data", h.sees("db"), "db")
			})
		})
	}
}

// forgetOwners leaves the node as a release did that kept no record of them.
func (h *host) forgetOwners() {
	objects, err := store.Open(h.StorePath(), store.Boot{})
	h.must(err)
	err = objects.Update(func(tx *store.Tx) error {
		for _, record := range tx.List(specs.Claims, "") {
			record.Object, record.DataIn, record.Unused = specs.Copy(record.Object), "", false
			tx.Put(record)
		}
		return nil
	})
	h.must(errors.Join(err, objects.Close()))
	h.losing("claim-owners")()
	disks, _ := filepath.Glob(h.disk("*"))
	for _, disk := range disks {
		_ = unix.Removexattr(disk, "trusted.berth.claims")
	}
}

func TestAnUpgradeRecordsTheOwnersOfExistingClaims(t *testing.T) {
	onHost(t, func(h *host) {
		h.apply(h.volumeOf("first"), h.volumeOf("second"))
		h.startDatabase("orders")
		h.apply(claimOf("idle"), databaseOf("idle"), claimOf("unused"))
		h.delete(h.deployment("orders"))
		h.whileStopped(h.forgetOwners)
		h.apply(databaseOf("unused"))
		equal(h, "claims that have written nothing", []string{h.sees("idle"), h.sees("unused")}, []string{"empty", "empty"})
		h.whileStopped(h.reset)
		h.apply(h.volumeOf("first"), h.volumeOf("second"), claimOf("idle"), claimOf("orders"), databaseOf("orders"))
		equal(h, "data", h.sees("orders"), "orders")
	})
}

func TestMissingDataIsNotReplacedByAnEmptyFolder(t *testing.T) {
	for name, lose := range map[string]func(h *host, folder string){
		"the folder is gone":  func(*host, string) {},
		"the store is too":    func(h *host, _ string) { h.reset() },
		"before the upgrade":  func(h *host, _ string) { h.forgetOwners() },
		"a restore elsewhere": func(h *host, _ string) { h.losing("claim-owners")() },
	} {
		for _, volumes := range []int{0, 1} {
			t.Run(fmt.Sprint(name, ", volumes: ", volumes), func(t *testing.T) {
				onHost(t, func(h *host) {
					manifests := append([]string{h.volumeOf("disk")}[:volumes], claimOf("db"), databaseOf("db"))
					h.apply(manifests...)
					folder := h.startDatabase("db")
					h.whileStopped(func() {
						lose(h, folder)
						h.must(os.Rename(folder, h.Folder+"/away"))
					})
					h.apply(manifests...)
					equal(h, "without the data", []string{h.sees("db"), h.claimFault("db")}, []string{"waits", "FolderMissing"})
					h.wantEvent(h.claim("db"), "FolderMissing")
					h.must(os.Rename(h.Folder+"/away", folder))
					h.pass(2 * time.Second)
					running, _ := h.dataFolder("db")
					equal(h, "with it", []string{running, h.sees("db"), h.claimFault("db")}, []string{folder, "db", ""})
				})
			})
		}
	}
}

func TestARestoreOnANewNodeTakesNoEmptyVolumeForTheData(t *testing.T) {
	onHost(t, func(h *host) {
		h.apply(h.volumeOf("disk"))
		folder := h.startDatabase("db")
		backup := h.snapshot()
		h.whileStopped(h.reset, h.losing("claim-owners", "disks"), h.restoring(backup), func() {
			h.must(os.MkdirAll(filepath.Join(folder, "lost+found"), 0o700))
		})
		equal(h, "a new disk", []string{h.sees("db"), h.claimFault("db")}, []string{"waits", "FolderReplaced"})
		h.whileStopped(func() { h.must(os.WriteFile(filepath.Join(folder, "owner"), []byte("copied back"), 0o600)) })
		equal(h, "data", h.sees("db"), "copied back")
	})
}

func TestSwappedDisksAreNotMounted(t *testing.T) {
	needTrustedAttributes(t)
	onHost(t, func(h *host) {
		h.apply(h.volumeOf("first"), h.volumeOf("second"))
		a, b := h.startDatabase("a"), h.startDatabase("b")
		h.swap(a, b)
		equal(h, "data", []string{h.sees("a"), h.sees("b"), h.claimFault("a")}, []string{"waits", "waits", "FolderOfAnotherClaim"})
	})
}

func TestRetainedDataChangesHandsOnlyOnPurpose(t *testing.T) {
	volume := specs.Volumes.Key("", "disk")
	for name, handOver := range map[string]func(*host, specs.Object){
		"its claimRef is removed": func(h *host, volume specs.Object) {
			h.edit(volume, func(obj specs.Object) { obj.(*corev1.PersistentVolume).Spec.ClaimRef = nil })
		},
		"it is applied with a null claimRef": func(h *host, _ specs.Object) {
			h.apply(strings.Replace(h.volumeOf("disk"), "spec: {", "spec: {claimRef: null, ", 1))
		},
		"it is created again": func(h *host, volume specs.Object) {
			h.delete(volume)
			h.apply(h.volumeOf("disk"))
		},
	} {
		t.Run(name, func(t *testing.T) {
			onHost(t, func(h *host) {
				h.apply(h.volumeOf("disk"))
				h.startDatabase("old")
				h.deleteDatabase("old")
				h.whileStopped(h.reset)
				h.apply(h.volumeOf("disk"), claimOf("stranger"), databaseOf("stranger"))
				equal(h, "after a reset", []string{h.sees("stranger"), h.problem("UnclaimedData")}, []string{"empty", ""})
				record, _ := h.Store.Get(volume)
				handOver(h, record.Object)
				h.apply(claimOf("heir"), databaseOf("heir"))
				equal(h, "handed over", h.sees("heir"), "old")
				h.whileStopped(h.reset)
				h.apply(h.volumeOf("disk"), claimOf("old"), databaseOf("old"), claimOf("heir"), databaseOf("heir"))
				equal(h, "for good", []string{h.sees("heir"), h.sees("old")}, []string{"old", "empty"})
			})
		})
	}
}

func TestVolumesMayShareAFolder(t *testing.T) {
	onHost(t, func(h *host) {
		share := func(name string) {
			h.apply(h.volumeAt(name, "media"), claimOf(name, "volumeName: "+name), databaseOf(name))
		}
		share("a")
		h.startDatabase("a", "volumeName: a")
		share("b")
		equal(h, "data", []string{h.sees("a"), h.sees("b")}, []string{"a", "a"})
		h.whileStopped(h.reset)
		share("b")
		share("a")
		equal(h, "after a reset", []string{h.sees("a"), h.sees("b")}, []string{"a", "a"})
	})
}

func TestAClaimWithTheLongestNameHasAnOwner(t *testing.T) {
	onHost(t, func(h *host) {
		name := strings.Repeat("a", 253)
		h.apply(claimOf(name), podYAML("p", v1+", volumeMounts: [{name: d, mountPath: /d}]",
			"volumes: [{name: d, persistentVolumeClaim: {claimName: "+name+"}}]"))
		h.wantPods("v1 Running")
		equal(h, "a warning while it was being bound", slices.Contains(h.reasons(h.pod("p")), "FailedScheduling"), false)
		entries, err := os.ReadDir(h.mounted("/d").Source)
		h.must(err)
		equal(h, "what the pod sees in its folder", len(entries), 0)
		equal(h, "the owner file names it", strings.Contains(h.read(h.Folder, "claim-owners/default", name), name), true)
	})
}

// advice returns the value of the annotation that a claim's condition asks for.
func (h *host) advice(claim string) string {
	_, token, _ := strings.Cut(h.claim(claim).Status.Conditions[0].Message, specs.AcceptFolderAnnotation+"=")
	return token
}

func accepting(claim, value string) string {
	return strings.Replace(claimOf(claim), "{name: "+claim, "{annotations: {berth/accept-folder: "+value+"}, name: "+claim, 1)
}

func TestAClaimStartsAfreshOnlyWhenToldTo(t *testing.T) {
	onHost(t, func(h *host) {
		folder := h.startDatabase("db")
		h.must(os.RemoveAll(folder))
		h.apply(accepting("db", "once"))
		equal(h, "without the token", h.sees("db"), "waits")
		accepted := accepting("db", h.advice("db"))
		h.apply(accepted)
		equal(h, "with it", []string{h.sees("db"), h.claimFault("db")}, []string{"empty", ""})

		h.must(os.RemoveAll(folder))
		h.apply(accepted)
		equal(h, "the next time", h.sees("db"), "waits")
		h.whileStopped(h.reset)
		h.apply(accepted, databaseOf("db"))
		equal(h, "after a reset", h.sees("db"), "waits")

		h.deleteDatabase("db")
		h.must(os.RemoveAll(h.startDatabase("db")))
		h.apply(accepting("db", specs.AcceptAlways))
		equal(h, "always", h.sees("db"), "empty")
		h.must(os.RemoveAll(folder))
		equal(h, "and again", h.sees("db"), "empty")
	})
}

func (h *host) localVolume(name, disk, more string) string {
	return coreYAML("PersistentVolume", name, fmt.Sprintf(
		"spec: {accessModes: [ReadWriteOnce], capacity: {storage: 1Gi}, local: {path: %q}, %s}", h.disk(disk), more))
}

func TestVolumesThatWereBoundWithoutTheirDiskAreNotMounted(t *testing.T) {
	needTrustedAttributes(t)
	onHost(t, func(h *host) {
		h.must(errors.Join(os.MkdirAll(h.disk("ssd/1"), 0o700), os.MkdirAll(h.disk("ssd/2"), 0o700)))
		volumes := []string{h.localVolume("first", "ssd/1", ""), h.localVolume("second", "ssd/2", "")}
		h.apply(volumes...)
		h.startDatabase("orders")
		h.startDatabase("cache")
		h.whileStopped(h.reset, h.losing("claim-owners"), func() { h.must(os.Rename(h.disk("ssd"), h.disk("away"))) })
		h.apply(volumes...)
		h.apply(claimOf("cache"), databaseOf("cache"))
		h.apply(claimOf("orders"), databaseOf("orders"))
		h.must(os.Rename(h.disk("away"), h.disk("ssd")))
		equal(h, "once the disk is there", []string{h.sees("orders"), h.sees("cache"), h.claimFault("cache")},
			[]string{"waits", "waits", "FolderOfAnotherClaim"})

		h.deleteDatabase("orders")
		h.deleteDatabase("cache")
		for _, volume := range all[specs.Object](h, specs.Volumes) {
			h.delete(volume)
		}
		h.apply(append(volumes, claimOf("cache"), databaseOf("cache"), claimOf("orders"), databaseOf("orders"))...)
		equal(h, "after the remedy", []string{h.sees("orders"), h.sees("cache")}, []string{"orders", "cache"})
	})
}

func TestAClaimRefDoesNotOutrankTheDisksOwnLabel(t *testing.T) {
	needTrustedAttributes(t)
	onHost(t, func(h *host) {
		h.must(errors.Join(os.MkdirAll(h.disk("1"), 0o700), os.MkdirAll(h.disk("2"), 0o700)))
		volumes := []string{
			h.localVolume("first", "1", "claimRef: {namespace: default, name: a}"),
			h.localVolume("second", "2", "claimRef: {namespace: default, name: b}"),
		}
		h.apply(volumes...)
		a, b := h.startDatabase("a"), h.startDatabase("b")
		h.whileStopped(h.reset, h.losing("claim-owners"), func() { h.swap(a, b) })
		h.apply(append(volumes, claimOf("a"), databaseOf("a"), claimOf("b"), databaseOf("b"))...)
		equal(h, "data", []string{h.sees("a"), h.sees("b")}, []string{"waits", "waits"})
		h.apply(accepting("a", h.advice("a")))
		equal(h, "once it is accepted", h.sees("a"), "b")
	})
}

func (h *host) swap(a, b string) {
	h.must(unix.Renameat2(unix.AT_FDCWD, a, unix.AT_FDCWD, b, unix.RENAME_EXCHANGE))
}

func TestARestoreOnANewNodeTakesNoEmptyOwnFolderForTheData(t *testing.T) {
	onHost(t, func(h *host) {
		folder := h.startDatabase("db")
		backup := h.snapshot()
		h.whileStopped(h.reset, h.losing("claim-owners", "claims"), h.restoring(backup), func() { h.must(os.MkdirAll(folder, 0o700)) })
		equal(h, "data", []string{h.sees("db"), h.claimFault("db")}, []string{"waits", "FolderReplaced"})
	})
}

func TestAnUpgradeWarnsOfAnEmptyVolume(t *testing.T) {
	onHost(t, func(h *host) {
		h.apply(h.volumeOf("disk"), claimOf("db"), databaseOf("db"))
		h.whileStopped(h.forgetOwners)
		h.wantEvent(h.claim("db"), "EmptyFolder")
	})
}

func TestAVolumeMayBeACopyOfAClaimsFolderOrThatFolder(t *testing.T) {
	onHost(t, func(h *host) {
		folder := h.startDatabase("prod")
		h.must(os.MkdirAll(h.disk(""), 0o700))
		h.must(exec.Command("cp", "-a", folder, h.disk("copy")).Run())
		h.apply(h.localVolume("copy", "copy", "storageClassName: seeded"), claimOf("staging", "storageClassName: seeded"), databaseOf("staging"))
		h.apply(h.localVolume("same", "../claims/default/prod", ""), claimOf("reader", "volumeName: same"), databaseOf("reader"))
		equal(h, "data", []string{h.sees("staging"), h.sees("reader"), h.sees("prod")}, []string{"prod", "prod", "prod"})
	})
}

func TestAClaimWithASelectorIsToldWhereItsDataWas(t *testing.T) {
	onHost(t, func(h *host) {
		const selector = "selector: {matchLabels: {for: db}}"
		volume := func(disk string) string {
			return strings.Replace(h.volumeAt("disk", disk), "{name: disk}", "{name: disk, labels: {for: db}}", 1)
		}
		h.apply(volume("old"))
		folder := h.startDatabase("db", selector)
		h.whileStopped(h.reset, func() { h.must(os.Rename(folder, h.disk("new"))) })
		h.apply(volume("new"), claimOf("db", selector), databaseOf("db"))
		equal(h, "at first", []string{h.sees("db"), h.claimFault("db")}, []string{"waits", "VolumeMissing"})
		token := h.advice("db")
		h.edit(h.claim("db"), func(obj specs.Object) { obj.GetAnnotations()[specs.AcceptFolderAnnotation] = token })
		equal(h, "once it is accepted", h.sees("db"), "db")
	})
}

func TestAVolumeThatComesTooLateIsNamed(t *testing.T) {
	needTrustedAttributes(t)
	onHost(t, func(h *host) {
		h.apply(h.volumeOf("disk"))
		h.startDatabase("db")
		h.whileStopped(h.reset, h.losing("claim-owners"))
		h.apply(claimOf("db"), databaseOf("db"))
		h.apply(h.volumeOf("disk"))
		equal(h, "named", strings.HasPrefix(h.problem("UnclaimedData"), h.disk("disk")+" holds data of the claim default/db"), true)
	})
}

func TestDeletingAClaimSparesAnotherClaimsDataInItsFolder(t *testing.T) {
	needTrustedAttributes(t)
	onHost(t, func(h *host) {
		a, b := h.startDatabase("a"), h.startDatabase("b")
		h.swap(a, b)
		h.deleteDatabase("a")
		equal(h, "data and claims", []any{h.read(a, "owner"), len(all[specs.Object](h, specs.Claims))}, []any{"b", 1})
	})
}
