// Package recovery brings a store that was lost or restored into line with the containers that are running.
package recovery

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"berth/agent/internal/events"
	"berth/rollout"
	"berth/specs"
	"berth/store"
)

// IsLost reports whether a store may lack objects that are in force.
func IsLost(objects *store.Store) bool {
	return objects.IsNew() || objects.Setting(store.OriginSetting) == store.FromCopy
}

// HoldWorkloads stops the controllers from acting on a store that is an earlier state of the node, until Verify.
func HoldWorkloads(objects *store.Store) error {
	return objects.Update(func(tx *store.Tx) error {
		tx.UseReserve()
		rollout.Perform(tx, rollout.HoldAll(tx))
		return nil
	})
}

// StorePod stores a pod that was rebuilt from its containers. It is running already, so it skips admission.
func StorePod(objects *store.Store, found *corev1.Pod) error {
	return objects.Update(func(tx *store.Tx) error {
		record, taken := tx.Get(specs.KeyOf(found))
		if taken && record.Object.GetUID() == found.UID { // an earlier state of the same pod
			if !specs.IsTerminal(found) {
				found.Status = record.Object.(*corev1.Pod).Status
			}
			record.Object = found
			record.Recovered = true
			tx.Put(record)
			return nil
		}
		switch {
		case taken && yieldsTo(found, record, tx.Now):
			rollout.Perform(tx, rollout.ReleaseClaims(tx, record.Object))
			tx.Remove(specs.KeyOf(found))
		case taken: // by a pod that was applied while containerd was unavailable
			found.Name = tx.FreeName(specs.KeyOf(found), found.Name+"-recovered-")
		}
		rollout.Perform(tx, rollout.EnsureNamespace(tx, found.Namespace))
		tx.Create(specs.Record{Object: found, Marks: specs.Marks{Recovered: true}})
		return nil
	})
}

// yieldsTo reports whether a stored pod is to give its name to one that was found running. That is so if both stand for
// one ordinal of a StatefulSet: the stored one is then from an earlier state of the store, or was made while containerd
// was unavailable, and has no containers. Renaming the one that was found would have both run.
func yieldsTo(found *corev1.Pod, stored specs.Record, now specs.Now) bool {
	foundByThisAgent := stored.Recovered && stored.Created > now.Awake
	return specs.HasOrdinal(found) && specs.HasOrdinal(stored.Object) && !foundByThisAgent
}

// Verify compares a restored store with what is running, and releases the workloads that match.
// exists reports whether a pod has containers. Verify does nothing to a store that was not restored.
func Verify(objects *store.Store, exists func(types.UID) bool) error {
	origin := objects.Setting(store.OriginSetting)
	if origin == "" {
		return nil
	}
	return objects.Update(func(tx *store.Tx) error {
		tx.UseReserve()
		steps := rollout.Verify(tx, exists, origin == store.FromCopy, tx.Now)
		rollout.Perform(tx, steps)
		for _, step := range steps {
			if step.Event.Reason != "" {
				events.Record(tx, events.OfStep(step.Record.Object, step))
			}
		}
		tx.SetSetting(store.OriginSetting, "")
		return nil
	})
}
