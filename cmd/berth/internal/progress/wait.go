// Package progress waits for rollouts. It shows each one live on a terminal or step by step on a pipe, and explains
// why one is stuck.
package progress

import (
	"context"
	"errors"
	"slices"
	"time"

	"berth/agent/client"
	"berth/cmd/berth/internal/errlist"
	"berth/cmd/berth/internal/terminal"
	"berth/cmd/berth/internal/workload"
	"berth/specs"
)

const (
	// A workload is watched, so that no step is missed. Its pods are polled this often, on a screen and on a pipe.
	screenPeriod, pipePeriod = 200 * time.Millisecond, time.Second
	// queuedPeriod is how often the workloads whose turn has not come are polled.
	queuedPeriod = 2 * time.Second
	// crashWindow is long enough for a program that exits at once to have done so twice.
	crashWindow = 500 * time.Millisecond
	// pollTimeout keeps an agent that does not answer from holding up the result.
	pollTimeout = 3 * time.Second
)

// ErrTimedOut is kubectl's error for a --timeout that has passed.
var ErrTimedOut = errors.New("timed out waiting for the condition")

// Waiter waits for workloads and pods to run as they ask.
type Waiter struct {
	Agent *client.Client
	// Revision, unless it is 0, is the revision that must be rolling out.
	Revision int64
	// Screen shows the progress. If it is nil, Step is called with each step; if not, only with the last.
	Screen *terminal.Screen
	Step   func(message string)
	// Explain is called with each line about a problem.
	Explain func(line string)
	// Jobs must be recording any Job that is waited for.
	Jobs *JobRecorder
	// BareErrors leaves errors in kubectl's words, without the name of their object.
	BareErrors bool
}

// Wait shows each object's progress in turn, until it is done or has failed.
func (w Waiter) Wait(ctx context.Context, objects []specs.Object) error {
	var trackers, unprobed []*tracker
	for _, obj := range objects {
		trackers = append(trackers, &tracker{Waiter: w, obj: obj})
	}
	var errs errlist.List
	for i, t := range trackers {
		err := t.wait(ctx, trackers[i+1:])
		if err != nil && ctx.Err() != nil {
			err = t.checkAfterTimeout(ctx)
		}
		errs.Add(t.withName(err))
		if err == nil && !t.isJob() && specs.LacksReadinessCheck(t.obj) {
			unprobed = append(unprobed, t)
		}
		w.Screen.Keep()
	}
	// Without a readiness probe, a rollout succeeds even if its pods crash a moment later. A person would rather
	// wait for that moment; a script is not delayed.
	waited := slices.ContainsFunc(trackers, func(t *tracker) bool { return t.waited })
	if w.Screen != nil && len(unprobed) > 0 && waited {
		time.Sleep(crashWindow)
		pollUnwatched(ctx, unprobed)
	}
	return errs.Err()
}

// Check reports an object's progress once, without waiting.
func (w Waiter) Check(ctx context.Context, obj specs.Object) error {
	message, done, err := workload.Progress(ctx, w.Agent, obj, w.Revision)
	if err == nil {
		w.Step(message)
	}
	if !done {
		w.Screen = nil // nothing is drawn
		t := &tracker{Waiter: w, obj: obj}
		t.poll(ctx)
		t.explain(err != nil)
	}
	return err
}

// pollUnwatched explains the severe problems of objects that are not being watched, and says when to do so again.
func pollUnwatched(ctx context.Context, trackers []*tracker) <-chan time.Time {
	began := time.Now()
	for _, t := range trackers {
		getCtx, cancel := context.WithTimeout(ctx, pollTimeout)
		obj, err := t.Agent.Get(getCtx, specs.KeyOf(t.obj))
		cancel()
		if err == nil {
			t.obj = obj
			t.poll(ctx)
			t.explain(false)
		}
	}
	return time.After(max(queuedPeriod, 10*time.Since(began)))
}
