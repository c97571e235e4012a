package main

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/watch"

	"berth/agent/client"
	"berth/rollout"
	"berth/specs"
)

const (
	// A workload is watched, so that no step is missed. Its pods are looked at this often.
	drawPeriod, pipedPeriod = 200 * time.Millisecond, time.Second
	// slowStart is how long a pod may be unready for no grave reason before that is worth telling.
	slowStart = 30 * time.Second
	// glancePeriod is how often the workloads whose turn has not come are looked at.
	glancePeriod = 2 * time.Second
	// lingering is long enough for a program that exits at once to have done so twice.
	lingering = 500 * time.Millisecond
	// lookPatience keeps an agent that does not answer from holding up the verdict.
	lookPatience = 3 * time.Second
)

// waiter follows one object's rollout.
type waiter struct {
	*session
	screen *screen
	obj    specs.Object
	scene  scene
	// waited says that the rollout was seen under way.
	waited bool

	// ailment is the worst thing that was wrong at the last look, and since is when it was first seen.
	ailment *ailment
	since   time.Time
	told    []string
}

// news is one step of client.Follow.
type news struct {
	changes []client.Change
	err     error
}

// awaitRollouts shows each object's progress in turn, until it is done or has failed: on the screen, or
// else by telling each step.
func (s *session) awaitRollouts(objects []specs.Object, revision int64, tell func(string), screen *screen) error {
	var waiters, unproven []*waiter
	for _, obj := range objects {
		waiters = append(waiters, &waiter{session: s, screen: screen, obj: obj})
	}
	var errs failures
	for i, w := range waiters {
		err := w.await(revision, tell, waiters[i+1:])
		if err != nil && s.ctx.Err() != nil {
			err = w.lastVerdict(revision, tell)
		}
		errs.add(w.named(err))
		if err == nil && specs.CountsAtOnce(w.obj) {
			unproven = append(unproven, w)
		}
		screen.keep()
	}
	// Such a rollout is a success even if its pods crash a moment later. A person would rather wait for that
	// moment; a script is not kept.
	if screen != nil && len(unproven) > 0 && slices.ContainsFunc(waiters, func(w *waiter) bool { return w.waited }) {
		time.Sleep(lingering)
		glanceAt(unproven)
	}
	return errs.err()
}

// glanceAt tells what is gravely wrong with objects that are not being watched, and says when to do so again.
func glanceAt(waiters []*waiter) <-chan time.Time {
	began := time.Now()
	for _, w := range waiters {
		ctx, cancel := context.WithTimeout(w.ctx, lookPatience)
		obj, err := w.agent.Get(ctx, specs.KeyOf(w.obj))
		cancel()
		if err == nil {
			w.obj = obj
			w.look(w.ctx)
			w.explain(false)
		}
	}
	return time.After(max(glancePeriod, 10*time.Since(began)))
}

// await follows the rollout to its end, with an eye on those that come later.
func (w *waiter) await(revision int64, tell func(string), later []*waiter) error {
	s, screen, obj := w.session, w.screen, w.obj
	var following sync.WaitGroup
	defer following.Wait()
	ctx, stop := context.WithCancel(s.ctx)
	defer stop()
	feed := make(chan news)
	following.Go(func() {
		for changes, err := range s.agent.Follow(ctx, client.Named(specs.KeyOf(obj))) {
			select {
			case feed <- news{changes, err}:
			case <-ctx.Done():
				return
			}
		}
	})

	var message string
	var due <-chan time.Time
	glance := time.After(glancePeriod)
	for {
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-due:
			due = w.refresh(message)
		case <-glance:
			glance = glanceAt(later)
		case n := <-feed:
			if n.err != nil {
				return w.giveUp(n.err)
			}
			if len(n.changes) == 0 || n.changes[0].Type == watch.Deleted {
				return errDeleted(obj)
			}
			w.obj = n.changes[0].Object
			next, done, err := s.progress(w.obj, revision)
			if err != nil {
				return w.giveUp(err)
			}
			if done && screen != nil {
				w.look(ctx)
				w.draw("")
			}
			if next != message && (done || screen == nil) {
				tell(next)
			}
			message = next
			if done {
				return nil
			}
			w.waited = true
			if due == nil {
				due = w.refresh(message)
			}
		}
	}
}

// refresh looks, tells what is new, and says when to do so again. With many pods that is seldom enough to
// leave the agent in peace.
func (w *waiter) refresh(message string) <-chan time.Time {
	began, period := time.Now(), pipedPeriod
	if w.screen != nil {
		period = drawPeriod
	}
	w.look(w.ctx)
	w.explain(false)
	w.draw(message)
	return time.After(max(period, 10*time.Since(began)))
}

