package agent_test

import (
	"archive/tar"
	"bytes"
	"flag"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"berth/agent/agenttest"
	"berth/specs"
	"berth/specs/snapshot"
)

var claimHistories = flag.Uint64("claim-histories", 24, "how many seeded histories of claims to try")

// dataset is what a database has written, as the test remembers it. Its file holds id.
type dataset struct {
	id, claim, folder string
	// hiddenAt is where the folder is while its disk is not mounted.
	hiddenAt string
	// deleting says that its claim has been deleted, and deleted that the claim has gone since.
	deleting, deleted bool
	// volumeDeleted and deleted together let another claim have it.
	volumeDeleted bool
}

type claimHistory struct {
	*host
	*rand.Rand
	datasets map[string]*dataset // by id
	live     map[string]*dataset // by claim
	checked  map[string]bool     // containers
	backups  [][]byte
	// ordinals has the data of the StatefulSet db that nobody has asked to delete, by its pod's name.
	ordinals map[string]*dataset
	// snapshots has the id of the data in each snapshot that is ready, and that nobody has asked to delete.
	snapshots map[types.UID]string
}

var (
	historyClaims  = []string{"a", "b", "c"}
	historyVolumes = []string{"first", "second"}
)

// TestNoClaimGetsAnothersDataOrLosesItsOwn logs each step, so a failure reads as a story.
// To search further: go test ./agent -run NoClaimGets -claim-histories 1000
func TestNoClaimGetsAnothersDataOrLosesItsOwn(t *testing.T) {
	for seed := range *claimHistories {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			onHost(t, func(h *host) {
				c := &claimHistory{
					host: h, Rand: rand.New(rand.NewPCG(seed, 0)),
					datasets: map[string]*dataset{}, live: map[string]*dataset{}, checked: map[string]bool{},
					ordinals: map[string]*dataset{}, snapshots: map[types.UID]string{},
				}
				h.must(os.MkdirAll(h.filePath(""), 0o700))
				h.watchOrdinals(func(*agenttest.World) {})
				for range 40 {
					c.step()
					c.check()
					c.stepStatefulSet()
					c.stepSnapshots()
				}
				c.recoverEverything()
				c.checkSnapshots()
				c.checkRestoreWithData()
			}, withFolder)
		})
	}
}

func (c *claimHistory) step() {
	name, volume := historyClaims[c.IntN(len(historyClaims))], historyVolumes[c.IntN(len(historyVolumes))]
	database := []string{claimOf(name), databaseOf(name)}
	steps := map[string]func(){
		"apply":                 func() { c.apply(database...) },
		"apply again":           func() { c.apply(database...) },
		"apply the claim":       func() { c.apply(claimOf(name)) },
		"apply the volume":      func() { c.apply(c.volumeOf(volume)) },
		"apply both":            func() { c.apply(append(database, c.volumeOf(volume))...) },
		"add the file":          func() { c.file(name+".yaml", database...) },
		"add the volume's file": func() { c.file(volume+".yaml", c.volumeOf(volume)) },
		"remove the file":       func() { c.removeFile(name) },
		"remove the volume's file": func() {
			c.noteVolumeDeleted(volume)
			c.removeFile(volume)
		},
		"delete the workload": func() { c.deleteIfThere(key(specs.Deployments, name)) },
		"delete the claim":    func() { c.deleteClaim(name) },
		"delete both": func() {
			c.deleteClaim(name)
			c.deleteIfThere(key(specs.Deployments, name))
		},
		"delete the volume": func() {
			c.noteVolumeDeleted(volume)
			c.deleteIfThere(specs.Volumes.Key("", volume))
		},
		"replace the pod": func() { c.sees(name) },
		"back up":         func() { c.backups = append(c.backups, c.snapshot()) },
		"back up again":   func() { c.backups = append(c.backups, c.snapshot()) },
		"restore":         c.restoreSome,
		"restore again":   c.restoreSome,
		"reset":           func() { c.replaceStore(c.reset) },
		"lose the store":  func() { c.replaceStore(c.losing("berth.db")) },
		"reboot":          func() { c.whileStopped(c.Reboot) },
		"hide or show":    func() { c.toggleDisk(c.live[name]) },
	}
	choice := slices.Sorted(maps.Keys(steps))[c.IntN(len(steps))]
	c.t.Logf("%s (%s, %s)", choice, name, volume)
	steps[choice]()
}

// historySet has both retention policies of Delete, and a class that none of the volumes has.
var historySet = strings.Replace(databaseSet("v1", 2, deletesClaims),
	"accessModes:", "storageClassName: own, accessModes:", 1)

func (c *claimHistory) stepStatefulSet() {
	_, exists := c.Store.Get(key(specs.StatefulSets, "db"))
	switch choice := c.IntN(16); {
	case choice < 2:
		c.t.Log("apply the set")
		c.apply(historySet)
	case choice == 2:
		c.t.Log("add the set's file")
		c.file("db.yaml", historySet)
	case choice == 3:
		c.t.Log("remove the set's file")
		c.removeFile("db")
	case choice == 4 && exists:
		c.t.Log("scale the set down")
		delete(c.ordinals, "db-1")
		c.scaleDatabase(1)
	case choice == 5 && exists:
		c.t.Log("delete the set")
		clear(c.ordinals)
		c.delete(c.database())
	default:
		return
	}
	c.check()
}

