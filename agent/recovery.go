package agent

import (
	"cmp"
	"context"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"berth/rollout"
	"berth/specs"
	"berth/store"
)

// holdWorkloads keeps the rules off a store that is an earlier state of the node, until Accounted.
func holdWorkloads(objects *store.Store) error {
	return objects.Update(func(tx *store.Tx) error {
		tx.UseReserve()
		rollout.Perform(tx, rollout.HoldAll(tx))
		return nil
	})
}

// Recover returns only when the rules have seen the pod. A set that had planned
// another in its place has then given that one up, before it could be started.
func (n *node) Recover(ctx context.Context, found *corev1.Pod) error {
	err := n.Update(func(tx *store.Tx) error {
		found.Spec.NodeName = cmp.Or(found.Spec.NodeName, n.name)
		record, taken := tx.Get(specs.KeyOf(found))
		if taken && record.Object.GetUID() == found.UID { // an earlier state of itself
			found.Status = record.Object.(*corev1.Pod).Status
			record.Object, record.Recovered = found, true
			tx.Put(record)
			return nil
		}
		if taken { // by a pod that was applied while containerd was away
			found.Name = tx.FreeName(specs.KeyOf(found), found.Name+"-recovered-")
		}
		rollout.Perform(tx, rollout.EnsureNamespace(tx, found.Namespace))
		tx.Create(specs.Record{Object: found, Marks: specs.Marks{Recovered: true}})
		return nil
	})
	if err != nil {
		return err
	}
	passed := make(chan struct{})
	n.post(func() { n.waiting = append(n.waiting, passed) })
	select {
	case <-passed:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (n *node) Accounted(exists func(types.UID) bool) error {
	origin := n.Setting(store.OriginSetting)
	if origin == "" {
		return nil
	}
	return n.Update(func(tx *store.Tx) error {
		tx.UseReserve()
		steps := rollout.Verify(tx, exists, origin == store.FromCopy, tx.Now)
		rollout.Perform(tx, steps)
		for _, step := range steps {
			if step.Event.Reason != "" {
				recordEvents(tx, []event{eventOfStep(step.Record.Object, step)})
			}
		}
		tx.SetSetting(store.OriginSetting, "")
		return nil
	})
}
