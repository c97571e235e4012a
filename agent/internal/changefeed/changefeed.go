// Package changefeed tells the parts of the agent that act on objects about the changes that the store has committed.
package changefeed

import (
	"context"
	"slices"

	"berth/specs"
	"berth/store"
)

// Subscriber acts on committed changes. It is called on the loop's goroutine, so it must not block.
//
// It may get the same change twice. A resync repeats every object as a change without a Before, and
// includes the removals that were missed.
type Subscriber interface {
	Notify(context.Context, Batch)
}

// Func makes a Subscriber of a function that handles one change at a time.
type Func func(context.Context, store.Change)

// Notify implements Subscriber.
func (f Func) Notify(ctx context.Context, batch Batch) {
	batch.Each(func(change store.Change) { f(ctx, change) })
}

// Guard runs some work for one object. It recovers from a panic, and reports it as that object's problem.
type Guard func(key specs.Key, work func())

// Batch is the changes of one or more commits, oldest first.
type Batch struct {
	changes []store.Change
	// Guard is for a subscriber's work on objects outside of Each.
	Guard Guard
}

// Each calls handle for every change. A panic ends only the call for that change.
func (b Batch) Each(handle func(store.Change)) {
	for _, change := range b.changes {
		b.Guard(change.Key, func() { handle(change) })
	}
}

// Feed publishes changes. It is not safe for concurrent use.
type Feed struct {
	subscribers []Subscriber
	guard       Guard
	// published has the last published state of each object but the diagnostic ones. The store shares the objects.
	published map[specs.Key]specs.Object
}

// New returns a feed for subscribers that may already know of the objects in the store.
// Each subscriber gets a whole batch before the next subscriber gets any of it.
func New(objects *store.Store, guard Guard, subscribers ...Subscriber) *Feed {
	f := &Feed{subscribers: subscribers, guard: guard, published: map[specs.Key]specs.Object{}}
	for _, kind := range specs.Kinds() {
		records, _ := objects.List(kind, "")
		for _, record := range records {
			f.remember(store.Change{Key: specs.KeyOf(record.Object), After: record.Object})
		}
	}
	return f
}

// Publish passes committed changes to the subscribers.
func (f *Feed) Publish(ctx context.Context, changes []store.Change) {
	for _, change := range changes {
		f.remember(change)
	}
	for _, subscriber := range f.subscribers {
		subscriber.Notify(ctx, Batch{changes, f.guard})
	}
}

func (f *Feed) remember(change store.Change) {
	if change.After == nil || specs.IsDiagnostic(change.After) {
		delete(f.published, change.Key)
	} else {
		f.published[change.Key] = change.After
	}
}

// MissedRemovals returns a removal for each published object that is gone, or has been replaced by another of the
// same name. A resync needs them when the store's journal no longer has the changes.
func (f *Feed) MissedRemovals(tx *store.Tx) (removals []store.Change) {
	for key, last := range f.published {
		record, exists := tx.Get(key)
		if !exists || record.Object.GetUID() != last.GetUID() {
			removals = append(removals, store.Change{Key: key, Before: last})
		}
	}
	slices.SortFunc(removals, func(a, b store.Change) int { return a.Key.Compare(b.Key) })
	return removals
}
