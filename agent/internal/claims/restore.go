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
	"strings"

	"go.uber.org/zap"
	corev1 "k8s.io/api/core/v1"

	"berth/agent/internal/backup"
	"berth/agent/internal/snapshots"
	"berth/agent/volume"
	"berth/specs"
	"berth/store"
)

// Restorer puts a backup with the data in the place of a node's store and claims, while no agent runs.
type Restorer struct {
	StorePath string
	Volumes   volume.Volumes
	// Report is told of each claim's outcome.
	Report func(string)
	// CrashPoint is as in Options.
	CrashPoint func(name string)
}

// unpacked is a backup that has been read whole, into a scratch folder on the claims' disk.
type unpacked struct {
	folder string
	claims map[specs.Key]string // to their folders
}

func (u unpacked) storePath() string { return filepath.Join(u.folder, "backup.db") }

// unfinishedRestorePath is a file that exists while the claims and the store may be from different times.
func unfinishedRestorePath(volumes volume.Volumes) string {
	return filepath.Join(filepath.Dir(volumes.Claims), "restore-unfinished")
}

func (c *Controller) checkNoUnfinishedRestore() error {
	path := unfinishedRestorePath(c.volumes)
	if _, err := os.Lstat(path); err == nil {
		return fmt.Errorf("a restore was interrupted, so only some claims may have the backup's data; "+
			"run 'berth restore' again, or delete %s to go on with the data as it is", path)
	}
	return nil
}

// Restore returns the name under which the store that was there is kept, if there was one.
// It changes nothing until it has read and checked the whole backup, and found a place for each claim.
func (r Restorer) Restore(ctx context.Context, content io.Reader) (aside string, err error) {
	if r.CrashPoint == nil {
		r.CrashPoint = func(string) {}
	}
	release, err := store.Hold(r.StorePath)
	if err != nil {
		return "", err
	}
	defer release()
	scratch := snapshots.NewStore(snapshotsFolder(r.Volumes), r.CrashPoint)
	_ = scratch.Sweep() // what an interrupted restore left only takes room
	var found unpacked
	draft, err := scratch.Prepare(func(target string) (err error) {
		found, err = unpack(content, target)
		return err
	})
	if err != nil {
		return "", fmt.Errorf("nothing was changed, because the backup cannot be unpacked: %w", err)
	}
	defer func() { _ = draft.Discard() }() // the next agent sweeps it up
	objects, err := openStore(found)
	if err != nil {
		return "", fmt.Errorf("nothing was changed: %w", err)
	}
	defer func() { _ = objects.Close() }()
	// This controller knows the backup's objects and the node's disks. It is never started.
	c := New(objects, r.Volumes, nil, Options{CrashPoint: r.CrashPoint}, zap.NewNop())
	placements, err := c.planPlacements(ctx, found.claims)
	if err != nil {
		return "", fmt.Errorf("the backup is sound, but nothing was changed: %w", err)
	}

	marker := unfinishedRestorePath(r.Volumes)
	if err := store.Replace(marker, strings.NewReader(""), nil); err != nil {
		return "", err
	}
	release() // store.Restore takes the lock itself, and the marker now keeps an agent from starting
	aside, err = r.replace(ctx, c, placements, found.storePath())
	if err != nil {
		return "", fmt.Errorf("%w; no data is lost, but the agent will not start until a restore has finished", err)
	}
	r.reportOmitted(c, placements)
	return aside, errors.Join(os.Remove(marker), snapshots.SyncFolder(filepath.Dir(marker)))
}

func unpack(content io.Reader, folder string) (unpacked, error) {
	found := unpacked{folder, map[specs.Key]string{}}
	if err := os.Mkdir(folder, 0o700); err != nil {
		return found, err
	}
	saveStore := func(objects io.Reader) error { return store.Replace(found.storePath(), objects, nil) }
	return found, backup.Unpack(content, saveStore, func(claim specs.Key) string {
		if found.claims[claim] == "" { // one that comes twice fails on its folder
			found.claims[claim] = filepath.Join(folder, strconv.Itoa(len(found.claims)))
		}
		return found.claims[claim]
	})
}

// openStore restores the backup's store in the scratch folder, which also checks it.
func openStore(found unpacked) (*store.Store, error) {
	path := filepath.Join(found.folder, "trial.db")
	if _, err := restoreStore(path, found.storePath()); err != nil {
		return nil, err
	}
	return store.Open(path, store.Boot{})
}

func restoreStore(path, from string) (aside string, err error) {
	file, err := os.Open(from)
	if err != nil {
		return "", err
	}
	defer func() { _ = file.Close() }()
	return store.Restore(path, file)
}

func (r Restorer) replace(
	ctx context.Context, c *Controller, placements []placement, objects string,
) (aside string, err error) {
	for _, p := range placements {
		r.CrashPoint("restore a backup: before a claim")
		kept, err := c.displace(ctx, p)
		if kept != "" {
			r.Report(fmt.Sprintf("the data that the claim %s had is kept as %s", p.owners[0], kept))
		}
		if err == nil {
			err = c.place(ctx, p)
		}
		if err != nil {
			return "", fmt.Errorf("restoring the claim %s: %w", p.owners[0], err)
		}
		for _, o := range p.owners {
			r.Report("claim " + o.String() + " restored")
		}
	}
	r.CrashPoint("restore a backup: before the store")
	return restoreStore(r.StorePath, objects)
}

func (r Restorer) reportOmitted(c *Controller, placements []placement) {
	records, _ := c.store.List(specs.Claims, "")
	for _, record := range records {
		bound := c.binding(record.Object.(*corev1.PersistentVolumeClaim))
		restores := func(p placement) bool { return slices.Contains(p.owners, bound) }
		if hasHadData(record) && !slices.ContainsFunc(placements, restores) {
			r.Report("the backup has no data of the claim " + bound.String() + ", so its folder is left as it is")
		}
	}
}
