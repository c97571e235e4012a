package claims

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"berth/agent/internal/backup"
	"berth/agent/internal/diskusage"
	"berth/agent/internal/freezer"
	"berth/agent/internal/treecopy"
	"berth/rollout"
	"berth/specs"
)

// backupTries is how often a group's copy is tried. A container that starts or ends at the wrong moment spoils one.
const backupTries = 3

// backupHolder stands for the backup, which has no UID, in the reservations of room.
const backupHolder types.UID = "backup"

// Backup writes the store and the claims' data as one archive. First it tells announce about how large it will be.
//
// Each group of claims is copied on the claims' disk while its writers are frozen, and sent from that copy.
// So a slow reader holds up no pod.
func (c *Controller) Backup(ctx context.Context, to io.Writer, announce func(size int64)) error {
	if !c.backingUp.TryLock() {
		return errors.New("another backup with the data is running")
	}
	defer c.backingUp.Unlock()
	if !c.knowsAllPods() {
		return errors.New("the agent has not reached containerd yet, so it cannot freeze the pods")
	}
	claims := c.claimsToBackUp() // first: one that is bound the same way when it is copied is so in the snapshot too
	saved := c.currentTemplates()
	objects, err := c.store.Snapshot()
	if err != nil {
		return err
	}
	defer func() { _ = objects.Close() }()
	announce(c.sizeOfBackup(ctx, objects, claims))
	archive, err := backup.NewWriter(to, objects)
	if err != nil {
		return err
	}
	for _, group := range c.groupByWorkload(claims) {
		if err := c.backUpGroup(ctx, archive, group, saved); err != nil {
			return err
		}
	}
	return archive.Finish()
}

func (c *Controller) claimsToBackUp() (claims []owner) {
	records, _ := c.store.List(specs.Claims, "")
	for _, record := range records {
		claim := record.Object.(*corev1.PersistentVolumeClaim)
		bound := c.binding(claim)
		mayHaveData := bound.DataIn != "" || record.DataIn != "" // the latter alone, if its volume is missing
		if mayHaveData && claim.Annotations[specs.BackupDataAnnotation] != "false" {
			claims = append(claims, bound)
		}
	}
	return claims
}

func (c *Controller) sizeOfBackup(ctx context.Context, objects *os.File, claims []owner) (size int64) {
	if info, err := objects.Stat(); err == nil {
		size = info.Size()
	}
	for _, o := range claims {
		if o.DataIn == "" { // it has no folder, and will fail the backup
			continue
		}
		usage, _ := diskusage.Of(ctx, c.path(o)+"/.") // it is an estimate
		size += usage.Bytes
	}
	return size
}

func (c *Controller) backUpGroup(ctx context.Context, archive *backup.Writer, group []owner, saved templates) error {
	scratch := c.snapshots.ScratchFolder()
	defer func() { _ = os.RemoveAll(scratch) }() // the next agent sweeps it up
	copied, err := c.copyGroup(ctx, group, saved, scratch)
	for try := 1; try < backupTries && mayPass(err) && ctx.Err() == nil; try++ {
		time.Sleep(retryPeriod)
		copied, err = c.copyGroup(ctx, group, saved, scratch)
	}
	if errors.Is(err, errNewRelease) {
		return err
	}
	if errors.Is(err, freezer.ErrTimeout) {
		const format = "%w: the copy took more than %s (the agent's --freeze-timeout)"
		err = fmt.Errorf(format, freezer.ErrTimeout, c.options.FreezeTimeout)
	}
	if err != nil {
		const format = "backing up the claims %v: %w; the annotation %s=false leaves a claim out"
		return fmt.Errorf(format, group, err, specs.BackupDataAnnotation)
	}
	for i, o := range copied {
		folder := filepath.Join(scratch, strconv.Itoa(i))
		editXattr(folder, func(owner) bool { return true }) // a restore records the owners anew
		if err := archive.AddClaim(ctx, o.claim(), folder); err != nil {
			return err
		}
	}
	return nil
}

func mayPass(err error) bool {
	return err != nil && !errors.Is(err, freezer.ErrTimeout) && !errors.Is(err, errNoRoom) &&
		!errors.Is(err, errNewRelease)
}

// copyGroup copies some claims, which are sorted, as they are at one moment. It returns one claim for each folder that
// it has copied. The copies are in scratch, named by their index.
func (c *Controller) copyGroup(
	ctx context.Context, group []owner, saved templates, scratch string,
) (copied []owner, err error) {
	for _, o := range group {
		defer c.locks.lock(o.claim())() // no container that mounts it starts meanwhile
	}
	var folders []string
	for _, o := range group {
		if err := c.checkNoRollbackDue(o.claim()); err != nil {
			return nil, err
		}
		present, err := c.hasDataToBackUp(o)
		if err != nil {
			return nil, err
		}
		if present && !slices.Contains(folders, c.path(o)) {
			copied = append(copied, o)
			folders = append(folders, c.path(o))
		}
	}
	if len(folders) == 0 {
		return nil, nil
	}
	if err := os.RemoveAll(scratch); err != nil { // of an earlier try
		return nil, err
	}
	work := func() error { return c.copyFrozen(ctx, folders, saved, scratch) }
	return copied, c.withRoom(ctx, backupHolder, folders, work)
}

func (c *Controller) copyFrozen(ctx context.Context, folders []string, saved templates, scratch string) error {
	if err := os.Mkdir(scratch, 0o700); err != nil {
		return err
	}
	var writers []types.UID
	for _, folder := range folders {
		writers = append(writers, c.writersOf(folder)...)
	}
	return c.pods.WhileFrozen(ctx, writers, c.options.FreezeTimeout, func(ctx context.Context) error {
		if err := c.checkNoReleaseSince(saved); err != nil {
			return err
		}
		for i, folder := range folders {
			if err := treecopy.Copy(ctx, folder, filepath.Join(scratch, strconv.Itoa(i))); err != nil {
				return err
			}
		}
		return nil
	})
}

// hasDataToBackUp fails for a claim that lacks its data: a backup of the empty folder would pass for a good one.
func (c *Controller) hasDataToBackUp(o owner) (bool, error) {
	record, _ := c.store.Get(o.claim())
	claim, exists := record.Object.(*corev1.PersistentVolumeClaim)
	switch {
	case !exists || c.binding(claim) != o || rollout.IsDisposable(claim): // deleted since the backup began
		return false, nil
	case !hasHadData(record) && !hasData(c.path(o)):
		return false, nil
	}
	if err := c.prepare(o.claim(), true); err != nil {
		return false, fmt.Errorf("persistentvolumeclaim %q %w", o.Name, err)
	}
	return isFolder(c.path(o)), nil // a volume may stand for a socket or a device
}
