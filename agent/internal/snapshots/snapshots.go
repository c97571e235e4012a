// Package snapshots keeps copies of claims' folders on disk, so that they outlast the store.
//
// Each has a folder with the file info.json and the folder data. Every change takes effect by one rename, so whenever
// the agent or the power fails, a snapshot is either whole or not there.
package snapshots

import (
	"bytes"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/rand"

	"berth/specs"
	"berth/store"
)

// Info describes a snapshot. Later releases must keep reading it.
type Info struct {
	// Namespace, Name and UID are those of its VolumeSnapshot.
	Namespace string    `json:"namespace"`
	Name      string    `json:"name"`
	UID       types.UID `json:"uid"`
	Claim     string    `json:"claim"`
	Taken     time.Time `json:"taken"`
	Bytes     int64     `json:"bytes"`
	// Reason is the value of specs.SnapshotReasonLabel, or "" for a snapshot that a user asked for.
	Reason string `json:"reason,omitempty"`
	// Expires says that its claim has been deleted, and that it is kept only for a while.
	Expires bool `json:"expires,omitempty"`
	// Deletion tells the deletion of a claim that left it from any other.
	Deletion string `json:"deletion,omitempty"`
	// Of is the release that last had the data, and Serial orders a claim's snapshots from rollouts.
	Of     Release `json:"of,omitzero"`
	Serial int64   `json:"serial,omitempty"`
	// DisplacedFor is the revision for which older data took the place of this.
	DisplacedFor string `json:"displacedFor,omitempty"`
	// Sources has the snapshots that the same rollback puts back, by the ID of the release that each displaces.
	Sources map[string]types.UID `json:"sources,omitempty"`
}

// Release is the time for which one revision of a workload has a claim's data.
type Release struct {
	Workload string `json:"workload"`
	Revision string `json:"revision"`
	// ID is new each time. Lineage stays the same as long as a snapshot is taken between any two releases.
	// A rollback uses only a snapshot that has its claim's present Lineage.
	ID      string `json:"id"`
	Lineage string `json:"lineage"`
}

// Key is the key of the snapshot's VolumeSnapshot.
func (i Info) Key() specs.Key { return specs.VolumeSnapshots.Key(i.Namespace, i.Name) }

// ClaimKey is the key of the claim that it is a copy of.
func (i Info) ClaimKey() specs.Key { return specs.Claims.Key(i.Namespace, i.Claim) }

// infoFile is the content of info.json. While data is not the folder with the inode Before, it is described by After.
// So the exchange of two folders changes a snapshot's data and its description at once.
type infoFile struct {
	Info
	Before uint64 `json:"before,omitempty"`
	After  *Info  `json:"after,omitempty"`
}

// Snapshot is a snapshot on disk.
type Snapshot struct {
	Info
	folder string
}

// Data is the folder with the copy.
func (s Snapshot) Data() string { return filepath.Join(s.folder, "data") }

// Store is the folder with all snapshots. Callers see to it that only one of them deals with a snapshot at a time.
type Store struct {
	Folder string
	// crashPoint is called between any two steps.
	crashPoint func(name string)
	// scratch begins the names of this process's unfinished folders.
	scratch string
	// moving is held while a snapshot's folder has no data yet.
	moving sync.Mutex
}

const scratchPrefix = "tmp-"

// NewStore returns the store in a folder, which is made when it is needed.
func NewStore(folder string, crashPoint func(name string)) *Store {
	return &Store{Folder: folder, crashPoint: crashPoint, scratch: scratchPrefix + rand.String(8) + "-"}
}

// List returns the snapshots that can be read. Any others are left as they are.
func (s *Store) List() (all []Snapshot) {
	entries, _ := os.ReadDir(s.Folder)
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), scratchPrefix) {
			continue
		}
		if snapshot, ok := read(filepath.Join(s.Folder, entry.Name())); ok {
			all = append(all, snapshot)
		}
	}
	return all
}

// Find returns the snapshot with a UID.
func (s *Store) Find(uid types.UID) (Snapshot, bool) {
	if snapshot, ok := read(filepath.Join(s.Folder, string(uid))); ok && snapshot.UID == uid {
		return snapshot, true
	}
	for _, snapshot := range s.List() { // an exchange leaves the folder its name
		if snapshot.UID == uid {
			return snapshot, true
		}
	}
	return Snapshot{}, false
}

func read(folder string) (Snapshot, bool) {
	var file infoFile
	snapshot := Snapshot{folder: folder}
	text, err := os.ReadFile(filepath.Join(folder, "info.json"))
	inode, dataErr := inodeOf(snapshot.Data())
	if errors.Join(err, dataErr, json.Unmarshal(text, &file)) != nil {
		return Snapshot{}, false
	}
	snapshot.Info = file.Info
	if file.After != nil && inode != file.Before {
		snapshot.Info = *file.After
	}
	// The disk may come from anywhere, and these names become keys and paths.
	isName := func(name string) bool { return specs.IsClaimName(snapshot.Namespace, name) }
	return snapshot, isName(snapshot.Name) && isName(snapshot.Claim) && snapshot.UID != ""
}

func inodeOf(path string) (uint64, error) {
	var stat unix.Stat_t
	err := unix.Lstat(path, &stat)
	return stat.Ino, err
}

// Save stores a change of a snapshot's Info.
func (s Snapshot) Save() error { return s.write(infoFile{Info: s.Info}) }

func (s Snapshot) write(file infoFile) error {
	text, err := json.Marshal(file)
	if err != nil {
		return err
	}
	return store.Replace(filepath.Join(s.folder, "info.json"), bytes.NewReader(text), nil)
}
