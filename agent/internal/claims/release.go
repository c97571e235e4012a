package claims

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/uuid"

	"berth/agent/internal/snapshots"
	"berth/rollout"
	"berth/specs"
)

// keptRollouts is how many snapshots from rollouts a claim keeps, beside that of the last revision to complete.
const keptRollouts = 3

// handover is a claim that passes from one release to another.
type handover struct {
	claim  specs.Key
	folder string
	from   snapshots.Release
}

// PrepareData must return nil before a pod's first container starts. If the pod is the first of its release to have
// its claims, it snapshots them, or in a rollback puts back their data.
//
// Which release has a claim is recorded on disk, last. Until then no pod of the new one starts, so after a
// crash this is simply called again.
func (c *Controller) PrepareData(ctx context.Context, pod *corev1.Pod) error {
	claims := specs.WrittenClaimsOf(pod)
	if len(claims) == 0 {
		return nil
	}
	for _, claim := range claims { // they are sorted
		defer c.locks.lock(claim)()
	}
	writer := rollout.WriterFor(c.store.Get, pod)
	switch {
	case writer.Revision == "":
		return nil
	case !specs.RollsBackData(writer.Workload.Object):
		return c.endLineages(ctx, claims, writer)
	}
	var handovers []handover
	for _, claim := range claims {
		h, err := c.handoverOf(ctx, claim, writer)
		if err == nil {
			h, err = c.finishRollback(ctx, h, writer)
		}
		if err != nil {
			return err
		}
		if h.from.Revision != writer.Revision {
			handovers = append(handovers, h)
		}
	}
	if len(handovers) == 0 {
		return nil
	}
	if err := c.checkNoOtherWriter(handovers, writer); err != nil {
		return err
	}
	handovers, err := c.rollBack(ctx, handovers, writer)
	if err != nil || len(handovers) == 0 {
		return err
	}
	work := func() error { return c.handOver(ctx, handovers, writer) }
	if c.attempts.hasFailed(pod.UID) { // or a copy that always fails would put off the rollback for ever
		return c.attempts.try(pod.UID, work)
	}
	return c.attempts.try(pod.UID, func() error { return c.postponingDeadline(writer.Workload.Object, work) })
}

// endLineages is for a release that begins with no snapshot. The earlier ones are then too old for a rollback.
func (c *Controller) endLineages(ctx context.Context, claims []specs.Key, writer rollout.ClaimWriter) (err error) {
	for _, claim := range claims {
		last, _ := c.releases.get(claim)
		if last.Revision == "" {
			continue
		}
		if _, interrupted := c.rollbackOf(last); interrupted || last.Revision != writer.Revision {
			err = errors.Join(err, c.releases.remove(claim))
			c.catalog.wake(ctx, struct{}{})
		}
	}
	return err
}

func (c *Controller) handoverOf(ctx context.Context, claim specs.Key, writer rollout.ClaimWriter) (handover, error) {
	if err := c.prepare(claim, true); err != nil {
		return handover{}, fmt.Errorf("persistentvolumeclaim %q %w", claim.Name, err)
	}
	last, err := c.lastRelease(ctx, claim, writer)
	h := handover{claim, c.boundPath(claim), last}
	if err != nil || last.Revision != "" {
		return h, err
	}
	// The annotation is new, or the claim is. With no pod running, the data is taken to be the last good release's.
	revision := cmp.Or(writer.Workload.Completed, writer.Revision)
	if isEmpty(h.folder) {
		revision = writer.Revision
	}
	h.from = releaseOf(writer, revision, "")
	return h, c.releases.put(claim, h.from)
}

// releaseOf returns a new release of a writer's workload. With no lineage, it begins one.
func releaseOf(writer rollout.ClaimWriter, revision, lineage string) snapshots.Release {
	id := string(uuid.NewUUID())
	return snapshots.Release{
		Workload: specs.Ref(writer.Workload.Object), Revision: revision, ID: id, Lineage: cmp.Or(lineage, id),
	}
}

