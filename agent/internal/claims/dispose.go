package claims

import (
	"context"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"

	"berth/rollout"
	"berth/specs"
)

// dispose ends a claim that the rules have given up.
//
// Its record goes only after its folder, and only here. So a claim of the same name,
// which gets the same folder, cannot be made while that is being deleted.
func (c *Controller) dispose(ctx context.Context, key specs.Key) error {
	if !c.knowsAllPods() {
		return errors.New("its pods are not known yet")
	}
	record, _ := c.store.Get(key) // as the rules left it once they knew of every pod
	if !rollout.IsDisposable(record.Object) {
		return nil
	}
	claim := record.Object.(*corev1.PersistentVolumeClaim)
	err := c.endReleases(ctx, key)
	if err == nil {
		err = c.releaseData(ctx, claim)
	}
	if err == nil {
		err = c.removeRecord(claim)
	}
	if err != nil && ctx.Err() == nil {
		c.node.Warn(claim, "VolumeFailedDelete", err.Error())
	}
	return err
}

// releaseData deletes a deleted claim's own folder, or records that its volume retains the data.
func (c *Controller) releaseData(ctx context.Context, claim *corev1.PersistentVolumeClaim) error {
	key := specs.KeyOf(claim)
	recorded, _ := c.owners.get(key)
	ownFolder := c.binding(claim).DataIn == specs.OwnFolder
	if ownFolder {
		if err := c.removeOwnFolder(ctx, claim); err != nil {
			return err
		}
	}
	if recorded.Volume == "" {
		if !ownFolder && isFolder(c.path(recorded)) { // the claim never had that folder, so it stays
			return nil
		}
		return c.owners.remove(key)
	}
	recorded.Deleted = true
	if hasOwner(readXattr(recorded.DataIn), key) {
		editXattr(recorded.DataIn, func(o owner) bool { return o.claim() == key }, recorded)
	}
	return c.withReserve(func() error { return c.owners.put(recorded) })
}

// removeOwnFolder spares a folder that is known to hold another claim's data.
func (c *Controller) removeOwnFolder(ctx context.Context, claim *corev1.PersistentVolumeClaim) error {
	own := ownFolderOf(specs.KeyOf(claim))
	owners := readXattr(c.path(own))
	if len(owners) == 0 || hasOwner(owners, own.claim()) {
		if err := c.keepDeleted(ctx, claim, c.path(own)); err != nil {
			return err
		}
		err := c.volumes.RemoveClaim(claim)
		if isMountPoint(c.path(own)) && isEmpty(c.path(own)) { // whoever has mounted it may unmount it
			editXattr(c.path(own), func(owner) bool { return true })
			return nil
		}
		return err
	}
	message := fmt.Sprintf("%s holds the data of the claim %s, and so was not deleted with the claim %s",
		c.path(own), owners[0], own)
	c.node.Warn(nil, "FolderKept", message)
	return nil
}
