package claims

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"berth/specs"
)

// syncFolder is a round of the worker for a folder that PersistentVolumes stand for.
func (c *Controller) syncFolder(_ context.Context, folder string) time.Duration {
	err := c.reclaim(folder)
	records, _ := c.store.List(specs.Volumes, "")
	for _, record := range records {
		if volume := record.Object.(*corev1.PersistentVolume); record.Uninspected && specs.FolderOf(volume) == folder {
			err = errors.Join(err, c.inspectVolume(volume))
		}
	}
	if err != nil {
		return retryPeriod
	}
	return 0
}

// reclaim frees a folder whose claim and volume have both been deleted, which is how Kubernetes hands retained data on.
func (c *Controller) reclaim(folder string) error {
	c.mu.Lock()
	volumes := c.reclaimed[folder]
	delete(c.reclaimed, folder)
	c.mu.Unlock()
	if len(volumes) == 0 {
		return nil
	}
	released := func(o owner) bool { return o.Deleted && slices.Contains(volumes, o.Volume) }
	editXattr(folder, released)
	var errs []error
	for _, o := range c.owners.list() {
		if o.DataIn == folder && released(o) {
			errs = append(errs, c.replaceOwner(o, owner{}))
		}
	}
	return errors.Join(errs...)
}

// replaceOwner changes another worker's owner file, unless that has done so meanwhile. The zero
// owner stands for no file.
func (c *Controller) replaceOwner(old, next owner) error {
	claim := cmp.Or(next, old).claim()
	defer c.locks.lock(claim)()
	switch current, err := c.owners.get(claim); {
	case err != nil || current != old:
		return nil // the claim's own worker reports a file that cannot be read
	case next == owner{}:
		return c.owners.remove(claim)
	}
	return c.owners.put(next)
}

// inspectVolume reserves a volume that is new to the store for the claim whose data it holds,
// and lets the rules bind it.
func (c *Controller) inspectVolume(volume *corev1.PersistentVolume) error {
	o, owned := c.ownerOfVolume(volume)
	if owned && volume.Spec.ClaimRef == nil && o.DataIn == "" { // from the xattr: the state folder may be new
		o.DataIn, o.HasXattr = specs.FolderOf(volume), true
		if err := c.replaceOwner(owner{}, o); err != nil {
			return err
		}
	}
	reserved := false
	err := c.edit(volume, func(r *specs.Record) {
		spec := &r.Object.(*corev1.PersistentVolume).Spec
		r.Uninspected = false
		reserved = owned && spec.ClaimRef == nil
		if reserved {
			spec.ClaimRef = o.reference()
		}
	})
	if reserved && err == nil {
		c.node.Warn(volume, "Reserved", "The volume holds the data of the claim "+o.String()+", and is reserved for it")
	}
	return err
}

// ownerOfVolume returns the claim that a volume must be kept for, if there is one.
func (c *Controller) ownerOfVolume(volume *corev1.PersistentVolume) (owner, bool) {
	newcomer := owner{Volume: volume.Name, DataIn: specs.FolderOf(volume)}
	owners := slices.DeleteFunc(c.ownersOf(newcomer.DataIn), func(o owner) bool {
		recorded, _ := c.owners.get(o.claim())
		awaited := recorded.isLive() && recorded.DataIn == newcomer.DataIn
		return c.leavesFolderFree(o, newcomer) || !awaited && isEmpty(newcomer.DataIn)
	})
	if len(owners) == 0 {
		return owner{}, false
	}
	i := slices.IndexFunc(owners, func(o owner) bool { return o.Volume == volume.Name })
	return owners[max(i, 0)], true
}
