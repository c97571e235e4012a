// Package claims keeps each PersistentVolumeClaim with its own data, whatever becomes of the store.
//
// The rules bind claims and admit pods to them, but see no disk. This package records on disk whose each folder is,
// tells the rules through marks, refuses to mount a folder that does not hold the claim's data, and
// deletes a deleted claim's folder. It also takes claims' snapshots, puts their data back in a rollback,
// and backs it up.
package claims

import (
	"cmp"
	"context"
	"path/filepath"
	"sync"
	"time"

	"go.uber.org/zap"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"berth/agent/internal/snapshots"
	"berth/agent/volume"
	"berth/rollout"
	"berth/specs"
	"berth/specs/snapshot"
	"berth/store"
)

const (
	// checkPeriod is how often a folder is looked at, and retryPeriod how often while something is wrong with it.
	checkPeriod = time.Minute
	retryPeriod = 2 * time.Second
)

// Node is what the controller needs of the agent.
type Node interface {
	Warn(about specs.Object, reason, message string)
	RecordEvent(about specs.Object, eventType, reason, message string)
	SetProblem(reason string, messages ...string)
}

// The defaults of Options.
const (
	DefaultKeepDeleted   = 24 * time.Hour
	DefaultFreezeTimeout = 30 * time.Second
)

// Options are the settings for snapshots.
type Options struct {
	// KeepDeleted is how long a deleted claim's data is kept. With 0, it is not.
	KeepDeleted time.Duration
	// FreezeTimeout is how long pods may be frozen for a copy.
	FreezeTimeout time.Duration
	// CrashPoint, if set, is called between any two steps that change a claim's data or a snapshot.
	CrashPoint func(name string)
}

// Controller does the work on disk for claims and volumes. Each has a worker of its own,
// so that a disk that hangs holds up only the claims that are on it.
type Controller struct {
	store   *store.Store
	volumes volume.Volumes
	owners  ownerFiles
	node    Node
	pods    Pods
	options Options

	snapshots *snapshots.Store
	// releases says which release last had each claim of the workloads that roll their data back.
	releases     claimFiles[snapshots.Release]
	attempts     attempts
	reservations reservations
	// expiring has the elapsed time from which each snapshot of a deleted claim counts. It is the catalog worker's.
	expiring map[types.UID]time.Duration

	// relisted is closed once every running pod has a record. Until then a claim may have users that nobody knows of.
	relisted <-chan struct{}

	running         sync.WaitGroup
	claims          workers[specs.Key]
	folders         workers[string] // of PersistentVolumes
	unclaimed       workers[struct{}]
	volumeSnapshots workers[specs.Key]
	copies          workers[specs.Key] // of claims with a dataSource
	preflights      workers[specs.Key] // of workloads
	catalog         workers[struct{}]

	// locks has one for each claim that a worker, its own or a pod's, is dealing with.
	locks locks[specs.Key]
	// snapshotLocks is the same for snapshots. Whoever has one of them takes no other lock.
	snapshotLocks locks[types.UID]

	// backingUp is held during a backup.
	backingUp sync.Mutex

	mu sync.Mutex
	// reclaimed has, by folder, the volumes that have been deleted since that folder's worker last looked.
	reclaimed map[string][]string
}

// New returns a controller with no workers. The owner files are kept beside the claims'
// folders and not among them, since those may be on a disk of their own. Snapshots are among them, to
// share their disk, under a name that no namespace can have.
func New(objects *store.Store, volumes volume.Volumes, node Node, options Options, log *zap.Logger) *Controller {
	options.FreezeTimeout = cmp.Or(options.FreezeTimeout, DefaultFreezeTimeout)
	if options.CrashPoint == nil {
		options.CrashPoint = func(string) {}
	}
	c := &Controller{
		store: objects, volumes: volumes, node: node, reclaimed: map[string][]string{},
		owners:    ownerFiles{claimFiles[owner](filepath.Join(filepath.Dir(volumes.Claims), "claim-owners"))},
		options:   options,
		snapshots: snapshots.NewStore(snapshotsFolder(volumes), options.CrashPoint),
		releases:  claimFiles[snapshots.Release](filepath.Join(volumes.Claims, ".releases")),
	}
	c.claims = workers[specs.Key]{running: &c.running, log: log, sync: c.syncClaim}
	c.folders = workers[string]{running: &c.running, log: log, sync: c.syncFolder}
	c.unclaimed = workers[struct{}]{running: &c.running, log: log, sync: c.reportUnclaimed}
	c.volumeSnapshots = workers[specs.Key]{running: &c.running, log: log, sync: c.syncSnapshot}
	c.copies = workers[specs.Key]{running: &c.running, log: log, sync: c.syncCopy}
	c.preflights = workers[specs.Key]{running: &c.running, log: log, sync: c.syncPreflight}
	c.catalog = workers[struct{}]{running: &c.running, log: log, sync: c.syncCatalog}
	return c
}

