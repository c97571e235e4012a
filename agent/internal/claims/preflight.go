package claims

import (
	"context"
	"fmt"
	"os"
	"time"

	corev1 "k8s.io/api/core/v1"

	"berth/agent/internal/diskusage"
	"berth/rollout"
	"berth/specs"
	"berth/store"
)

// maxDisplaced is how many snapshots of displaced data a claim may have. None is ever deleted unasked, so
// the next rollout waits instead.
const maxDisplaced = 10

// syncPreflight is a round of the worker that tells a workload whether its rollout may begin.
func (c *Controller) syncPreflight(ctx context.Context, key specs.Key) time.Duration {
	workload, ok := c.store.Get(key)
	if !ok || !rollout.AwaitsSnapshotCheck(workload.Object) {
		return 0
	}
	if !c.knowsAllPods() {
		return retryPeriod
	}
	began := time.Now()
	obstacle := c.preflight(ctx, workload.Object)
	if ctx.Err() != nil {
		return 0
	}
	_ = c.store.Update(func(tx *store.Tx) error { // the next round tries again
		if record, ok := tx.Get(key); ok {
			rollout.Perform(tx, rollout.RecordSnapshotCheck(record, workload.Checking, obstacle, tx.Now))
		}
		return nil
	})
	return diskusage.Pause(time.Since(began), retryPeriod, checkPeriod)
}

// preflight says why a workload's claims could not be copied or put back, if its pods stopped now.
func (c *Controller) preflight(ctx context.Context, workload specs.Object) error {
	pods, _ := c.store.List(specs.Pods, workload.GetNamespace())
	claims, err := rollout.NextClaims(c.store.Get, pods, workload)
	if err != nil {
		return err
	}
	for _, writer := range rollout.WritersOf(c.store.Get, pods, specs.KeyOf(workload)) {
		for _, claim := range specs.WrittenClaimsOf(writer.Pod) {
			if err := c.noteRelease(ctx, claim, writer); err != nil {
				return err
			}
		}
	}
	var folders []string
	for _, claim := range claims {
		folder := c.boundPath(claim)
		if !isFolder(folder) { // no pod has started on it, or none can
			continue
		}
		if err := c.checkExchangeable(claim); err != nil {
			return err
		}
		if len(c.snapshotsOf(claim, specs.Displaced)) >= maxDisplaced {
			const format = "the claim %s has %d snapshots of displaced data; delete some of 'berth get volumesnapshots'"
			return fmt.Errorf(format, claim.Name, maxDisplaced)
		}
		folders = append(folders, folder)
	}
	if len(folders) == 0 {
		return nil
	}
	if err := c.reserveRoom(ctx, workload.GetUID(), folders, time.Now().Add(rolloutReservation)); err != nil {
		return err
	}
	err = c.snapshots.CheckExchange()
	if err != nil {
		c.reservations.release(workload.GetUID(), folders...)
	}
	return err
}

// noteRelease records the release of a pod that started before its workload had the annotation.
func (c *Controller) noteRelease(ctx context.Context, claim specs.Key, writer rollout.ClaimWriter) error {
	defer c.locks.lock(claim)()
	last, err := c.releases.get(claim)
	if err != nil || last.Revision == writer.Revision {
		return err
	}
	// The pod is read again under the lock: it may have given way to another since it was listed.
	record, _ := c.store.Get(specs.KeyOf(writer.Pod))
	pod, ok := record.Object.(*corev1.Pod)
	if !ok || pod.UID != writer.Pod.UID || pod.Status.PodIP == "" || specs.IsTerminal(pod) {
		return nil
	}
	defer c.catalog.wake(ctx, struct{}{})
	return c.releases.put(claim, releaseOf(writer, writer.Revision, ""))
}

// checkExchangeable fails unless one rename can put a snapshot in the place of a claim's folder. A volume's folder is
// never exchanged: it would become a snapshot, which goes with its namespace.
func (c *Controller) checkExchangeable(claim specs.Key) error {
	folder := c.boundPath(claim)
	if folder != c.path(ownFolderOf(claim)) {
		return fmt.Errorf("the claim %s has a PersistentVolume, whose data cannot be rolled back", claim.Name)
	}
	if err := c.checkRenamable(folder); err != nil {
		return fmt.Errorf("%w, so its data cannot be rolled back", err)
	}
	return nil
}

// checkRenamable fails unless a rename can move a claim's own folder, which need not exist, to or from the snapshots.
func (c *Controller) checkRenamable(folder string) error {
	if stat, err := os.Lstat(folder); err == nil && !stat.IsDir() {
		return fmt.Errorf("%s is a symlink or a file", folder)
	}
	if mountPointOf(nearestFolder(folder)) != mountPointOf(nearestFolder(c.volumes.Claims)) {
		return fmt.Errorf("%s is on a mount of its own", folder)
	}
	return nil
}
