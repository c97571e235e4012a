package progress

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/watch"

	"berth/agent/client"
	"berth/cmd/berth/internal/diagnose"
	"berth/cmd/berth/internal/human"
	"berth/cmd/berth/internal/terminal"
	"berth/cmd/berth/internal/workload"
	"berth/rollout"
	"berth/specs"
)

// tracker follows one object's rollout.
type tracker struct {
	Waiter
	obj  specs.Object
	view rolloutView
	// waited says that the rollout was seen under way.
	waited bool

	// problem is the worst one at the last poll, and since is when it was first seen.
	problem *diagnose.Problem
	since   time.Time
	// explained has the IDs of the problems that the user has been shown.
	explained []string
	// reported is the last report.
	reported []string
}

// watchEvent is one step of client.Follow.
type watchEvent struct {
	changes []client.Change
	err     error
}

// wait follows the rollout to its end. Meanwhile it polls the queued ones for severe problems.
func (t *tracker) wait(ctx context.Context, queued []*tracker) error {
	var watching sync.WaitGroup
	defer watching.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	events := make(chan watchEvent)
	query := client.Named(specs.KeyOf(t.obj))
	watching.Go(func() {
		for changes, err := range t.Agent.Follow(ctx, query) {
			select {
			case events <- watchEvent{changes, err}:
			case <-ctx.Done():
				return
			}
		}
	})

	var message string
	var refreshDue <-chan time.Time
	queuedDue := time.After(queuedPeriod)
	for {
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-refreshDue:
			refreshDue = t.refresh(ctx, message)
		case <-queuedDue:
			queuedDue = pollUnwatched(ctx, queued)
		case e := <-events:
			if e.err != nil {
				return t.giveUp(ctx, e.err)
			}
			if len(e.changes) == 0 || e.changes[0].Type == watch.Deleted {
				return t.gone(ctx)
			}
			t.obj = e.changes[0].Object
			next, done, err := workload.Progress(ctx, t.Agent, t.obj, t.Revision)
			if err != nil {
				return t.giveUp(ctx, err)
			}
			if done && t.Screen != nil {
				t.poll(ctx)
				t.draw("")
			}
			if next != message && (done || t.Screen == nil) {
				t.Step(next)
			}
			message = next
			if done {
				return nil
			}
			t.waited = true
			if refreshDue == nil {
				refreshDue = t.refresh(ctx, message)
			}
		}
	}
}

// refresh polls, shows what is new, and says when to do so again. With many pods a poll takes longer, and the
// next is put off so as not to load the agent.
func (t *tracker) refresh(ctx context.Context, message string) <-chan time.Time {
	began := time.Now()
	period := pipePeriod
	if t.Screen != nil {
		period = screenPeriod
	}
	t.poll(ctx)
	t.explain(false)
	t.draw(message)
	return time.After(max(period, 10*time.Since(began)))
}

// checkAfterTimeout checks an object once more, since the time may all have gone to the wait for another.
func (t *tracker) checkAfterTimeout(expired context.Context) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(expired), pollTimeout)
	defer cancel()
	obj, err := t.Agent.Get(ctx, specs.KeyOf(t.obj))
	if apierrors.IsNotFound(err) {
		if err := t.gone(ctx); err != nil {
			return lateError{err}
		}
		return nil
	}
	if err != nil {
		return t.explainFailure(ctx, context.Cause(expired))
	}
	t.obj = obj
	message, done, err := workload.Progress(ctx, t.Agent, obj, t.Revision)
	switch {
	case err != nil:
		return lateError{t.explainFailure(ctx, err)}
	case !done:
		return t.explainFailure(ctx, context.Cause(expired))
	}
	t.Step(message)
	return nil
}

// lateError is a failure that was found after the timeout. It matches ErrTimedOut, so that the caller keeps its text.
type lateError struct{ error }

func (lateError) Is(other error) bool { return other == ErrTimedOut }

func (t *tracker) isJob() bool { return specs.KindOf(t.obj) == specs.Jobs }

// gone is the outcome for an object that no longer exists. A Job may have finished first.
func (t *tracker) gone(ctx context.Context) error {
	if t.isJob() {
		t.obj = cmp.Or(t.Jobs.lastState(t.obj), t.obj)
		message, done, err := rollout.Progress(t.obj, 0)
		if err != nil {
			return t.explainFailure(ctx, err)
		}
		if done {
			t.Screen.Draw(nil)
			t.Step(message)
			return nil
		}
	}
	return fmt.Errorf("%s has been deleted", specs.Ref(t.obj))
}

