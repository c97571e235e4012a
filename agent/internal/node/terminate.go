package node

import (
	corev1 "k8s.io/api/core/v1"

	"berth/agent/pod"
	"berth/specs"
	"berth/store"
)

var _ pod.TerminationStore = (*Node)(nil)

// SaveTermination implements pod.TerminationStore.
func (n *Node) SaveTermination(p *corev1.Pod, request specs.Termination) error {
	return n.Update(func(tx *store.Tx) error {
		record, ok := tx.Get(specs.KeyOf(p))
		if !ok || record.Object.GetUID() != p.UID {
			return pod.ErrNotFound
		}
		merged := record.Termination.Merge(&request)
		if merged == record.Termination || specs.IsTerminal(record.Object.(*corev1.Pod)) {
			return nil
		}
		record.Object = specs.Copy(record.Object)
		record.Termination = merged
		tx.Put(record)
		return nil
	})
}
