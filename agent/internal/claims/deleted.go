package claims

import (
	"context"
	"errors"
	"os"
	"slices"
	"syscall"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"berth/agent/internal/snapshots"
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
	if c.checkRenamable(folder) != nil && slices.ContainsFunc(c.snapshots.List(), isOfDeletion) {
		// It has been copied already, and may be half deleted.
		return nil
	}
	defer c.catalog.wake(ctx, struct{}{})
	info := c.describe(ctx, specs.KeyOf(claim), folder, specs.ClaimDeleted)
	info.Expires, info.Deletion = true, deletion
	err := c.snapshots.MoveIn(folder, info)
	if errors.Is(err, syscall.EXDEV) || errors.Is(err, syscall.EBUSY) { // it is on a disk of its own
		err = c.copyDeleted(ctx, claim.UID, folder, info)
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

// copyDeleted makes a snapshot of a deleted claim's folder that cannot be renamed.
func (c *Controller) copyDeleted(ctx context.Context, claim types.UID, folder string, info snapshots.Info) error {
	return c.attempts.try(claim, func() error {
		return c.withRoom(ctx, claim, []string{folder}, func() error { return c.copyFolder(ctx, folder, info) })
	})
}

// endReleases keeps a later claim of the same name from being rolled back to this one's data. It lets the
// snapshots from its rollouts expire.
func (c *Controller) endReleases(ctx context.Context, claim specs.Key) error {
	if err := c.releases.remove(claim); err != nil {
		return err
	}
	for _, s := range c.snapshotsOf(claim, specs.BeforeRollout) {
		if !s.Expires {
			_ = c.editSnapshot(ctx, s.UID, func(i *snapshots.Info) { i.Expires = true }) // or it stays until deleted
		}
	}
	return nil
}