func (c *claimHistory) stepSnapshots() {
	name := historyClaims[c.IntN(len(historyClaims))]
	data, existing := c.live[name], all[*snapshot.VolumeSnapshot](c.host, specs.VolumeSnapshots)
	switch choice := c.IntN(12); {
	case choice < 3 && data != nil:
		title := fmt.Sprint("at-", time.Now().Unix())
		c.t.Logf("snapshot %s as %s", name, title)
		c.apply(snapshotOf(title, name))
		if taken := c.volumeSnapshot(title); taken.IsReady() {
			c.snapshots[taken.UID] = data.id
		}
	case choice == 3 && len(existing) > 0:
		doomed := existing[c.IntN(len(existing))]
		c.t.Log("delete the snapshot", doomed.Name)
		delete(c.snapshots, doomed.UID)
		c.delete(doomed)
	case choice == 4:
		c.checkSnapshots()
	case choice == 5:
		c.checkBackupWithData()
	}
}

// checkBackupWithData lets a backup fail only for a claim that lacks its data. Any other has each bound claim's own.
func (c *claimHistory) checkBackupWithData() {
	c.t.Log("back up the data")
	archive, err := c.tryBackup()
	if err != nil {
		if text := err.Error(); !strings.Contains(text, "lacks its data") && !strings.Contains(text, "is not bound") {
			c.t.Fatal(err)
		}
		return
	}
	found := map[string]string{}
	files := tar.NewReader(bytes.NewReader(archive))
	for header, err := files.Next(); err == nil; header, err = files.Next() {
		text, _ := io.ReadAll(files)
		found[header.Name] = string(text)
	}
	for name, data := range c.live {
		if _, exists := c.Store.Get(key(specs.Claims, name)); exists {
			equal(c.host, "the backup's data of "+name, found["claims/default/"+name+"/owner"], data.id)
		}
	}
}

// checkRestoreWithData goes back to a backup after every database has written again, and finds both states.
func (c *claimHistory) checkRestoreWithData() {
	c.t.Log("restore a backup with the data")
	archive := c.backupWithData()
	for _, data := range c.live {
		c.writeOwner(data.folder, "after "+data.id)
	}
	c.whileStopped(c.Reboot, func() {
		_, err := c.restoreData(archive, nil)
		c.must(err)
	})
	displaced := c.dataOfAll(specs.Displaced)
	for name, data := range c.live {
		equal(c.host, "the restored data of "+name, c.sees(name), data.id)
		kept := append(slices.Clone(displaced), idIn(data.folder+".replaced-1"))
		equal(c.host, "what it displaced is kept", slices.Contains(kept, "after "+data.id), true)
	}
}

// expectSnapshotOfDeleted finds the snapshot that a deleted claim's own folder must have become.
func (c *claimHistory) expectSnapshotOfDeleted(data *dataset) {
	c.t.Helper()
	if data.hiddenAt != "" || !strings.HasPrefix(data.folder, c.Volumes().Claims) {
		return
	}
	for _, s := range c.snapshotsFor(specs.ClaimDeleted) {
		if c.dataOf(s) == data.id {
			c.snapshots[s.UID] = data.id
			return
		}
	}
	c.t.Fatalf("the deleted %s has left no snapshot", data.id)
}

// checkSnapshots makes a claim of each snapshot, whatever has become of the store since it was taken.
func (c *claimHistory) checkSnapshots() {
	c.t.Helper()
	found := map[types.UID]string{}
	for _, s := range all[*snapshot.VolumeSnapshot](c.host, specs.VolumeSnapshots) {
		if _, expected := c.snapshots[s.UID]; expected {
			found[s.UID] = c.dataOf(s)
		}
	}
	equal(c.host, "the snapshots", found, c.snapshots)
}

func (c *claimHistory) checkOrdinals() {
	c.t.Helper()
	for name, data := range c.ordinals {
		equal(c.host, "the data of "+name, idIn(data.folder), data.id)
	}
	for name, folder := range c.mountedData() {
		found, own := idIn(folder), c.ordinals[name]
		switch {
		case own != nil:
			equal(c.host, "the folder of "+name, folder, own.folder)
		case found != "" && !strings.HasPrefix(found, name):
			c.t.Fatalf("%s was given the data %s", name, found)
		default:
			data := &dataset{id: fmt.Sprint(name, " at ", time.Now().Unix()), folder: folder}
			c.must(os.WriteFile(filepath.Join(folder, "owner"), []byte(data.id), 0o600))
			c.ordinals[name] = data
		}
	}
}

func (c *claimHistory) removeFile(name string) {
	c.must(os.RemoveAll(c.filePath(name + ".yaml")))
	c.pass(12 * time.Second)
}

func (c *claimHistory) deleteIfThere(key specs.Key) {
	if record, ok := c.Store.Get(key); ok {
		c.delete(record.Object)
	}
}

