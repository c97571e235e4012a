package pod

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"k8s.io/apimachinery/pkg/types"
)

// Logs is the folder of container logs: a folder for each pod, with a file for
// each run. The shim writes the files, so they grow on while the agent is away.
type Logs string

// Path returns the file of one run.
func (l Logs) Path(id string) string { return filepath.Join(l.folder(podOfID(id)), id+".log") }

func (l Logs) folder(pod types.UID) string { return filepath.Join(string(l), string(pod)) }

func (l Logs) prepare(id string) (string, error) {
	return l.Path(id), os.MkdirAll(l.folder(podOfID(id)), 0o700)
}

// prune keeps the latest two runs of each slot. What it fails to remove goes with the pod.
func (l Logs) prune(pod types.UID, slots []*slot) {
	var keep []string
	for _, s := range slots {
		if s.run != nil {
			keep = append(keep, l.Path(s.run.id))
		}
		if s.previous != nil {
			keep = append(keep, l.Path(IDOf(s.previous.ContainerID)))
		}
	}
	entries, _ := os.ReadDir(l.folder(pod))
	for _, entry := range entries {
		if path := filepath.Join(l.folder(pod), entry.Name()); !slices.Contains(keep, path) {
			_ = os.Remove(path)
		}
	}
}

func (l Logs) remove(pod types.UID) error { return os.RemoveAll(l.folder(pod)) }

func (l Logs) list() ([]types.UID, error) { return Folders(string(l)) }

// Folders lists a folder whose entries are named by pod UID. One that does not exist is empty.
func Folders(folder string) ([]types.UID, error) {
	entries, err := os.ReadDir(folder)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	var uids []types.UID
	for _, entry := range entries {
		uids = append(uids, types.UID(entry.Name()))
	}
	return uids, err
}
