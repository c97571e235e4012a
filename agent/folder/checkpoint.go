package folder

import (
	"encoding/json"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"berth/specs"
	"berth/store"
)

const (
	checkpointSetting = "manifest-folder"
	markerPrefix      = ".berth-accept-"
)

// checkpoint is what the store keeps about the folder. It is saved in the commit that applies the manifests.
type checkpoint struct {
	Folder string `json:"folder"`
	// HasSource says that a manifest source was followed too.
	HasSource bool `json:"hasSource,omitempty"`
	// Mounts and Links are the mount points and the symlinks on the way to its files.
	Mounts map[string]mount  `json:"mounts,omitempty"`
	Links  map[string]string `json:"links,omitempty"`
	// Bases lists the paths that are not applied by themselves, because a kustomization refers to them.
	Bases []string `json:"bases,omitempty"`
	// Held lists the keys of the objects that may have gone missing with a disk. They are not removed.
	Held  []string `json:"held,omitempty"`
	Token string   `json:"token"`

	accepted bool // the operator has said that the folder is right as it is
}

// loadCheckpoint returns the zero checkpoint for a store that has none, with which nothing is taken on trust.
func loadCheckpoint(objects *store.Store) checkpoint {
	var c checkpoint
	if json.Unmarshal([]byte(objects.Setting(checkpointSetting)), &c) != nil {
		return checkpoint{}
	}
	return c
}

// save writes nothing if nothing has changed.
func (c checkpoint) save(tx *store.Tx) {
	if len(tx.Changes()) == 0 {
		tx.UseReserve() // removals wait for this commit, and they are what makes room
	}
	data, _ := json.Marshal(c) // strings cannot fail
	tx.SetSetting(checkpointSetting, string(data))
}

// marker names the file by which an operator accepts the folder as it is.
// Each name counts once, so a file that is left behind under a mount point does no harm.
func (c checkpoint) marker() string { return markerPrefix + c.Token }

// nextCheckpoint is called once the sources have been applied.
func (f *Follower) nextCheckpoint(tx *store.Tx, before checkpoint, d *disks, sources []source) checkpoint {
	if d.err != nil {
		return before
	}
	next := checkpoint{
		Folder: filepath.Clean(f.Path), Token: before.Token, HasSource: f.VersionFile != "",
		Mounts: map[string]mount{}, Links: map[string]string{},
	}
	if len(d.unmounted) > 0 { // what lies beyond them could not be looked at
		maps.Copy(next.Mounts, before.Mounts)
		maps.Copy(next.Links, before.Links)
	}
	maps.Copy(next.Mounts, d.mounts)
	maps.Copy(next.Links, d.links)
	if before.accepted {
		return next
	}
	config := configInUse(tx)
	for _, kind := range specs.Kinds() {
		for _, record := range tx.List(kind, "") {
			key := specs.KeyOf(record.Object)
			if !isPrunable(record) || f.wanted[key] || isFromRegistry(record) && next.HasSource {
				continue
			}
			sourceIsOff := isFromRegistry(record) && before.HasSource
			// What is in use stays anyway, and may have been waiting for its removal since long before.
			suspect := (before.Folder != next.Folder || sourceIsOff || d.changed[record.FiledIn]) &&
				!config[key] && !isInUse(tx, record.Object)
			// An object that was applied from a tree's file as it stood gives way to what the tree renders.
			if (suspect || slices.Contains(before.Held, key.String())) && !isRendered(record.FiledIn, sources) {
				next.Held = append(next.Held, key.String())
			}
		}
	}
	return next
}

func (c checkpoint) explainUnmounted(points map[string]bool) (messages []string) {
	for _, point := range slices.Sorted(maps.Keys(points)) {
		messages = append(messages, specs.Printable(fmt.Sprintf(
			"The disk with manifests at %s is not mounted, so nothing there is applied, and nothing is removed. "+
				"Mount it again. If the manifests have moved for good, create the file %s: "+
				"the folder then counts as it is, and what it lacks is removed",
			point, filepath.Join(c.Folder, c.marker()))))
	}
	return messages
}

func (c checkpoint) explainHeld() []string {
	const maxNamed = 5
	if len(c.Held) == 0 {
		return nil
	}
	names := strings.Join(c.Held[:min(len(c.Held), maxNamed)], ", ")
	if more := len(c.Held) - maxNamed; more > 0 {
		names += fmt.Sprintf(" and %d more", more)
	}
	return []string{specs.Printable(fmt.Sprintf(
		"Manifests are missing, and their disk may not be mounted, so their objects stay. Bring the manifests back, "+
			"delete the objects, or create the file %s to have them removed: %s",
		filepath.Join(c.Folder, c.marker()), names))}
}
