package pod

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"berth/specs"
)

// The containers of a pod that has ended are removed, and with them the proof that it has run. So a Job's pod leaves
// its checkpoint and final status beside its logs. A store that is lost or set back then does not run the Job again.

func (l Logs) outcomePath(pod types.UID) string { return filepath.Join(l.folder(pod), "pod.json") }

// saveOutcome is called once the store has the pod's terminal phase, and before its containers are removed.
func (w *worker) saveOutcome() {
	if w.outcomeSaved || w.pod.Labels[batchv1.JobNameLabel] == "" {
		return
	}
	w.outcomeSaved = true
	pod := checkpointPod(w.pod)
	pod.Status = w.pod.Status
	data, _ := json.Marshal(pod) // an API type cannot fail
	err := writeSynced(w.logs.outcomePath(w.uid), data)
	if err != nil { // the clean-up goes on, for it is what frees a full disk
		w.warn("FailedCheckpoint", "Only the store knows that this pod has ended: "+err.Error())
	}
}

// writeSynced need not be atomic: after a crash the containers are still there, and the file is written again.
func writeSynced(path string, data []byte) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC|os.O_SYNC, 0o600)
	if err != nil {
		return err
	}
	_, err = file.Write(data)
	return errors.Join(err, file.Close())
}

// recoverOutcomes stores the pods that have ended and that the store lacks, or takes to be running.
func (m *Manager) recoverOutcomes(ctx context.Context, withLogs []types.UID) error {
	known := map[types.UID]bool{}
	for _, record := range m.node.Pods() {
		known[record.Object.GetUID()] = specs.IsTerminal(record.Object.(*corev1.Pod))
	}
	for _, uid := range withLogs {
		if known[uid] {
			continue
		}
		pod, err := m.logs.readOutcome(uid)
		if err != nil {
			if !errors.Is(err, fs.ErrNotExist) {
				m.log.Warn("cannot tell how a pod has ended: " + err.Error())
			}
			continue
		}
		if err := m.node.Recover(ctx, pod); err != nil {
			return fmt.Errorf("recovering pod %s/%s: %w", pod.Namespace, pod.Name, err)
		}
		m.node.Event(pod, corev1.EventTypeWarning, "Recovered", "The store did not know that this pod has ended")
	}
	return nil
}

func (l Logs) readOutcome(uid types.UID) (*corev1.Pod, error) {
	path := l.outcomePath(uid)
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	pod := &corev1.Pod{}
	if err := json.Unmarshal(data, pod); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	if pod.UID != uid || !specs.IsTerminal(pod) || len(specs.ValidateMetadata(pod)) > 0 {
		return nil, fmt.Errorf("%s is not the record of that pod's end", path)
	}
	specs.Default(pod)
	return pod, nil
}
