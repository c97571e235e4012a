package claims

import (
	"context"
	"errors"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"berth/agent/internal/snapshots"
	"berth/rollout"
	"berth/specs"
	"berth/specs/snapshot"
	"berth/store"
)

// collectPeriod is how often the disk is looked at, while it has snapshots that would make way.
const collectPeriod = 10 * time.Second

// syncCatalog keeps the VolumeSnapshots as the disk has them, and deletes those of deleted claims in time.
func (c *Controller) syncCatalog(ctx context.Context, _ struct{}) time.Duration {
	err := errors.Join(c.snapshots.Sweep(), c.collect(ctx), c.adoptSnapshots(), c.forgetSnapshots(), c.markOutdated())
	c.reportFailedSnapshots()
	if err != nil || slices.ContainsFunc(c.snapshots.List(), func(s snapshots.Snapshot) bool { return s.Expires }) {
		return collectPeriod
	}
	return 0
}

// adoptSnapshots gives each snapshot on disk its object: one that the agent has made, or that the store has lost.
func (c *Controller) adoptSnapshots() (err error) {
	known := c.snapshotRecords()
	for _, found := range c.snapshots.List() {
		if _, ok := known[found.UID]; !ok {
			err = errors.Join(err, c.adopt(found.UID))
		}
	}
	return err
}

func (c *Controller) snapshotRecords() map[types.UID]specs.Record {
	byUID := map[types.UID]specs.Record{}
	records, _ := c.store.List(specs.VolumeSnapshots, "")
	for _, record := range records {
		byUID[record.Object.GetUID()] = record
	}
	return byUID
}

func (c *Controller) adopt(uid types.UID) error {
	defer c.snapshotLocks.lock(uid)()
	found, ok := c.snapshots.Find(uid)
	if !ok {
		return nil
	}
	return c.store.Update(func(tx *store.Tx) error {
		hidden := found.Expires && !hasNamespace(tx.Get, found.Namespace)
		if hidden || rollout.IsNamespaceTerminating(tx, found.Namespace) {
			return nil
		}
		obj := objectOf(found.Info)
		if other, taken := tx.Get(found.Key()); taken && other.Object.GetUID() != uid {
			obj.Name = suffixed(obj.Name, "", uid)
		}
		if _, taken := tx.Get(specs.KeyOf(obj)); !taken {
			rollout.Perform(tx, rollout.EnsureNamespace(tx, obj.Namespace))
			tx.Create(specs.Record{Object: obj})
		}
		return nil
	})
}

func objectOf(info snapshots.Info) *snapshot.VolumeSnapshot {
	obj := specs.VolumeSnapshots.New().(*snapshot.VolumeSnapshot)
	obj.Namespace, obj.Name, obj.UID = info.Namespace, info.Name, info.UID
	obj.Spec.Source.PersistentVolumeClaimName = info.Claim
	obj.Status = statusOf(info)
	if info.Reason != "" {
		obj.Labels = map[string]string{specs.SnapshotReasonLabel: info.Reason}
	}
	if info.Of.Revision != "" {
		obj.Annotations = map[string]string{specs.SnapshotRevisionAnnotation: info.Of.Revision}
	}
	return obj
}

func statusOf(info snapshots.Info) snapshot.VolumeSnapshotStatus {
	return snapshot.VolumeSnapshotStatus{
		CreationTime: new(specs.Timestamp(info.Taken)), ReadyToUse: new(true), RestoreSize: quantityOf(info.Bytes),
	}
}

// quantityOf rounds a size up, so that it prints as a whole number of Ki or Mi.
func quantityOf(bytes int64) *resource.Quantity {
	unit := int64(1 << 10)
	if bytes > 1<<20 {
		unit = 1 << 20
	}
	return resource.NewQuantity((bytes+unit-1)/unit*unit, resource.BinarySI)
}

// forgetSnapshots removes the objects of the agent's own snapshots that have gone. A user's gets an error instead.
func (c *Controller) forgetSnapshots() (err error) {
	records := c.snapshotRecords()
	for _, found := range c.snapshots.List() {
		delete(records, found.UID)
	}
	for _, record := range records {
		obj := record.Object.(*snapshot.VolumeSnapshot)
		if obj.Labels[specs.SnapshotReasonLabel] != "" && obj.Status.CreationTime != nil {
			err = errors.Join(err, c.removeRecord(obj))
		}
	}
	return err
}

// markOutdated annotates the snapshots from rollouts that no rollback will use, so that a request for one is refused.
func (c *Controller) markOutdated() (err error) {
	records := c.snapshotRecords()
	for _, found := range c.snapshots.List() {
		record, ok := records[found.UID]
		if !ok || found.Reason != specs.BeforeRollout {
			continue
		}
		last, readErr := c.releases.get(found.ClaimKey())
		if readErr != nil || last.Lineage != "" && last.Lineage == found.Of.Lineage {
			continue
		}
		err = errors.Join(err, c.edit(record.Object, func(r *specs.Record) {
			meta := &r.Object.(*snapshot.VolumeSnapshot).ObjectMeta
			metav1.SetMetaDataAnnotation(meta, specs.SnapshotOutdatedAnnotation, "true")
		}))
	}
	return err
}

func (c *Controller) reportFailedSnapshots() {
	var messages []string
	records, _ := c.store.List(specs.VolumeSnapshots, "")
	for _, record := range records {
		obj := record.Object.(*snapshot.VolumeSnapshot)
		if failure := obj.Status.Error; failure != nil {
			messages = append(messages, "the snapshot "+obj.Namespace+"/"+obj.Name+" is not ready: "+failure.Message)
		}
	}
	c.node.SetProblem("SnapshotNotReady", messages...)
}

// collect deletes the snapshots of deleted claims that have had their time, and more while the disk is short.
// One without an object counts its time from when this agent first saw it.
func (c *Controller) collect(ctx context.Context) (err error) {
	now := c.store.Now().Elapsed
	records, seen := c.snapshotRecords(), map[types.UID]time.Duration{}
	for _, found := range c.expendable() {
		since, ok := c.expiring[found.UID]
		if record, exists := records[found.UID]; exists && found.Reason == specs.ClaimDeleted {
			since = record.Created
		} else if !ok {
			since = now
		}
		seen[found.UID] = since
		if now-since >= c.options.KeepDeleted {
			err = errors.Join(err, c.removeSnapshot(ctx, found.UID))
		} else if c.disk().evicts(now - since) {
			err = errors.Join(err, c.evict(ctx, found))
		}
	}
	c.expiring = seen
	return err
}
