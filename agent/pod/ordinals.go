package pod

import (
	"errors"

	"berth/specs"
)

// A StatefulSet's pod is kept from running twice by its name, which only one record can have. That leaves the time in
// which a running pod has no record, because the store was lost and recovering the pod has failed so far.

var errOrdinalTaken = errors.New("an earlier pod of this name may still run, and has not been recovered yet")

func (m *Manager) setUnrecovered(pods map[specs.Key]bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.unrecovered = pods
}

// checkOrdinal fails if another pod of this pod's ordinal may run.
func (w *worker) checkOrdinal() error {
	if !specs.HasOrdinal(w.pod) {
		return nil
	}
	w.mu.Lock()
	taken := w.unrecovered[w.key]
	w.mu.Unlock()
	// The record is read second: recovery replaces it first, and may have done both since this sync began.
	record, exists := w.node.Get(w.key)
	if taken || !exists || record.Object.GetUID() != w.uid {
		return errOrdinalTaken
	}
	return nil
}
