package waitfor

import (
	"context"
	"errors"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/watch"

	"berth/agent/client"
	"berth/cmd/berth/internal/errlist"
	"berth/cmd/berth/internal/progress"
	"berth/cmd/berth/internal/target"
	"berth/specs"
)

// checkTimeout keeps an agent that does not answer from holding up the result.
const checkTimeout = 3 * time.Second

// Waiter waits for objects to meet a condition.
type Waiter struct {
	Agent *client.Client
	For   Condition
	// Once checks each object without waiting.
	Once bool
	// Met is called with each object that has met the condition.
	Met func(specs.Object) error
}

// Wait waits for each target in turn, until ctx ends. The error names all that have not met the condition.
func (w Waiter) Wait(ctx context.Context, targets target.Set) error {
	if w.For.created && !w.Once {
		if err := w.awaitCreation(ctx, targets); err != nil {
			return err
		}
	}
	objects, err := targets.Fetch(ctx, w.Agent, w.For.deleted)
	if len(objects) == 0 && err == nil && !w.For.deleted {
		return errors.New("no matching resources found")
	}
	var errs errlist.List
	errs.Add(err)
	for _, obj := range objects {
		last, err := w.await(ctx, obj)
		if err == nil {
			err = w.Met(last)
		}
		errs.Add(err)
	}
	return errs.Err()
}

// awaitCreation waits for every named object, or for the first that any of the queries selects.
func (w Waiter) awaitCreation(ctx context.Context, targets target.Set) error {
	for _, key := range targets.Keys {
		if err := w.awaitAny(ctx, client.Named(key)); err != nil {
			return withKey(err, key)
		}
	}
	if len(targets.Queries) == 0 {
		return nil
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	results := make(chan error)
	for _, query := range targets.Queries {
		go func() { results <- w.awaitAny(ctx, query) }()
	}
	err := <-results
	cancel()
	for range targets.Queries[1:] {
		<-results
	}
	return err
}

func (w Waiter) awaitAny(ctx context.Context, query client.Query) error {
	for changes, err := range w.Agent.Follow(ctx, query) {
		if err != nil || len(changes) > 0 {
			return err
		}
	}
	return nil
}

// await returns an object as it was when it met the condition.
func (w Waiter) await(ctx context.Context, obj specs.Object) (specs.Object, error) {
	key := specs.KeyOf(obj)
	if w.Once || w.For.created {
		met, err := w.For.holds(obj)
		if err == nil && !met {
			err = fmt.Errorf("condition not met for %s/%s", key.Kind.Resource, key.Name)
		}
		return obj, err
	}
	last, err := w.follow(ctx, obj)
	if err != nil && ctx.Err() != nil {
		// The time may all have gone to the wait for another object.
		if last, met := w.checkAfterTimeout(ctx, obj); met {
			return last, nil
		}
	}
	return last, withKey(err, key)
}

// follow goes on if the object is deleted meanwhile, since another may take its name, as a StatefulSet's pod does.
func (w Waiter) follow(ctx context.Context, obj specs.Object) (specs.Object, error) {
	key := specs.KeyOf(obj)
	for changes, err := range w.Agent.Follow(ctx, client.Named(key)) {
		switch {
		case err != nil:
			return nil, err
		case len(changes) == 0 && w.For.deleted:
			return obj, nil
		case len(changes) == 0:
			return nil, apierrors.NewNotFound(key.Kind.GroupResource(), key.Name)
		}
		for _, change := range changes {
			if w.For.deleted && (change.Type == watch.Deleted || change.Object.GetUID() != obj.GetUID()) {
				return obj, nil
			}
			// An object's last state counts too: a Job may be removed the moment that it ends.
			if met, err := w.For.holds(change.Object); met || err != nil {
				return change.Object, err
			}
		}
	}
	return nil, context.Cause(ctx)
}

func (w Waiter) checkAfterTimeout(expired context.Context, obj specs.Object) (last specs.Object, met bool) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(expired), checkTimeout)
	defer cancel()
	last, err := w.Agent.Get(ctx, specs.KeyOf(obj))
	switch {
	case w.For.deleted:
		return obj, apierrors.IsNotFound(err) || err == nil && last.GetUID() != obj.GetUID()
	case err != nil:
		return nil, false
	}
	met, _ = w.For.holds(last) // the timeout is the error to report
	return last, met
}

// withKey makes a timeout say what it was waiting for.
func withKey(err error, key specs.Key) error {
	if errors.Is(err, progress.ErrTimedOut) {
		return fmt.Errorf("%w on %s/%s", err, key.Kind.Resource, key.Name)
	}
	return err
}
