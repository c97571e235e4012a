package pod

import (
	"errors"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"berth/agent/internal/crilog"
	"berth/agent/logfile"
)

// Logs is the folder of container logs: a folder for each pod, with a link to the log of each attempt.
type Logs string

// Path returns the log of one attempt, for the logfile package.
func (l Logs) Path(id string) string { return filepath.Join(l.folder(podOfID(id)), id+".log") }

func (l Logs) folder(pod types.UID) string { return filepath.Join(string(l), string(pod)) }

// messagePath returns the file for an attempt's termination message.
func (l Logs) messagePath(id string) string { return l.Path(id) + ".message" }

func (l Logs) prepare(id string) error {
	if err := os.MkdirAll(l.folder(podOfID(id)), 0o700); err != nil {
		return err
	}
	return errors.Join(
		os.WriteFile(l.Path(id), nil, 0o600),
		os.WriteFile(l.messagePath(id), nil, 0o600),
		os.Chmod(l.messagePath(id), 0o666),
	)
}

// terminationMessage returns an attempt's termination message, within the kubelet's limits.
func (l Logs) terminationMessage(id string, policy corev1.TerminationMessagePolicy, failed bool) string {
	message := logfile.End(l.messagePath(id), math.MaxUint64, 4096)
	if message == "" && failed && policy == corev1.TerminationMessageFallbackToLogsOnError {
		return logfile.End(l.Path(id), 80, 2048)
	}
	return message
}

// prune keeps the files of each container's latest two attempts. A file that it fails to
// remove is removed with the pod.
func (l Logs) prune(pod types.UID, containers []*container) {
	var keep []string
	for _, c := range containers {
		if c.attempt != nil {
			keep = append(keep, c.attempt.id)
		}
		if c.previous != nil {
			keep = append(keep, IDOf(c.previous.ContainerID))
		}
	}
	entries, _ := os.ReadDir(l.folder(pod))
	for _, entry := range entries {
		if !slices.ContainsFunc(keep, func(id string) bool { return strings.HasPrefix(entry.Name(), id) }) {
			_ = crilog.Remove(filepath.Join(l.folder(pod), entry.Name()))
		}
	}
}

func (l Logs) remove(pod types.UID) error { return crilog.RemoveAll(l.folder(pod)) }

func (l Logs) list() ([]types.UID, error) { return Folders(string(l)) }

// Folders lists a folder whose entries are named by pod UID. A missing folder counts as empty.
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
