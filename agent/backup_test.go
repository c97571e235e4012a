package agent_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"berth/agent/agenttest"
	"berth/agent/internal/claims"
	"berth/specs"
	"berth/store"
)

func (h *host) tryBackup() ([]byte, error) {
	archive, _, err := h.api.BackupWithData(h.t.Context())
	if err != nil {
		return nil, err
	}
	content, err := io.ReadAll(archive)
	return content, errors.Join(err, archive.Close())
}

func (h *host) backupWithData() []byte {
	h.t.Helper()
	content, err := h.tryBackup()
	h.must(err)
	return content
}

func (h *host) restoreData(archive []byte, crashPoint func(string)) (report string, err error) {
	_, err = claims.Restorer{
		StorePath: h.StorePath(), Volumes: h.Volumes(), CrashPoint: crashPoint,
		Report: func(line string) { report += line + "\n" },
	}.Restore(h.t.Context(), bytes.NewReader(archive))
	return report, err
}

// startTwoDatabases gives "own" its own folder, and "kept" a volume.
func (h *host) startTwoDatabases() {
	h.startDatabase("own")
	h.apply(h.volumeOf("disk"))
	h.startDatabase("kept")
}

func TestABackupBringsTheDataToAnEmptyNode(t *testing.T) {
	onHost(t, func(h *host) {
		h.startTwoDatabases()
		h.apply(h.volumeAt("twin", "disk"), claimOf("twin", "volumeName: twin"), databaseOf("twin"))
		h.apply(claimOf("unused"), claimOf("empty"), databaseOf("empty"))
		h.startDatabase("cache")
		h.apply(strings.Replace(claimOf("cache"), "{name: cache}", `{name: cache, annotations: {berth/backup-data: "false"}}`, 1))
		equal(h, "what the twin sees at first", h.sees("twin"), "kept")
		archive := h.backupWithData()
		left, _ := os.ReadDir(filepath.Join(h.Volumes().Claims, ".snapshots"))
		equal(h, "copies that the backup left", len(left), 0)

		h.whileStopped(h.reset, h.losing("berth.db.copy", "claims", "claim-owners", "disks"), func() {
			report, err := h.restoreData(archive, nil)
			h.must(err)
			h.wantText("the report", report, "no data of the claim default/cache")
		})
		for name, want := range map[string]string{"own": "own", "kept": "kept", "twin": "kept", "empty": "empty", "cache": "waits"} {
			equal(h, "the data of "+name, h.sees(name), want)
		}
		equal(h, "displaced data", len(h.snapshotsFor(specs.Displaced)), 0)
	})
}

func TestABackupFreezesEachWorkloadOnce(t *testing.T) {
	onHost(t, func(h *host) {
		h.apply(databaseSet("v1", 2))
		h.startDatabase("other")
		h.Runtime.Do(func(w *agenttest.World) { w.CopyTime = 10 * time.Second })
		done := make(chan error)
		go func() { _, err := h.tryBackup(); done <- err }()
		var frozen []int
		for range 3 {
			h.pass(8 * time.Second)
			h.Runtime.Do(func(w *agenttest.World) { frozen = append(frozen, len(w.Frozen)) })
			if len(frozen) == 1 {
				_, err := h.tryBackup()
				h.wantText("a second backup", fmt.Sprint(err), "another backup")
			}
		}
		h.must(<-done)
		equal(h, "frozen containers, in turn", frozen, []int{2, 1, 0})
	})
}

func TestABackupThatCannotBeWholeFails(t *testing.T) {
	onHost(t, func(h *host) {
		folder := h.startDatabase("a")
		h.Runtime.Do(func(w *agenttest.World) { w.CopyTime = time.Hour })
		part, err := h.tryBackup()
		h.wantText("a slow copy", fmt.Sprint(err), "--freeze-timeout")

		h.must(os.Rename(folder, folder+".gone"))
		_, err = h.tryBackup()
		h.wantText("a claim without its data", fmt.Sprint(err), "lacks its data")

		h.whileStopped(func() {
			_, err = h.restoreData(part, nil)
			h.wantText("restoring what was sent", fmt.Sprint(err), "cut short")
		})

		h.apply(h.volumeOf("disk"))
		h.startDatabase("b")
		h.whileStopped(h.reset)
		h.apply(claimOf("b"))
		_, err = h.tryBackup()
		h.wantText("a claim without its volume", fmt.Sprint(err), `"b" is not bound`)
	})
}