func (c *claimHistory) deleteClaim(name string) {
	c.must(os.RemoveAll(c.filePath(name + ".yaml"))) // or it would be back before the test saw it go
	c.pass(2 * time.Second)
	c.check()
	if _, ok := c.Store.Get(key(specs.Claims, name)); ok && c.live[name] != nil {
		c.live[name].deleting = true
	}
	c.deleteIfThere(key(specs.Claims, name))
}

func (c *claimHistory) noteVolumeDeleted(volume string) {
	for _, data := range c.datasets {
		data.volumeDeleted = data.volumeDeleted || data.folder == c.disk(volume)
	}
}

func (c *claimHistory) restoreSome() {
	if len(c.backups) > 0 {
		c.replaceStore(c.restoring(c.backups[c.IntN(len(c.backups))]))
	}
}

// replaceStore also takes back every deletion that was still waiting for a pod.
func (c *claimHistory) replaceStore(how func()) {
	for _, data := range c.live {
		data.deleting = false
	}
	c.whileStopped(how)
}

func (c *claimHistory) toggleDisk(data *dataset) {
	switch {
	case data == nil:
	case data.hiddenAt == "":
		data.hiddenAt = filepath.Join(c.Folder, "hidden-"+data.id)
		c.must(os.Rename(data.folder, data.hiddenAt))
	default:
		c.must(os.MkdirAll(filepath.Dir(data.folder), 0o700))
		c.must(os.Rename(data.hiddenAt, data.folder))
		data.hiddenAt = ""
	}
}

func idIn(folder string) string {
	text, _ := os.ReadFile(filepath.Join(folder, "owner"))
	return string(text)
}

func (c *claimHistory) check() {
	c.t.Helper()
	for range 3 { // a claim may go, and be applied again, within the seconds
		c.checkDataOnDisk()
		c.checkNewContainers()
		c.pass(time.Second)
	}
	c.checkDataOnDisk()
	c.checkNewContainers()
	c.checkOrdinals()
}

func (c *claimHistory) checkDataOnDisk() {
	c.t.Helper()
	for name, data := range c.live {
		record, exists := c.Store.Get(key(specs.Claims, name))
		if data.deleting && (!exists || record.Object.GetDeletionTimestamp() == nil) {
			data.deleted = true
			delete(c.live, name)
			c.expectSnapshotOfDeleted(data)
		} else if data.hiddenAt == "" && idIn(data.folder) != data.id {
			c.t.Fatalf("%s has lost its data %s in %s", name, data.id, data.folder)
		}
	}
}

func (c *claimHistory) checkNewContainers() {
	c.t.Helper()
	for _, name := range historyClaims {
		folder, container := c.dataFolder(name)
		if container == "" || c.checked[container] {
			continue
		}
		c.checked[container] = true
		found, own := c.datasets[idIn(folder)], c.live[name]
		switch {
		case own != nil && found != own:
			c.t.Fatalf("%s has the data %s in %s, and was started on %+v in %s", name, own.id, own.folder, found, folder)
		case own != nil:
		case found != nil && found.claim != name && (!found.deleted || !found.volumeDeleted):
			c.t.Fatalf("%s was given %+v", name, *found)
		default:
			data := &dataset{id: fmt.Sprint(name, len(c.datasets)), claim: name, folder: folder}
			c.inheritDeletions(data)
			c.must(os.WriteFile(filepath.Join(folder, "owner"), []byte(data.id), 0o600))
			c.datasets[data.id], c.live[name] = data, data
			c.t.Logf("    %s writes %s in %s", name, data.id, strings.TrimPrefix(folder, c.Folder))
		}
	}
}

// inheritDeletions notes those that were asked for before the data was written, and still wait.
func (c *claimHistory) inheritDeletions(data *dataset) {
	claim := c.claim(data.claim)
	data.deleting = claim.DeletionTimestamp != nil
	if volume, ok := c.Store.Get(specs.Volumes.Key("", claim.Spec.VolumeName)); ok {
		_, err := os.Stat(c.filePath(claim.Spec.VolumeName + ".yaml"))
		data.volumeDeleted = volume.Object.GetDeletionTimestamp() != nil || volume.Followed && err != nil
	}
}

// recoverEverything shows that waiting is not all that berth does: the same manifests bring all data back.
func (c *claimHistory) recoverEverything() {
	c.t.Log("reset, and apply everything")
	c.replaceStore(func() {
		c.reset()
		for _, data := range c.live {
			if data.hiddenAt != "" {
				c.toggleDisk(data)
			}
		}
	})
	c.apply(historySet)
	for _, i := range c.Perm(len(historyClaims)) {
		c.apply(claimOf(historyClaims[i]), databaseOf(historyClaims[i]), c.volumeOf(historyVolumes[i%len(historyVolumes)]))
		c.check()
	}
	for name, data := range c.live {
		equal(c.host, "the data of "+name, c.sees(name), data.id)
	}
	equal(c.host, "the set's running pods", len(c.mountedData()), 2)
}
