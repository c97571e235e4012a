package claims

import (
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"

	"berth/rollout"
	"berth/specs"
)

// syncClaim is a round of a claim's worker.
func (c *Controller) syncClaim(ctx context.Context, key specs.Key) time.Duration {
	defer c.locks.lock(key)()
	record, ok := c.store.Get(key)
	if !ok {
		return 0
	}
	var err error
	if rollout.IsDisposable(record.Object) {
		err = c.dispose(ctx, key)
	} else {
		err = c.prepare(key, record.Admitted > 0)
	}
	if err != nil {
		return retryPeriod
	}
	return checkPeriod
}

// CheckClaim returns nil if a pod may mount a claim's folder, which then exists and is recorded as the claim's.
func (c *Controller) CheckClaim(key specs.Key) error {
	defer c.locks.lock(key)()
	if err := c.prepare(key, true); err != nil {
		return fmt.Errorf("persistentvolumeclaim %q %w", key.Name, err)
	}
	return nil
}

// prepare brings a claim's marks, condition and owner file up to date. If it is to be used, it also makes its folder.
// Its errors continue a sentence that begins with the claim.
func (c *Controller) prepare(key specs.Key, use bool) error {
	record, err := c.inspectClaim(key)
	if err != nil {
		return err
	}
	claim := record.Object.(*corev1.PersistentVolumeClaim)
	bound := c.binding(claim)
	switch {
	case !use && (record.DataIn == "" || bound.DataIn == ""):
		return nil
	case bound.DataIn == "":
		return errors.New("is not bound")
	case rollout.IsDisposable(claim):
		return errors.New("is being deleted")
	}
	if !record.Accepted && claim.Annotations[specs.AcceptFolderAnnotation] != specs.AcceptAlways {
		if fault := c.verify(record, bound); fault != nil {
			c.setCondition(claim, fault)
			return fmt.Errorf("lacks its data: %s; see 'berth status'", fault.cause)
		}
	}
	if err := c.volumes.MakeClaimFolder(c.store.Get, claim); err != nil {
		return fmt.Errorf("has no folder: %w", err)
	}
	if record.DataIn == "" && hasHadData(record) && bound.Volume != "" && isEmpty(bound.DataIn) {
		c.node.Warn(claim, "EmptyFolder", "The claim was used under an earlier release, and "+bound.DataIn+
			" is empty. If it should not be, mount its disk")
	}
	// No pod writes new data before it is known whose that is. A full disk keeps none from the data that it has.
	if err := c.takeOwnership(bound); err != nil && !hasHadData(record) {
		return fmt.Errorf("cannot be recorded as the owner of its folder: %w", err)
	}
	_ = c.edit(claim, func(r *specs.Record) { // the owner file says the same, and the next round tries again
		r.DataIn = bound.DataIn
		r.Unused, r.Accepted = false, false
		rollout.ClearDataMissing(r.Object.(*corev1.PersistentVolumeClaim))
	})
	return nil
}

// inspectClaim tells the rules where a claim's data is, and returns its record after that.
func (c *Controller) inspectClaim(key specs.Key) (specs.Record, error) {
	record, ok := c.store.Get(key)
	if !ok {
		return record, errNotFound
	}
	claim := record.Object.(*corev1.PersistentVolumeClaim)
	switch {
	case rollout.IsFolderAccepted(claim) && !record.Uninspected:
		if err := c.acceptFolder(claim); err != nil {
			return record, fmt.Errorf("cannot start afresh: %w", err)
		}
	case record.Uninspected || record.DataIn == "":
		dataIn := c.findData(record)
		err := c.edit(claim, func(r *specs.Record) {
			r.DataIn = dataIn
			r.Uninspected = false
		})
		if err != nil && record.Admitted == 0 {
			return record, fmt.Errorf("is not bound: %w", err)
		}
	}
	record, ok = c.store.Get(key)
	if !ok {
		return record, errNotFound
	}
	return record, nil
}

var errNotFound = errors.New("not found")

// findData returns where a claim has had data, or "".
func (c *Controller) findData(record specs.Record) string {
	bound := c.binding(record.Object.(*corev1.PersistentVolumeClaim))
	recorded, _ := c.owners.get(bound.claim()) // verify deals with a file that cannot be read
	switch {
	case recorded.isLive():
		return recorded.DataIn
	case record.DataIn != "" || !record.Uninspected:
		return record.DataIn
	case bound.Volume == "" && hasData(c.path(ownFolderOf(bound.claim()))):
		return specs.OwnFolder
	case hasHadData(record):
		return bound.DataIn
	}
	return ""
}

// acceptFolder forgets that a claim has had data, as its annotation asks. It deletes no data.
func (c *Controller) acceptFolder(claim *corev1.PersistentVolumeClaim) error {
	if err := c.owners.remove(specs.KeyOf(claim)); err != nil {
		return err
	}
	err := c.edit(claim, func(r *specs.Record) {
		r.DataIn = ""
		r.Unused, r.Accepted = true, true
		rollout.ClearDataMissing(r.Object.(*corev1.PersistentVolumeClaim))
	})
	if err == nil {
		c.node.Warn(claim, "FolderAccepted", "The claim takes its folder as it is now, as its annotation asks")
	}
	return err
}

// hasHadData reports whether a pod has used a claim. A store from before DataIn was kept says so by Admitted alone.
func hasHadData(record specs.Record) bool {
	return record.DataIn != "" || record.Admitted > 0 && !record.Unused
}

func (c *Controller) setCondition(claim *corev1.PersistentVolumeClaim, f *fault) {
	changed := false
	err := c.edit(claim, func(r *specs.Record) {
		claim := r.Object.(*corev1.PersistentVolumeClaim)
		changed = rollout.SetDataMissing(claim, f.reason, f.cause, f.remedy, c.store.Now())
	})
	if changed && err == nil {
		c.node.Warn(claim, f.reason, "The claim lacks its data: "+f.cause)
	}
}

// takeOwnership records that a folder is a claim's. Whoever had it through the same volume has been replaced.
func (c *Controller) takeOwnership(bound owner) error {
	folder := c.path(bound)
	replaced := func(o owner) bool { return o.claim() == bound.claim() || o.Volume == bound.Volume }
	stale := func(o owner) bool { return replaced(o) || c.hasOriginalElsewhere(o, bound) }
	bound.HasXattr = editXattr(folder, stale, bound)
	if mount := mountPointOf(folder); mount != "/" && mount != mountPointOf(c.owners.parent()) {
		bound.Mount = mount
	}
	if recorded, _ := c.owners.get(bound.claim()); recorded == bound {
		return nil
	}
	for _, o := range c.owners.list() {
		if o.claim() != bound.claim() && replaced(o) && c.path(o) == folder {
			if err := c.owners.remove(o.claim()); err != nil {
				return err
			}
		}
	}
	// The folder must outlast a power cut if the file does.
	if err := syncParents(folder); err != nil {
		return err
	}
	return c.owners.put(bound)
}