func TestAReleaseDuringABackupFailsIt(t *testing.T) {
	onHost(t, func(h *host) {
		h.startDatabase("db")
		h.apply(deploymentYAML("web", "v1", 1), podYAML("bare", v1))
		h.Runtime.Do(func(w *agenttest.World) { w.CopyTime = 10 * time.Second })
		during := func(manifest string) error {
			done := make(chan error)
			go func() { _, err := h.tryBackup(); done <- err }()
			h.pass(time.Second)
			h.apply(manifest)
			return <-done
		}
		h.must(during(deploymentYAML("web", "v1", 2)))
		for _, release := range []struct{ name, manifest string }{
			{"deployment default/web", deploymentYAML("web", "v2", 2)},
			{"deployment default/new", deploymentYAML("new", "v1", 1)},
			{"pod default/bare", strings.Replace(podYAML("bare", v1), "app:v1", "app:v2", 1)},
			{"deployment default/db", strings.Replace(databaseOf("db"), "app:v1", "app:v2", 1)},
		} {
			h.wantText("the error", fmt.Sprint(during(release.manifest)), release.name+" was released during the backup")
		}
		h.pass(5 * time.Second)
		h.backupWithData()
	})
}

func TestABackupFailsWhileDataWaitsToBeRolledBack(t *testing.T) {
	onHost(t, func(h *host) {
		h.migrate()
		h.rollOut(twoClaims("v1", keepsData)...)
		h.rollOut(twoClaims("v2", keepsData)...)
		h.backupWithData()
		h.setAway(true)
		h.must(h.undoWithData(specs.Deployments, 1))
		_, err := h.tryBackup()
		h.wantText("the error", fmt.Sprint(err), "the claim data is about to be rolled back")
		h.setAway(false)
		h.pass(time.Minute)
		equal(h, "the versions that wrote to the claim", h.filesIn("data"), "v1")
		h.backupWithData()
	})
}

func TestARefusedRestoreChangesNothing(t *testing.T) {
	onHost(t, func(h *host) {
		h.startTwoDatabases()
		archive := h.backupWithData()
		h.writeOwner(h.ownFolder("own"), "later")
		h.apply(claimOf("newer"))
		_, err := h.restoreData(archive, nil)
		equal(h, "a running agent is noticed", errors.Is(err, store.ErrLocked), true)

		h.whileStopped(func() {
			_, err = h.restoreData(archive[:len(archive)-2048], nil)
			h.wantText("half a backup", fmt.Sprint(err), "cut short")

			h.losing("claim-owners", "disks")()
			h.must(os.MkdirAll(h.disk("disk"), 0o700))
			h.writeOwner(h.disk("disk"), "a stranger's")
			_, err = h.restoreData(archive, nil)
			h.wantText("a stranger's folder", fmt.Sprint(err), "no claim has had")
		})
		equal(h, "the data", []string{h.sees("own"), idIn(h.disk("disk"))}, []string{"later", "a stranger's"})
		h.claim("newer")
		left, _ := os.ReadDir(filepath.Join(h.Volumes().Claims, ".snapshots"))
		equal(h, "what the restores left", len(left), 0)
	})
}

// The last round is not interrupted.
func TestARestoreKeepsWhatItDisplacesWhereverItIsKilled(t *testing.T) {
	t.Parallel()
	for step, killed := 0, true; killed; step++ {
		killed = false
		inBubble(t, func(h *host) {
			h.startTwoDatabases()
			archive := h.backupWithData()
			h.writeOwner(h.ownFolder("own"), "later")
			h.writeOwner(h.disk("disk"), "later")
			h.stop()
			h.Reboot()

			done, steps := make(chan struct{}), 0
			go func() {
				defer close(done)
				_, _ = h.restoreData(archive, func(string) {
					steps++
					if steps > step {
						killed = true
						runtime.Goexit()
					}
				})
			}()
			<-done
			if untouched := idIn(h.ownFolder("own")) == "later" && idIn(h.disk("disk")) == "later"; killed && !untouched {
				objects, err := store.Open(h.StorePath(), store.Boot{})
				h.must(err)
				err = claims.New(objects, h.Volumes(), nil, h.Claims, nil).Resume()
				h.wantText("starting on half a restore", fmt.Sprint(err), "run 'berth restore' again")
				h.must(objects.Close())
			}
			if killed {
				_, err := h.restoreData(archive, nil)
				h.must(err)
			}
			h.start()
			equal(h, "the data", []string{h.sees("own"), h.sees("kept")}, []string{"own", "kept"})
			equal(h, "the volume's displaced data", idIn(h.disk("disk")+".replaced-1"), "later")
			equal(h, "a snapshot has the other", slices.Contains(h.dataOfAll(specs.Displaced), "later"), true)
		})
	}
}
