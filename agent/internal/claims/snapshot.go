package claims

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/uuid"

	"berth/agent/internal/diskusage"
	"berth/agent/internal/freezer"
	"berth/agent/internal/snapshots"
	"berth/agent/internal/treecopy"
	"berth/specs"
	"berth/specs/snapshot"
	"berth/store"
)

// Pods is what the controller needs of the pods' manager.
type Pods interface {
	WhileFrozen(ctx context.Context, pods []types.UID, limit time.Duration, work func(context.Context) error) error
}

// errNotYet is wrapped by a failure that cost nothing, and may soon be over.
var errNotYet = errors.New("waiting")

// syncSnapshot is a round of a VolumeSnapshot's worker.
func (c *Controller) syncSnapshot(ctx context.Context, key specs.Key) time.Duration {
	record, ok := c.store.Get(key)
	if !ok {
		return 0
	}
	wanted := record.Object.(*snapshot.VolumeSnapshot)
	if wanted.DeletionTimestamp != nil {
		if err := c.disposeSnapshot(wanted); err != nil {
			c.node.Warn(wanted, "SnapshotDeleteFailed", err.Error())
			return checkPeriod
		}
		return 0
	}
	var err error
	taken, found := c.snapshots.Find(wanted.UID)
	switch {
	case !found && wanted.Status.CreationTime != nil:
		err = fmt.Errorf("its data is missing from %s", c.snapshots.Folder)
	case !found:
		err = c.attempts.try(wanted.UID, func() error { return c.takeSnapshot(ctx, wanted) })
		taken, found = c.snapshots.Find(wanted.UID)
	}
	if ctx.Err() != nil {
		return 0
	}
	editErr := c.edit(wanted, func(r *specs.Record) {
		status := &r.Object.(*snapshot.VolumeSnapshot).Status
		if found {
			*status = statusOf(taken.Info)
		} else if message := fmt.Sprint(err); status.Error == nil || status.Error.Message != message {
			status.ReadyToUse = new(false)
			status.Error = &snapshot.VolumeSnapshotError{Time: c.store.Now().Timestamp(), Message: message}
		}
	})
	switch {
	case found && editErr == nil:
		return 0
	case wanted.Status.CreationTime != nil:
		return checkPeriod
	}
	return retryPeriod
}

func (c *Controller) takeSnapshot(ctx context.Context, wanted *snapshot.VolumeSnapshot) error {
	claim := specs.Claims.Key(wanted.Namespace, wanted.Spec.Source.PersistentVolumeClaimName)
	if claim.Name == "" {
		return errors.New("berth has no VolumeSnapshotContents; name a claim as its source, or delete it")
	}
	draft, err := c.copyClaim(ctx, claim, wanted.UID)
	if err != nil {
		return err
	}
	info := c.describe(ctx, claim, draft.Data(), "")
	info.Name, info.UID = wanted.Name, wanted.UID
	return draft.Keep(info)
}

// copyClaim copies a claim's data as it is at one moment, for the object with a UID.
func (c *Controller) copyClaim(ctx context.Context, claim specs.Key, uid types.UID) (snapshots.Draft, error) {
	if !c.knowsAllPods() {
		return snapshots.Draft{}, fmt.Errorf("%w for containerd", errNotYet)
	}
	defer c.locks.lock(claim)() // no container that mounts it starts meanwhile
	if err := c.prepare(claim, true); err != nil {
		return snapshots.Draft{}, fmt.Errorf("%w: persistentvolumeclaim %q %w", errNotYet, claim.Name, err)
	}
	folder := c.boundPath(claim)
	draft, err := c.draftOf(ctx, folder, uid, func(target string) error {
		return c.pods.WhileFrozen(ctx, c.writersOf(folder), c.options.FreezeTimeout, func(ctx context.Context) error {
			return treecopy.Copy(ctx, folder, target)
		})
	})
	if errors.Is(err, freezer.ErrTimeout) {
		const format = "%w: the copy took more than %s (the agent's --freeze-timeout); " +
			"stop them or raise that, then delete this object and create it again"
		err = fmt.Errorf(format, freezer.ErrTimeout, c.options.FreezeTimeout)
	}
	return draft, err
}

