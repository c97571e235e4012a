package claims

import (
	"context"
	"errors"
	"os"
	"slices"
	"syscall"

	corev1 "k8s.io/api/core/v1"

	"berth/agent/internal/snapshots"
	"berth/agent/internal/treecopy"
	"berth/specs"
)

// keepDeleted makes a deleted claim's own folder a snapshot. A disk with no room for that lets the data go, since
// deleting a claim is how room is made.
func (c *Controller) keepDeleted(ctx context.Context, claim *corev1.PersistentVolumeClaim, folder string) error {
	// Of a symlink, only the link is deleted.
	if stat, err := os.Lstat(folder); err != nil || !stat.IsDir() || isEmpty(folder) || c.options.KeepDeleted == 0 {
		return nil
	}
	deletion := string(claim.UID) + " " + claim.DeletionTimestamp.UTC().String()
	isOfDeletion := func(s snapshots.Snapshot) bool { return s.Deletion == deletion }
	if slices.ContainsFunc(c.snapshots.List(), isOfDeletion) && !c.canRename(folder) { // what is left is a part of it
		return nil
	}
	defer c.catalog.wake(ctx, struct{}{})
	info := c.describe(ctx, specs.KeyOf(claim), folder, specs.ClaimDeleted)
	info.Expires, info.Deletion = true, deletion
	err := c.snapshots.MoveIn(folder, info)
	if errors.Is(err, syscall.EXDEV) || errors.Is(err, syscall.EBUSY) { // it is on a disk of its own
		err = c.copyFolder(ctx, folder, info)
	}
	if errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) || errors.Is(err, errNoRoom) {
		c.node.Warn(nil, "SnapshotEvicted", "The disk has no room for a snapshot of the deleted claim "+claim.Name)
		return nil
	}
	if err == nil {
		const kept = "The data is kept for a while as the snapshot "
		c.node.RecordEvent(claim, corev1.EventTypeNormal, "SnapshotCreated", kept+info.Name)
	}
	return err
}

// copyFolder makes a snapshot of a folder that nobody writes to.
func (c *Controller) copyFolder(ctx context.Context, folder string, info snapshots.Info) error {
	if err := c.makeRoom(ctx, folder); err != nil {
		return err
	}
	draft, err := c.snapshots.Prepare(func(target string) error { return treecopy.Copy(ctx, folder, target) })
	if err != nil {
		return err
	}
	return draft.Keep(info)
}

// endReleases keeps a later claim of the same name from being rolled back to this one's data. It lets the
// snapshots from its rollouts expire.
func (c *Controller) endReleases(ctx context.Context, claim specs.Key) error {
	if err := c.releases.remove(claim); err != nil {
		return err
	}
	for _, listed := range c.snapshotsOf(claim, specs.BeforeRollout) {
		unlock := c.snapshotLocks.lock(listed.UID)
		if found, ok := c.snapshots.Find(listed.UID); ok && !found.Expires {
			found.Expires = true
			_ = found.Save() // or else it stays until somebody deletes it
		}
		unlock()
		c.catalog.wake(ctx, struct{}{})
	}
	return nil
}
