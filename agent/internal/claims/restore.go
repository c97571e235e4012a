package claims

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"syscall"

	"berth/agent/internal/snapshots"
	"berth/rollout"
	"berth/specs"
)

// restore puts back the data of a pod that is part of a rollback. It returns the handovers that are left to do.
func (c *Controller) restore(
	ctx context.Context, handovers []handover, writer rollout.ClaimWriter,
) (rest []handover, err error) {
	var due, lacking []handover
	var sources []snapshots.Snapshot
	for _, h := range handovers {
		from := writer.RestoreFrom
		if from == "" || from == h.from.Revision || h.from.Workload != specs.Ref(writer.Workload.Object) {
			rest = append(rest, h)
			continue
		}
		kept := c.snapshotsOf(h.claim, specs.BeforeRollout)
		i := slices.IndexFunc(kept, func(s snapshots.Snapshot) bool {
			return s.Of.Revision == from && s.Of.Lineage == h.from.Lineage
		})
		if i < 0 {
			lacking = append(lacking, h)
		} else {
			due, sources = append(due, h), append(sources, kept[i])
		}
	}
	for _, h := range lacking {
		missing := fmt.Sprintf("the claim %s has no snapshot from %s", h.claim.Name, writer.RestoreFrom)
		if len(due) > 0 {
			const format = "%s, and its other claims alone are not rolled back; to start on the data as it is, remove %s"
			return nil, fmt.Errorf(format, missing, specs.RollbackDataAnnotation)
		}
		c.node.Warn(writer.Workload.Object, "DataNotRestored", "The pod starts on the data as it is: "+missing)
	}
	for i, h := range due {
		if err := c.exchange(ctx, h, sources[i], writer); err != nil {
			return nil, fmt.Errorf("the data of the claim %s cannot be put back: %w", h.claim.Name, err)
		}
		if _, err := c.lastRelease(ctx, h.claim, writer); err != nil {
			return nil, err
		}
	}
	return append(rest, lacking...), nil
}

func (c *Controller) exchange(
	ctx context.Context, h handover, source snapshots.Snapshot, writer rollout.ClaimWriter,
) error {
	if err := c.checkExchangeable(h.claim); err != nil {
		return err
	}
	defer c.snapshotLocks.lock(source.UID)()
	if _, ok := c.snapshots.Find(source.UID); !ok {
		return errors.New("its snapshot has just been deleted")
	}
	displaced := c.describe(ctx, h.claim, h.folder, specs.Displaced)
	displaced.Of, displaced.DisplacedFor = h.from, writer.Revision
	return c.withReserve(func() error {
		if now, ok := c.snapshots.Find(source.UID); ok { // or else an earlier try got as far as the exchange
			return c.snapshots.Exchange(now, h.folder, displaced)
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
		next := releaseOf(writer, displaced.DisplacedFor, last.Lineage)
		err := c.withReserve(func() error { return c.releases.put(claim, next) })
		c.options.CrashPoint("restore: recorded")
		return next, err
	}
	return last, nil
}
