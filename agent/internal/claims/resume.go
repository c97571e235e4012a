package claims

import (
	corev1 "k8s.io/api/core/v1"

	"berth/rollout"
	"berth/specs"
	"berth/store"
)

// Resume reconciles the store with the disks, before the rules run. That matters if it is an earlier state of the node:
// its claims and volumes must be inspected again, and a deletion that it holds is not one of
// the data that is there now.
func (c *Controller) Resume() error {
	if err := c.checkNoUnfinishedRestore(); err != nil {
		return err
	}
	earlier := c.store.Setting(store.OriginSetting) != ""
	var kept []specs.Object
	err := c.store.Update(func(tx *store.Tx) error {
		tx.UseReserve()
		for _, record := range tx.List(specs.Claims, "") {
			claim := record.Object.(*corev1.PersistentVolumeClaim)
			deleted := claim.DeletionTimestamp != nil
			if (deleted || len(claim.OwnerReferences) > 0) && c.mayHaveNewerData(claim, earlier) {
				rollout.Perform(tx, rollout.RetainClaim(tx, record))
				record, _ = tx.Get(specs.KeyOf(claim))
				rollout.Perform(tx, rollout.CancelDeletion(tx, record))
				if deleted {
					kept = append(kept, claim)
				}
			}
		}
		if earlier {
			rollout.Perform(tx, rollout.CancelRestores(tx))
			rollout.Perform(tx, rollout.InspectAll(tx))
		}
		return nil
	})
	if err != nil {
		return err
	}
	_ = c.adoptSnapshots() // before a manifest can ask for one of them anew; the catalog's worker tries again
	for _, claim := range kept {
		c.node.Warn(claim, "DeletionCancelled", "The store is from a time when this claim was being deleted, "+
			"and the data may be newer than that. It is kept; if you do not want it, delete the claim again")
	}
	return nil
}

// mayHaveNewerData reports whether there is data under a claim's name that a later claim may have written.
func (c *Controller) mayHaveNewerData(claim *corev1.PersistentVolumeClaim, earlier bool) bool {
	recorded, _ := c.owners.get(specs.KeyOf(claim))
	if recorded.isLive() {
		return earlier || recorded.UID != claim.UID
	}
	return earlier && isFolder(c.path(ownFolderOf(specs.KeyOf(claim))))
}
