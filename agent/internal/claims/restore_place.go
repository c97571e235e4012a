package claims

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"

	"berth/agent/internal/diskusage"
	"berth/agent/internal/snapshots"
	"berth/agent/internal/treecopy"
	"berth/specs"
)

// placement is where a restore puts one folder of a backup.
type placement struct {
	source string
	folder string  // with no symlink in it, if it exists
	owners []owner // several volumes may stand for one folder
}

// planPlacements takes the claims' unpacked folders. Where each belongs is said by the store, never by an entry's name.
func (c *Controller) planPlacements(ctx context.Context, sources map[specs.Key]string) ([]placement, error) {
	records, _ := c.store.List(specs.Claims, "")
	owners := map[string][]owner{}
	for _, record := range records {
		bound := c.binding(record.Object.(*corev1.PersistentVolumeClaim))
		owners[c.path(bound)] = append(owners[c.path(bound)], bound)
	}
	var placements []placement
	for claim, source := range sources {
		folder := c.boundPath(claim)
		if folder == "" {
			return nil, fmt.Errorf("it has data of the claim %s/%s, but not that claim", claim.Namespace, claim.Name)
		}
		placements = append(placements, placement{source, resolve(folder), owners[folder]})
	}
	slices.SortFunc(placements, func(a, b placement) int { return cmp.Compare(a.folder, b.folder) }) // outer ones first
	users, err := readMountUsers()
	if err != nil {
		return nil, err
	}
	var errs []error
	for _, p := range placements {
		if err := cmp.Or(c.checkPlacement(p), users.checkUnused(p.folder), checkRoom(ctx, p)); err != nil {
			errs = append(errs, fmt.Errorf("the claim %s: %w", p.owners[0], err))
		}
	}
	return placements, errors.Join(errs...)
}

func resolve(path string) string {
	resolved, _ := filepath.EvalSymlinks(path) // it need not exist
	return cmp.Or(resolved, path)
}

func isWithin(path, folder string) bool {
	relative, err := filepath.Rel(folder, path)
	return err == nil && filepath.IsLocal(relative)
}

func (c *Controller) checkPlacement(p placement) error {
	first := p.owners[0]
	recorded, _ := c.owners.get(first.claim()) // one that cannot be read is replaced
	if recorded.DataIn == first.DataIn && recorded.Mount != "" && !isMountPoint(recorded.Mount) {
		const format = "nothing is mounted on %s; mount its disk, or delete %s to restore it without"
		return fmt.Errorf(format, recorded.Mount, c.owners.path(first.claim()))
	}
	stat, err := os.Lstat(p.folder)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil
	case err != nil:
		return err
	case !stat.IsDir():
		return fmt.Errorf("%s is not a folder", p.folder)
	case isWithin(resolve(c.volumes.Claims), p.folder) || isWithin(resolve(c.owners.parent()), p.folder):
		return fmt.Errorf("%s has berth's own files in it", p.folder)
	case isEmpty(p.folder):
		return nil
	case isMountPoint(p.folder):
		return fmt.Errorf("%s is a mount point, which cannot be set aside; move what is in it elsewhere", p.folder)
	case first.Volume != "" && len(c.ownersOf(c.path(first))) == 0:
		return fmt.Errorf("%s has files that no claim has had on this node; move them elsewhere", p.folder)
	}
	return nil
}

// checkRoom is for a folder on another mount than the scratch folder, to which the data must be copied.
func checkRoom(ctx context.Context, p placement) error {
	existing := nearestFolder(p.folder)
	if mountPointOf(existing) == mountPointOf(p.source) {
		return nil
	}
	var disk unix.Statfs_t
	if err := unix.Statfs(existing, &disk); err != nil {
		return err
	}
	if disk.Flags&unix.ST_RDONLY != 0 {
		return fmt.Errorf("%s is read-only", existing)
	}
	needed, err := diskusage.Of(ctx, p.source)
	if err == nil && uint64(needed.Bytes) > disk.Bavail*uint64(disk.Bsize) {
		return fmt.Errorf("%w: it needs %s of free disk space in %s", errNoRoom, quantityOf(needed.Bytes), existing)
	}
	return err
}

// displace moves a folder's data out of the way, and says what it is kept as. An own folder becomes a snapshot.
// Any other stays on its disk, under a new name.
func (c *Controller) displace(ctx context.Context, p placement) (kept string, err error) {
	first := p.owners[0]
	if !hasData(p.folder) {
		return "", nil
	}
	if c.checkExchangeable(first.claim()) == nil {
		info := c.describe(ctx, first.claim(), p.folder, specs.Displaced)
		if err := c.snapshots.MoveIn(p.folder, info); err != nil {
			return "", err
		}
		return "the snapshot " + info.Name, nil
	}
	for n := 1; ; n++ {
		kept = fmt.Sprint(p.folder, ".replaced-", n)
		if _, err := os.Lstat(kept); err != nil {
			break
		}
	}
	if err := os.Rename(p.folder, kept); err != nil {
		return "", err
	}
	return kept, syncParents(kept)
}

// place fills a folder that is empty or missing.
func (c *Controller) place(ctx context.Context, p placement) error {
	for _, o := range p.owners {
		// No rollback may go back past the restore. The owner file lets the next restore replace half a copy.
		if err := errors.Join(c.releases.remove(o.claim()), c.owners.put(o)); err != nil {
			return err
		}
	}
	c.options.CrashPoint("restore a backup: displaced")
	parentMode := fs.FileMode(0o755)
	if p.owners[0].Volume == "" {
		parentMode = 0o700
	}
	if err := os.MkdirAll(filepath.Dir(p.folder), parentMode); err != nil {
		return err
	}
	err := unix.Rename(p.source, p.folder)
	if errors.Is(err, unix.EXDEV) || errors.Is(err, unix.EBUSY) || errors.Is(err, fs.ErrExist) { // the last: lost+found
		err = treecopy.CopyInto(ctx, p.source, p.folder)
	}
	if err != nil {
		return fmt.Errorf("filling %s: %w", p.folder, err)
	}
	for _, o := range p.owners {
		if err := c.takeOwnership(o); err != nil {
			return err
		}
	}
	return errors.Join(snapshots.SyncFileSystem(p.folder), syncParents(p.folder))
}