// withName makes an error say which object it is about.
func (t *tracker) withName(err error) error {
	if err == nil || t.BareErrors {
		return err
	}
	ref := specs.Ref(t.obj)
	if text := err.Error(); strings.Contains(text, ref) || strings.Contains(text, strconv.Quote(t.obj.GetName())) {
		return err
	}
	return fmt.Errorf("%s%s: %w", ref, human.NamespaceFlag(t.obj), err)
}

// giveUp explains a failure, unless the time is up and checkAfterTimeout is to follow.
func (t *tracker) giveUp(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return err
	}
	return t.explainFailure(ctx, err)
}

// failedJob returns what went wrong in the pods of a Job that has failed, and otherwise nil.
func (t *tracker) failedJob() *diagnose.Problem {
	job, ok := t.obj.(*batchv1.Job)
	if !ok {
		return nil
	}
	if _, failed := specs.JobCondition(job, batchv1.JobFailed); !failed {
		return nil
	}
	return t.Jobs.failure(job)
}

func (t *tracker) explainFailure(ctx context.Context, err error) error {
	if p := t.failedJob(); p != nil {
		t.report(p)
		return fmt.Errorf("%w; %s", err, p.Summary())
	}
	t.poll(ctx)
	t.explain(true)
	t.draw("")
	return err
}

// poll brings the view and the problem up to date. If the agent is unavailable they stay as they were: the
// watch decides when to give up.
func (t *tracker) poll(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, pollTimeout)
	defer cancel()
	view, err := fetchView(ctx, t.Agent, t.obj)
	if err != nil {
		return
	}
	t.view = view
	// After a rollback the failed pods are being deleted, so the problem that was last seen is kept.
	if workload.Condition(t.obj, rollout.RolledBack) != nil || view.stale {
		return
	}
	found := diagnose.Workload(ctx, t.Agent, t.obj, view.current)
	if found != nil && (t.problem == nil || found.ID() != t.problem.ID()) {
		t.since = time.Now()
	}
	t.problem = found
}

// explain shows the problem, once, if it is severe or has lasted, or if this is the last chance.
func (t *tracker) explain(last bool) {
	p := t.problem
	if p == nil || slices.Contains(t.explained, p.ID()) {
		return
	}
	if !last && !p.Severe && time.Since(t.since) < diagnose.SlowStart {
		return
	}
	t.explained = append(t.explained, p.ID())
	t.report(p)
	if command := t.undoCommand(); command != "" {
		t.Explain("  To go back: " + command)
	}
}

// report shows a problem in full, unless just that was the last thing shown.
func (t *tracker) report(p *diagnose.Problem) {
	lines := p.Report()
	if slices.Equal(lines, t.reported) {
		return
	}
	t.reported = lines
	t.Screen.Draw(nil)
	for _, line := range lines {
		t.Explain(line)
	}
}

// undoCommand leads to the latest earlier revision that has a ready pod or was the last to complete. It is
// empty if none has worked, or no undo would help.
func (t *tracker) undoCommand() string {
	history := t.view.history
	rolledBack := workload.Condition(t.obj, rollout.RolledBack) != nil
	held := workload.Condition(t.obj, rollout.HeldReason) != nil
	if len(history) < 2 || rolledBack || held {
		return ""
	}
	previous := history[len(history)-2]
	var target rollout.Release
	for _, release := range history[:len(history)-1] {
		if release.Name == t.view.completed || slices.ContainsFunc(t.view.pods[release.Name], specs.IsReady) {
			target = release
		}
	}
	if target.Revision == 0 {
		return ""
	}
	if _, err := rollout.Undo(t.obj, target); err != nil {
		return ""
	}
	command := "berth rollout undo " + human.NamespacedRef(t.obj)
	if target.Revision != previous.Revision {
		command += fmt.Sprint(" --to-revision=", target.Revision)
	}
	// After a plain undo the old release runs on the new one's data, and a second undo leads to the new one again.
	hasItsData := func(snapshot specs.Object) bool { return specs.IsRollbackSnapshot(snapshot, target.Name) }
	if slices.ContainsFunc(t.view.snapshots, hasItsData) {
		command += " --data"
	}
	return command
}

// draw shows the rollout on the screen, if there is one. message is its progress, or empty once the wait is over.
func (t *tracker) draw(message string) {
	if t.Screen == nil {
		return
	}
	width, _ := t.Screen.Size()
	title := []terminal.Span{terminal.Bold.Span(specs.Ref(t.obj))}
	if _, step, ok := strings.Cut(message, " rollout to finish: "); ok {
		message = step
	}
	if message != "" {
		title = append(title, terminal.Plain.Span("  "+message))
	}
	lines := append([][]terminal.Span{title}, t.view.lines(width)...)
	if t.problem != nil && message != "" {
		lines = append(lines, []terminal.Span{terminal.Yellow.Span("  " + t.problem.Summary())})
	}
	t.Screen.Draw(lines)
}