func (c *Controller) checkNoOtherWriter(handovers []handover, writer rollout.ClaimWriter) error {
	pods, _ := c.store.List(specs.Pods, writer.Pod.Namespace)
	writers := rollout.WritersByClaim(c.store.Get, pods)
	for _, h := range handovers {
		for _, other := range writers[h.claim] {
			if !other.Of(specs.KeyOf(writer.Workload.Object)) || other.Revision != writer.Revision {
				const format = "pod %s, of another release or workload, writes to the claim %s too, which %s forbids"
				return fmt.Errorf(format, other.Pod.Name, h.claim.Name, specs.RollbackDataAnnotation)
			}
			if other.Pod.UID != writer.Pod.UID && other.Pod.Status.Phase == corev1.PodRunning {
				return fmt.Errorf("pod %s already runs on the claim %s; delete it, so that the data can be copied",
					other.Pod.Name, h.claim.Name)
			}
		}
	}
	return nil
}

// handOver takes all snapshots before it records any claim as the new release's.
func (c *Controller) handOver(ctx context.Context, handovers []handover, writer rollout.ClaimWriter) error {
	var folders []string
	for _, h := range handovers {
		if err := c.checkExchangeable(h.claim); err != nil { // a workload with no pods has had no preflight
			return fmt.Errorf("%w; to start all the same, remove the annotation %s", err, specs.RollbackDataAnnotation)
		}
		folders = append(folders, h.folder)
	}
	err := c.withRoom(ctx, writer.Workload.Object.GetUID(), folders, func() error {
		for _, h := range handovers {
			if err := c.snapshotRelease(ctx, h, writer.Workload); err != nil {
				return fmt.Errorf("the claim %s: %w", h.claim.Name, err)
			}
		}
		return nil
	})
	if err != nil {
		return fmt.Errorf("no snapshot can be taken: %w", err)
	}
	for _, h := range handovers {
		c.options.CrashPoint("hand over: before")
		if err := c.releases.put(h.claim, releaseOf(writer, writer.Revision, h.from.Lineage)); err != nil {
			return err
		}
		c.options.CrashPoint("hand over: after")
	}
	return nil
}

// snapshotRelease keeps a claim's data as a release has left it. What the same revision left at an earlier time is
// then outdated, so that no rollback falls back on it when this snapshot has been deleted.
func (c *Controller) snapshotRelease(ctx context.Context, h handover, workload specs.Record) error {
	info := c.describe(ctx, h.claim, h.folder, specs.BeforeRollout)
	info.Of = h.from
	earlier := c.snapshotsOf(h.claim, specs.BeforeRollout)
	if len(earlier) > 0 {
		info.Serial = earlier[0].Serial + 1
	}
	if err := c.copyFolder(ctx, h.folder, info); err != nil {
		return err
	}
	c.catalog.wake(ctx, struct{}{})
	message := fmt.Sprintf("The snapshot %s has the claim %s as %s left it", info.Name, info.Claim, h.from.Revision)
	c.node.RecordEvent(workload.Object, corev1.EventTypeNormal, "SnapshotCreated", message)
	c.prune(ctx, h.claim, workload.Completed)
	for _, s := range earlier {
		if s.Of.Revision != h.from.Revision || s.Of.Lineage == "" {
			continue
		}
		if err := c.editSnapshot(ctx, s.UID, func(i *snapshots.Info) { i.Of.Lineage = "" }); err != nil {
			return err
		}
	}
	return nil
}

// snapshotsOf lists a claim's snapshots for one reason, newest first.
func (c *Controller) snapshotsOf(claim specs.Key, reason string) []snapshots.Snapshot {
	all := slices.DeleteFunc(c.snapshots.List(), func(s snapshots.Snapshot) bool {
		return s.ClaimKey() != claim || s.Reason != reason
	})
	slices.SortFunc(all, func(a, b snapshots.Snapshot) int { return cmp.Compare(b.Serial, a.Serial) })
	return all
}

// prune deletes the snapshots from rollouts that are too many, or that a later try has superseded.
func (c *Controller) prune(ctx context.Context, claim specs.Key, completed string) {
	kept := map[string]bool{} // by release
	for _, s := range c.snapshotsOf(claim, specs.BeforeRollout) {
		switch {
		case s.Expires:
		case s.Of.Revision == completed:
			completed = "" // only its newest is spared
			kept[s.Of.ID] = true
		case len(kept) < keptRollouts && !kept[s.Of.ID]:
			kept[s.Of.ID] = true
		default:
			_ = c.removeSnapshot(ctx, s.UID) // the next rollout tries again
		}
	}
}