// draftOf has fill copy a folder, if there is room for that.
func (c *Controller) draftOf(
	ctx context.Context, folder string, holder types.UID, fill func(target string) error,
) (draft snapshots.Draft, err error) {
	err = c.withRoom(ctx, holder, []string{folder}, func() (err error) {
		draft, err = c.snapshots.Prepare(fill)
		return err
	})
	return draft, err
}

// copyFolder makes a snapshot of a folder that nobody writes to. The caller has seen to the room.
func (c *Controller) copyFolder(ctx context.Context, folder string, info snapshots.Info) error {
	draft, err := c.snapshots.Prepare(func(target string) error { return treecopy.Copy(ctx, folder, target) })
	if err != nil {
		return err
	}
	return draft.Keep(info)
}

// writersOf lists the pods that can write to a folder, through any claim.
func (c *Controller) writersOf(folder string) (pods []types.UID) {
	records, _ := c.store.List(specs.Pods, "")
	hasFolder := func(claim specs.Key) bool { return c.boundPath(claim) == folder }
	for _, record := range records {
		pod := record.Object.(*corev1.Pod)
		if !specs.IsTerminal(pod) && slices.ContainsFunc(specs.WrittenClaimsOf(pod), hasFolder) {
			pods = append(pods, pod.UID)
		}
	}
	return pods
}

// describe returns the description of a new snapshot of a claim, whose data is in folder.
func (c *Controller) describe(ctx context.Context, claim specs.Key, folder, reason string) snapshots.Info {
	usage, _ := diskusage.Of(ctx, folder) // what could be read will do
	info := snapshots.Info{
		Namespace: claim.Namespace, Claim: claim.Name, UID: uuid.NewUUID(),
		Taken: c.store.Now().Wall, Bytes: usage.Bytes, Reason: reason,
	}
	info.Name = suffixed(claim.Name, nameInfixes[reason], info.UID)
	return info
}

var nameInfixes = map[string]string{
	specs.ClaimDeleted: "-deleted", specs.BeforeRollout: "-rollout", specs.Displaced: "-displaced",
}

// suffixed makes a valid name of its own for an object.
func suffixed(name, infix string, uid types.UID) string {
	const longest = 200
	return strings.TrimRight(name[:min(len(name), longest)], ".-") + infix + "-" + specs.Digest(string(uid), 5)
}

// disposeSnapshot ends a deleted snapshot. That of a deleted claim outlasts its namespace on disk, since one
// "delete -f" often has both.
func (c *Controller) disposeSnapshot(deleted *snapshot.VolumeSnapshot) error {
	defer c.snapshotLocks.lock(deleted.UID)()
	c.attempts.forget(deleted.UID)
	found, ok := c.snapshots.Find(deleted.UID)
	if ok && (!found.Expires || hasNamespace(c.store.Get, found.Namespace)) {
		if err := c.snapshots.Remove(found); err != nil {
			return err
		}
	}
	return c.removeRecord(deleted)
}

func hasNamespace(get func(specs.Key) (specs.Record, bool), name string) bool {
	namespace, ok := get(specs.Namespaces.Key("", name))
	return ok && namespace.Object.GetDeletionTimestamp() == nil
}

func (c *Controller) removeRecord(obj specs.Object) error {
	return c.store.Update(func(tx *store.Tx) error {
		if stored, ok := tx.Get(specs.KeyOf(obj)); ok && stored.Object.GetUID() == obj.GetUID() {
			tx.UseReserve()
			tx.Remove(specs.KeyOf(obj))
		}
		return nil
	})
}

// removeSnapshot deletes a snapshot from the disk. The catalog's worker then removes its record.
func (c *Controller) removeSnapshot(ctx context.Context, uid types.UID) error {
	defer c.catalog.wake(ctx, struct{}{})
	defer c.snapshotLocks.lock(uid)()
	if found, ok := c.snapshots.Find(uid); ok {
		return c.snapshots.Remove(found)
	}
	return nil
}

// editSnapshot changes a snapshot's description on disk. The catalog's worker then has its record follow.
func (c *Controller) editSnapshot(ctx context.Context, uid types.UID, change func(*snapshots.Info)) error {
	defer c.catalog.wake(ctx, struct{}{})
	defer c.snapshotLocks.lock(uid)()
	found, ok := c.snapshots.Find(uid)
	if !ok {
		return nil
	}
	change(&found.Info)
	return found.Save()
}
