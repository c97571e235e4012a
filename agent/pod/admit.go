package pod

import (
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"

	"berth/specs"
)

// admitted reports whether the pod has its claims and host ports. In a cluster, the scheduler checks that.
func (w *worker) admitted() bool {
	unschedulable := ""
	if w.sandbox == nil {
		err := w.claimsReady()
		if errors.Is(err, errBinding) {
			return false
		}
		if err == nil {
			err = w.checkOrdinal()
		}
		if err == nil {
			err = w.traffic.Reserve(w.pod)
		}
		if err != nil {
			unschedulable = err.Error()
		}
	}
	if unschedulable != "" && unschedulable != w.unschedulable {
		w.warn("FailedScheduling", unschedulable)
	}
	w.unschedulable = unschedulable
	return unschedulable == ""
}

// errBinding needs no event: the claim will be bound as soon as the agent has looked for its data.
var errBinding = errors.New("a claim is being bound")

func unboundError(record specs.Record) error {
	claim := record.Object.(*corev1.PersistentVolumeClaim)
	switch {
	case len(claim.Status.Conditions) > 0:
		return fmt.Errorf("persistentvolumeclaim %q lacks its data; see 'berth status'", claim.Name)
	case record.Uninspected || specs.IsPlainFolder(claim):
		return errBinding
	}
	return fmt.Errorf("persistentvolumeclaim %q is not bound: no PersistentVolume matches it", claim.Name)
}

func (w *worker) claimsReady() error {
	own, _ := w.node.Get(w.key)
	for _, key := range specs.ClaimsOf(w.pod) {
		switch record, ok := w.node.Get(key); {
		case !ok:
			return fmt.Errorf("persistentvolumeclaim %q not found", key.Name)
		case record.Object.(*corev1.PersistentVolumeClaim).Status.Phase != corev1.ClaimBound:
			return unboundError(record)
		case own.Sequence <= record.Admitted:
		case record.Object.GetDeletionTimestamp() != nil:
			return fmt.Errorf("persistentvolumeclaim %q is being deleted", key.Name)
		default:
			return fmt.Errorf("persistentvolumeclaim %q is for one pod at a time, and another has it", key.Name)
		}
	}
	return nil
}
