package pod

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"berth/agent/probe"
)

// Freezer is a Runtime that can freeze containers.
type Freezer interface {
	// WhileFrozen calls work while some running containers are frozen. They are thawed after limit, whatever becomes
	// of the caller. It returns nil only if they were frozen all the time. Calls must not overlap.
	WhileFrozen(ctx context.Context, ids []string, limit time.Duration, work func(context.Context) error) error
}

// ErrNotStill means that a container of a frozen pod started or ended, so the work did not see one moment.
var ErrNotStill = errors.New("a container started or ended meanwhile")

// WhileFrozen calls work while no process of some pods runs, and freezes them for at most limit. Their probes do not
// count meanwhile. It returns nil only if the pods stood still all the time.
func (m *Manager) WhileFrozen(
	ctx context.Context, pods []types.UID, limit time.Duration, work func(context.Context) error,
) error {
	if len(pods) == 0 {
		return work(ctx)
	}
	select {
	case m.freezing <- struct{}{}:
		defer func() { <-m.freezing }()
	case <-ctx.Done():
		return ctx.Err()
	}
	before, err := m.statesOf(ctx, pods)
	if err != nil {
		return err
	}
	var running []string
	for id, state := range before {
		if state == Running || state == Unknown {
			running = append(running, id)
		}
	}
	if err := m.freeze(ctx, running, limit, work); err != nil {
		return err
	}
	after, err := m.statesOf(ctx, pods)
	if err != nil {
		return err
	}
	// One that was frozen, or had exited, has written nothing, whatever it has done since.
	maps.DeleteFunc(after, func(id string, state State) bool {
		return slices.Contains(running, id) || before[id] == Exited || state == Created || state == before[id]
	})
	if len(after) > 0 {
		return ErrNotStill
	}
	return nil
}

func (m *Manager) freeze(
	ctx context.Context, ids []string, limit time.Duration, work func(context.Context) error,
) error {
	freezer, canFreeze := m.runtime.(Freezer)
	switch {
	case len(ids) == 0:
		return work(ctx)
	case !canFreeze:
		return errors.New("the runtime cannot freeze containers")
	}
	workers := map[*worker]bool{}
	m.mu.Lock()
	for _, id := range ids {
		if w, ok := m.workers[podOfID(id)]; ok {
			workers[w] = true
		}
	}
	m.mu.Unlock()
	for w := range workers {
		w.freezes.Add(1)
		defer w.freezes.Add(1)
	}
	return freezer.WhileFrozen(ctx, ids, limit, work)
}

// statesOf returns the states of some pods' containers, by ID.
func (m *Manager) statesOf(ctx context.Context, pods []types.UID) (map[string]State, error) {
	containers, err := m.runtime.List(ctx)
	if err != nil {
		return nil, err
	}
	states := map[string]State{}
	for _, listed := range containers {
		if !slices.Contains(pods, podOfID(listed.ID)) {
			continue
		}
		inspected, err := m.runtime.Inspect(ctx, listed.ID)
		if err != nil && !errors.Is(err, ErrNotFound) {
			return nil, err
		}
		states[listed.ID] = inspected.State
	}
	return states, nil
}

// unlessFrozen makes a check inconclusive if its pod is frozen at any time during it.
func (w *worker) unlessFrozen(check probe.Check) probe.Check {
	return func(ctx context.Context) error {
		before := w.freezes.Load()
		if before%2 == 1 {
			return probe.ErrInconclusive
		}
		err := check(ctx)
		if w.freezes.Load() != before {
			return probe.ErrInconclusive
		}
		return err
	}
}
