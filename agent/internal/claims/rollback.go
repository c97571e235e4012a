package claims

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"syscall"

	"k8s.io/apimachinery/pkg/types"

	"berth/agent/internal/snapshots"
	"berth/rollout"
	"berth/specs"
	"berth/store"
)

// rollback is the exchanges that put back the data of one pod's claims.
type rollback struct {
	revision string // that they are for
	// sources has the snapshots to put back, by the ID of the release that each displaces.
	sources map[string]types.UID
}

// rollBack puts back the data of a pod that is part of a rollback. It returns the handovers that are left to do.
func (c *Controller) rollBack(
	ctx context.Context, handovers []handover, writer rollout.ClaimWriter,
) (rest []handover, err error) {
	var due, lacking []handover
	r := rollback{writer.Revision, map[string]types.UID{}}
	for _, h := range handovers {
		from := writer.RestoreFrom
		if from == "" || from == h.from.Revision || h.from.Workload != specs.Ref(writer.Workload.Object) {
			rest = append(rest, h)
			continue
		}
		source, kept := c.snapshotLeftBy(from, h.claim, h.from)
		if !kept {
			lacking = append(lacking, h)
			continue
		}
		if err := c.checkExchangeable(h.claim); err != nil {
			return nil, err
		}
		due = append(due, h)
		r.sources[h.from.ID] = source
	}
	for _, h := range lacking {
		missing := fmt.Sprintf("the claim %s has no snapshot from %s", h.claim.Name, writer.RestoreFrom)
		if len(due) > 0 {
			const format = "%s, so none is rolled back; to start on the data as it is, remove the annotation %s"
			return nil, fmt.Errorf(format, missing, specs.RollbackDataAnnotation)
		}
		c.node.Warn(writer.Workload.Object, "DataNotRestored", "The pod starts on the data as it is: "+missing)
	}
	for _, h := range due {
		if _, err := c.putBack(ctx, h, r, writer); err != nil {
			return nil, err
		}
	}
	return append(rest, lacking...), nil
}

// snapshotLeftBy finds the snapshot that takes a claim from its last release back to the data of a revision.
func (c *Controller) snapshotLeftBy(revision string, claim specs.Key, last snapshots.Release) (types.UID, bool) {
	for _, s := range c.snapshotsOf(claim, specs.BeforeRollout) {
		if s.Of.Revision == revision && s.Of.Lineage == last.Lineage {
			return s.UID, true
		}
	}
	return "", false
}

// finishRollback puts back a claim's data if a rollback has done so for another claim of its pod, and was interrupted.
// It does that whatever is wanted by now, or the claims would be from different releases.
func (c *Controller) finishRollback(ctx context.Context, h handover, writer rollout.ClaimWriter) (handover, error) {
	r, interrupted := c.rollbackOf(h.from)
	if !interrupted {
		return h, nil
	}
	if err := c.checkNoOtherWriter([]handover{h}, writer); err != nil {
		return h, err
	}
	return c.putBack(ctx, h, r, writer)
}

// rollbackOf returns the rollback that has begun to displace a release, if one has.
func (c *Controller) rollbackOf(release snapshots.Release) (rollback, bool) {
	for _, s := range c.snapshots.List() {
		if s.Sources[release.ID] != "" {
			return rollback{s.DisplacedFor, s.Sources}, true
		}
	}
	return rollback{}, false
}

// putBack does one claim's part of a rollback. The result has the release that the data belongs to after that.
func (c *Controller) putBack(
	ctx context.Context, h handover, r rollback, writer rollout.ClaimWriter,
) (handover, error) {
	err := c.exchange(ctx, h, r)
	if err != nil {
		return h, fmt.Errorf("the data of the claim %s cannot be put back: %w", h.claim.Name, err)
	}
	h.from, err = c.lastRelease(ctx, h.claim, writer)
	return h, err
}

func (c *Controller) exchange(ctx context.Context, h handover, r rollback) error {
	source := r.sources[h.from.ID]
	defer c.snapshotLocks.lock(source)()
	if _, ok := c.snapshots.Find(source); !ok {
		return errors.New("its snapshot has been deleted")
	}
	displaced := c.describe(ctx, h.claim, h.folder, specs.Displaced)
	displaced.Of, displaced.DisplacedFor, displaced.Sources = h.from, r.revision, r.sources
	return c.withReserve(func() error {
		if found, ok := c.snapshots.Find(source); ok { // or else an earlier try got as far as the exchange
			return c.snapshots.Exchange(found, h.folder, displaced)
		}
		return nil
	})
}

// withReserve spends the store's reserve on a small write, if it must. A bad release may have filled the disk.
func (c *Controller) withReserve(write func() error) error {
	err := write()
	for errors.Is(err, syscall.ENOSPC) && c.store.SpendReserve() {
		err = write()
	}
	return err
}

// lastRelease returns the release that a claim's data belongs to, if that is known. An exchange ends the release that
// it displaces, so this is where it is recorded and reported, after a crash too.
func (c *Controller) lastRelease(
	ctx context.Context, claim specs.Key, writer rollout.ClaimWriter,
) (snapshots.Release, error) {
	last, err := c.releases.get(claim)
	if err != nil || last.ID == "" {
		return last, err
	}
	for _, displaced := range c.snapshotsOf(claim, specs.Displaced) {
		if displaced.Of.ID != last.ID {
			continue
		}
		c.catalog.wake(ctx, struct{}{})
		const format = "The claim %s has its earlier data back, for %s. What %s left is kept as the snapshot %s"
		message := fmt.Sprintf(format, claim.Name, displaced.DisplacedFor, last.Revision, displaced.Name)
		c.node.Warn(writer.Workload.Object, "DataRestored", message)
		c.replaceReaders(claim, writer.Workload.Object)
		next := releaseOf(writer, displaced.DisplacedFor, last.Lineage)
		err := c.withReserve(func() error { return c.releases.put(claim, next) })
		c.options.CrashPoint("rollback: recorded")
		return next, err
	}
	return last, nil
}

// replaceReaders deals with the pods that only read a claim, after its data has been put back.
func (c *Controller) replaceReaders(claim specs.Key, workload specs.Object) {
	var left []string
	err := c.store.Update(func(tx *store.Tx) error {
		var steps []rollout.Step
		steps, left = rollout.ReplaceReaders(tx, claim, tx.Now)
		tx.UseReserve()
		rollout.Perform(tx, steps)
		return nil
	})
	const format = "These pods see the displaced data of the claim %s until you delete them: %s"
	if err != nil {
		c.node.Warn(workload, "StaleReaders", fmt.Sprintf(format, claim.Name, "all that only read it"))
	} else if len(left) > 0 {
		c.node.Warn(workload, "StaleReaders", fmt.Sprintf(format, claim.Name, strings.Join(left, ", ")))
	}
}
