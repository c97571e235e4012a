package claims

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"berth/agent/internal/diskusage"
	"berth/agent/internal/snapshots"
	"berth/agent/internal/treecopy"
	"berth/rollout"
	"berth/specs"
)

var errNoRoom = errors.New("no room")

// space is the size of the snapshots' file system and what is free on it. One with no fixed number of inodes has none.
type space struct{ size, free, inodes, freeInodes int64 }

func (c *Controller) disk() space {
	var stat unix.Statfs_t
	if unix.Statfs(c.snapshots.Folder, &stat) != nil {
		return space{}
	}
	block := uint64(stat.Bsize)
	return space{int64(stat.Blocks * block), int64(stat.Bavail * block), int64(stat.Files), int64(stat.Ffree)}
}

// evictionGrace is the time in which a claim that was deleted on a short disk can be made again from a snapshot.
const evictionGrace = 10 * time.Minute

// evicts reports whether the snapshots of a claim must go, some time after it was deleted. A disk is short from where
// images are collected, at 85%, unless that leaves plenty.
func (s space) evicts(age time.Duration) bool {
	isFull := s.free < s.margin() || s.freeInodes < s.inodes/20
	isShort := s.free < min(s.size*15/100, 10<<30)
	return isFull || isShort && age >= evictionGrace
}

// margin is what a copy must leave free for the pods.
func (s space) margin() int64 { return min(s.size/20, 1<<30) }

// withRoom calls work, unless there is no room for a copy of some folders. holder is what the copy is for.
func (c *Controller) withRoom(ctx context.Context, holder types.UID, folders []string, work func() error) error {
	if err := c.reserveRoom(ctx, holder, folders, time.Time{}); err != nil {
		return err
	}
	defer c.reservations.release(holder, folders...)
	return work()
}

func (c *Controller) reserveRoom(ctx context.Context, holder types.UID, folders []string, expires time.Time) error {
	if err := os.MkdirAll(c.snapshots.Folder, 0o700); err != nil {
		return err
	}
	var needed diskusage.Usage
	bytes := map[string]int64{}
	for _, folder := range folders {
		usage, err := diskusage.Of(ctx, folder+"/.") // it may be a symlink
		if err != nil {
			return err
		}
		needed.Inodes += usage.Inodes
		if !treecopy.CanReflink(folder, c.snapshots.Folder) {
			needed.Bytes += usage.Bytes
			bytes[folder] = usage.Bytes
		}
	}
	if err := c.makeRoom(ctx, needed); err != nil || needed.Bytes == 0 {
		return err
	}
	if disk := c.disk(); !c.reservations.reserve(holder, bytes, disk.free-disk.margin(), expires) {
		return fmt.Errorf("%w: other copies and rollouts need the free space in %s", errNoRoom, c.snapshots.Folder)
	}
	return nil
}

// makeRoom fails unless a copy fits on the disk. It evicts snapshots of deleted claims, if that helps.
func (c *Controller) makeRoom(ctx context.Context, needed diskusage.Usage) error {
	expendable := c.expendable()
	for {
		disk := c.disk()
		if disk.inodes > 0 && disk.freeInodes < needed.Inodes {
			return fmt.Errorf("%w: the copy needs %d inodes in %s", errNoRoom, needed.Inodes, c.snapshots.Folder)
		}
		lacking := needed.Bytes + disk.margin() - disk.free
		if lacking <= 0 {
			return nil
		}
		for _, s := range expendable {
			lacking -= s.Bytes
		}
		if lacking > 0 {
			return fmt.Errorf("%w: the copy needs %s of free disk space in %s, with its margin",
				errNoRoom, quantityOf(needed.Bytes+disk.margin()), c.snapshots.Folder)
		}
		if err := c.evict(ctx, expendable[0]); err != nil {
			return err
		}
		expendable = expendable[1:]
	}
}

// expendable lists the snapshots of deleted claims in the order in which they make way: those of their last data last,
// and otherwise the oldest first. It leaves out those that a claim is waiting to be a copy of.
func (c *Controller) expendable() []snapshots.Snapshot {
	awaited := map[specs.Key]bool{}
	claims, _ := c.store.List(specs.Claims, "")
	for _, record := range claims {
		if claim := record.Object.(*corev1.PersistentVolumeClaim); rollout.AwaitsCopy(claim, record.Marks) {
			source, _ := specs.DataSourceOf(claim)
			awaited[source] = true
		}
	}
	all := slices.DeleteFunc(c.snapshots.List(), func(s snapshots.Snapshot) bool {
		return !s.Expires || awaited[s.Key()]
	})
	slices.SortFunc(all, func(a, b snapshots.Snapshot) int {
		return cmp.Or(cmp.Compare(a.Reason, b.Reason), a.Taken.Compare(b.Taken)) // BeforeRollout, then ClaimDeleted
	})
	return all
}

func (c *Controller) evict(ctx context.Context, s snapshots.Snapshot) error {
	if err := c.removeSnapshot(ctx, s.UID); err != nil {
		return err
	}
	const format = "The disk is short of room, so the snapshot %s of the deleted claim %s/%s was deleted early"
	c.node.Warn(nil, "SnapshotEvicted", fmt.Sprintf(format, s.Name, s.Namespace, s.Claim))
	return nil
}