func snapshotsFolder(volumes volume.Volumes) string {
	return filepath.Join(volumes.Claims, ".snapshots")
}

// Start sets the controller to work until ctx ends. It must come before Changed.
func (c *Controller) Start(ctx context.Context, pods Pods, relisted <-chan struct{}) {
	c.pods, c.relisted = pods, relisted
	c.catalog.wake(ctx, struct{}{})
	c.unclaimed.wake(ctx, struct{}{})
}

func (c *Controller) knowsAllPods() bool {
	select {
	case <-c.relisted:
		return true
	default:
		return false
	}
}

// Changed tells the controller of a committed change. It returns at once.
func (c *Controller) Changed(ctx context.Context, change store.Change) {
	if change.After == nil {
		c.attempts.forget(change.Before.GetUID())
	}
	switch obj := cmp.Or(change.After, change.Before).(type) {
	case *snapshot.VolumeSnapshot:
		c.volumeSnapshots.wake(ctx, change.Key)
		c.catalog.wake(ctx, struct{}{})
	case *corev1.Namespace:
		c.catalog.wake(ctx, struct{}{})
	case *appsv1.Deployment, *appsv1.StatefulSet:
		if rollout.AwaitsSnapshotCheck(obj) {
			c.preflights.wake(ctx, change.Key)
		}
	case *corev1.PersistentVolumeClaim:
		if _, hasSource := specs.DataSourceOf(obj); hasSource {
			c.copies.wake(ctx, change.Key)
		}
		c.claims.wake(ctx, specs.KeyOf(obj))
		c.unclaimed.wake(ctx, struct{}{})
	case *corev1.PersistentVolume:
		folder := specs.FolderOf(obj)
		if change.After == nil {
			c.mu.Lock()
			c.reclaimed[folder] = append(c.reclaimed[folder], obj.Name)
			c.mu.Unlock()
		}
		c.folders.wake(ctx, folder)
		c.unclaimed.wake(ctx, struct{}{})
	}
}

// Wait returns when the workers have ended. Changed must not be called any more.
func (c *Controller) Wait() { c.running.Wait() }

// path returns the folder that an owner's data is in.
func (c *Controller) path(o owner) string {
	if o.DataIn == specs.OwnFolder {
		return filepath.Join(c.volumes.Claims, o.Namespace, o.Name)
	}
	return o.DataIn
}

// binding returns the owner that the store makes a claim. Its DataIn is empty if the claim is not bound.
func (c *Controller) binding(claim *corev1.PersistentVolumeClaim) owner {
	o := owner{Namespace: claim.Namespace, Name: claim.Name, UID: claim.UID, Volume: claim.Spec.VolumeName}
	volume, found := c.store.Get(specs.Volumes.Key("", o.Volume))
	switch {
	case claim.Status.Phase != corev1.ClaimBound:
	case o.Volume == "":
		o.DataIn = specs.OwnFolder
	case found:
		o.DataIn = specs.FolderOf(volume.Object.(*corev1.PersistentVolume))
	}
	return o
}

// edit changes an object's record, unless the object has gone or the change is none.
func (c *Controller) edit(obj specs.Object, change func(*specs.Record)) error {
	return c.store.Update(func(tx *store.Tx) error {
		stored, ok := tx.Get(specs.KeyOf(obj))
		if !ok || stored.Object.GetUID() != obj.GetUID() {
			return nil
		}
		edited := specs.Record{Object: specs.Copy(stored.Object), Marks: stored.Marks}
		change(&edited)
		if edited.Marks != stored.Marks || !specs.Equal(edited.Object, stored.Object) {
			tx.Put(edited)
		}
		return nil
	})
}