// lastVerdict judges an object once the time is up, which may have gone to the wait for another.
func (w *waiter) lastVerdict(revision int64, tell func(string)) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(w.ctx), lookPatience)
	defer cancel()
	late := *w.session
	late.ctx = ctx
	obj, err := w.agent.Get(ctx, specs.KeyOf(w.obj))
	if apierrors.IsNotFound(err) {
		return lateError{errDeleted(w.obj)}
	}
	if err != nil {
		return w.conclude(ctx, context.Cause(w.ctx))
	}
	w.obj = obj
	message, done, err := late.progress(obj, revision)
	switch {
	case err != nil:
		return w.conclude(ctx, lateError{err})
	case !done:
		return w.conclude(ctx, context.Cause(w.ctx))
	}
	tell(message)
	return nil
}

// lateError is a failure that was found after the timeout. It counts as one, so that action lets it stand.
type lateError struct{ error }

func (lateError) Is(target error) bool { return target == errTimedOut }

func errDeleted(obj specs.Object) error { return fmt.Errorf("%s has been deleted", specs.Ref(obj)) }

// named has an error say which object it is about.
// If the command line names just one, kubectl's words stay as they are.
func (w *waiter) named(err error) error {
	words, ref := w.Args().Slice(), specs.Ref(w.obj)
	one := len(words) == 1 && strings.Contains(words[0], "/") || len(words) == 2 && !strings.ContainsAny(words[0], "/,")
	if err == nil || one {
		return err
	}
	if text := err.Error(); strings.Contains(text, ref) || strings.Contains(text, strconv.Quote(w.obj.GetName())) {
		return err
	}
	return fmt.Errorf("%s%s: %w", ref, namespaceOption(w.obj), err)
}

// giveUp explains a failure, unless the time is up and lastVerdict is to follow.
func (w *waiter) giveUp(err error) error {
	if w.ctx.Err() != nil {
		return err
	}
	return w.conclude(w.ctx, err)
}

func (w *waiter) conclude(ctx context.Context, err error) error {
	w.look(ctx)
	w.explain(true)
	w.draw("")
	return err
}

// look brings the scene and the ailment up to date. If the agent is away they stay as they were: the
// watch decides when to give up.
func (w *waiter) look(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, lookPatience)
	defer cancel()
	seen, err := w.sceneOf(ctx, w.obj)
	if err != nil {
		return
	}
	// After a rollback the pods at fault are going, so the last sight of them is the best there is.
	w.scene = seen
	if conditionOf(w.obj, rollout.RolledBack) != nil || seen.outdated {
		return
	}
	found := w.diagnose(ctx, w.obj, seen.current)
	if found != nil && (w.ailment == nil || found.identity() != w.ailment.identity()) {
		w.since = time.Now()
	}
	w.ailment = found
}

// explain tells the ailment, once, if it is grave or has lasted, or if this is the last chance.
func (w *waiter) explain(last bool) {
	a := w.ailment
	if a == nil || slices.Contains(w.told, a.identity()) || !last && !a.grave && time.Since(w.since) < slowStart {
		return
	}
	w.told = append(w.told, a.identity())
	w.screen.draw(nil)
	for _, line := range a.report() {
		w.aside(line)
	}
	if command := w.undoCommand(); command != "" {
		w.aside("  To go back: " + command)
	}
}

// undoCommand leads to the latest earlier revision that has a ready pod, or else to the previous one. It is
// empty if no undo would help.
func (w *waiter) undoCommand() string {
	history := w.scene.history
	if len(history) < 2 || conditionOf(w.obj, rollout.RolledBack) != nil || conditionOf(w.obj, rollout.HeldReason) != nil {
		return ""
	}
	previous := history[len(history)-2]
	target := previous
	for _, release := range history[:len(history)-1] {
		if slices.ContainsFunc(w.scene.pods[release.Name], specs.IsReady) {
			target = release
		}
	}
	if _, err := rollout.Undo(w.obj, target); err != nil {
		return ""
	}
	command := "berth rollout undo " + shortRef(w.obj) + namespaceOption(w.obj)
	if target.Revision != previous.Revision {
		command += fmt.Sprint(" --to-revision=", target.Revision)
	}
	return command
}

func shortRef(obj specs.Object) string { return specs.KindOf(obj).Singular() + "/" + obj.GetName() }

// namespaceOption is what a suggested command needs to find an object.
func namespaceOption(obj specs.Object) string {
	if cmp.Or(obj.GetNamespace(), corev1.NamespaceDefault) == corev1.NamespaceDefault {
		return ""
	}
	return " -n " + obj.GetNamespace()
}

// conditionOf returns a Deployment's condition of a type, or nil.
func conditionOf(obj specs.Object, kind appsv1.DeploymentConditionType) *appsv1.DeploymentCondition {
	if d, ok := obj.(*appsv1.Deployment); ok {
		if i := slices.IndexFunc(d.Status.Conditions, func(c appsv1.DeploymentCondition) bool { return c.Type == kind }); i >= 0 {
			return &d.Status.Conditions[i]
		}
	}
	return nil
}
