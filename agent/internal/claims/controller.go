// Package claims keeps each PersistentVolumeClaim with its own data, whatever becomes of the store.
//
// The rules bind claims and admit pods to them, but see no disk. This package records on disk whose each folder is,
// tells the rules through marks, refuses to mount a folder that does not hold the claim's data, and
// deletes a deleted claim's folder.
package claims

import (
	"cmp"
	"context"
	"path/filepath"
	"sync"
	"time"

	"go.uber.org/zap"
	corev1 "k8s.io/api/core/v1"

	"berth/agent/volume"
	"berth/specs"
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
	SetProblem(reason string, messages ...string)
}

// Controller does the work on disk for claims and volumes. Each has a worker of its own,
// so that a disk that hangs holds up only the claims that are on it.
type Controller struct {
	store   *store.Store
	volumes volume.Volumes
	owners  ownerFiles
	node    Node
	// relisted is closed once every running pod has a record. Until then a claim may have users that nobody knows of.
	relisted <-chan struct{}

	running   sync.WaitGroup
	claims    workers[specs.Key]
	folders   workers[string] // of PersistentVolumes
	unclaimed workers[struct{}]

	// locks has one for each claim that a worker, its own or a pod's, is dealing with.
	locks locks[specs.Key]

	mu sync.Mutex
	// reclaimed has, by folder, the volumes that have been deleted since that folder's worker last looked.
	reclaimed map[string][]string
}

// New returns a controller with no workers. The owner files are kept beside the claims'
// folders and not among them, since those may be on a disk of their own.
func New(objects *store.Store, volumes volume.Volumes, node Node, log *zap.Logger) *Controller {
	c := &Controller{
		store: objects, volumes: volumes, node: node, reclaimed: map[string][]string{},
		owners: ownerFiles(filepath.Join(filepath.Dir(volumes.Claims), "claim-owners")),
	}
	c.claims = workers[specs.Key]{running: &c.running, log: log, sync: c.syncClaim}
	c.folders = workers[string]{running: &c.running, log: log, sync: c.syncFolder}
	c.unclaimed = workers[struct{}]{running: &c.running, log: log, sync: c.reportUnclaimed}
	return c
}

// Start sets the controller to work until ctx ends. It must come before Changed.
func (c *Controller) Start(ctx context.Context, relisted <-chan struct{}) {
	c.relisted = relisted
	c.unclaimed.wake(ctx, struct{}{})
}

// Changed tells the controller of a committed change. It returns at once.
func (c *Controller) Changed(ctx context.Context, change store.Change) {
	switch obj := cmp.Or(change.After, change.Before).(type) {
	case *corev1.PersistentVolumeClaim:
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
