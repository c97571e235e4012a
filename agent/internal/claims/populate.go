package claims

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"

	"berth/agent/internal/snapshots"
	"berth/agent/internal/treecopy"
	"berth/rollout"
	"berth/specs"
	"berth/specs/snapshot"
)

// syncCopy is a round of the worker that fills a new claim from its dataSource. The rules bind it only after that.
func (c *Controller) syncCopy(ctx context.Context, key specs.Key) time.Duration {
	claim, awaits := c.awaitingCopy(key)
	if !awaits {
		return 0
	}
	err := c.attempts.try(claim.UID, func() error { return c.populate(ctx, claim) })
	if err == nil || ctx.Err() != nil {
		return 0
	}
	_ = c.edit(claim, func(r *specs.Record) { // the next round tries again
		rollout.SetCopyFailure(r.Object.(*corev1.PersistentVolumeClaim), err, c.store.Now())
	})
	return retryPeriod
}

func (c *Controller) awaitingCopy(key specs.Key) (*corev1.PersistentVolumeClaim, bool) {
	record, _ := c.store.Get(key)
	claim, ok := record.Object.(*corev1.PersistentVolumeClaim)
	return claim, ok && !record.Uninspected && claim.DeletionTimestamp == nil && rollout.AwaitsCopy(claim, record.Marks)
}

// populate never replaces data: what is in the folder already is an earlier agent's copy, or the claim's own.
func (c *Controller) populate(ctx context.Context, claim *corev1.PersistentVolumeClaim) error {
	key := specs.KeyOf(claim)
	own := ownFolderOf(key)
	own.UID = claim.UID
	var draft *snapshots.Draft
	if !hasData(c.path(own)) {
		if err := c.checkRenamable(c.path(own)); err != nil {
			return fmt.Errorf("%w, so a copy cannot take its place", err)
		}
		copied, err := c.copySource(ctx, claim)
		if err != nil {
			return err
		}
		editXattr(copied.Data(), func(owner) bool { return true })
		draft = &copied
	}
	defer c.locks.lock(key)()
	now, awaits := c.awaitingCopy(key)
	switch wanted := awaits && now.UID == claim.UID; {
	case !wanted && draft != nil:
		return draft.Discard()
	case !wanted:
		return nil
	case draft != nil:
		if err := draft.MoveTo(c.path(own)); err != nil {
			return err
		}
	}
	if err := c.takeOwnership(own); err != nil {
		return err
	}
	return c.edit(claim, func(r *specs.Record) { r.DataIn = specs.OwnFolder })
}

func (c *Controller) copySource(ctx context.Context, claim *corev1.PersistentVolumeClaim) (snapshots.Draft, error) {
	source, _ := specs.DataSourceOf(claim)
	if source.Kind == specs.Claims {
		return c.copyClaim(ctx, source, claim.UID)
	}
	unready := fmt.Errorf("%w: volumesnapshot %q is not there, or not ready", errNotYet, source.Name)
	record, _ := c.store.Get(source)
	wanted, ok := record.Object.(*snapshot.VolumeSnapshot)
	if !ok || !wanted.IsReady() || wanted.DeletionTimestamp != nil {
		return snapshots.Draft{}, unready
	}
	found, ok := c.snapshots.Find(wanted.UID)
	if !ok {
		return snapshots.Draft{}, unready
	}
	return c.draftOf(ctx, found.Data(), claim.UID, func(target string) error {
		defer c.snapshotLocks.lock(wanted.UID)()
		if _, ok := c.snapshots.Find(wanted.UID); !ok { // a rollback may have used it meanwhile
			return unready
		}
		return treecopy.Copy(ctx, found.Data(), target)
	})
}
