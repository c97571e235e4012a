package pod

import (
	"context"
	"errors"
	"fmt"
	"time"
)

// stableAfter is how long a container must run for its earlier crashes to be forgotten.
const stableAfter = 10 * time.Minute

// advance moves a slot of a living pod towards running the image that its spec names.
func (w *worker) advance(ctx context.Context, s *slot) {
	if s.run.mayBeAlive() {
		// The new image is on disk before the old container is touched. A stop that has begun is seen through.
		switch {
		case !s.run.stopBegan.IsZero():
			w.stop(ctx, s, w.gracePeriod())
		case !w.superseded(s): // it may have been, until a rollback
			s.image.forget()
			s.waiting = nil
		case w.imageReady(ctx, s):
			s.waiting = nil
			w.stop(ctx, s, w.gracePeriod())
		}
		return
	}
	if s.done(w.pod.Spec.RestartPolicy) || !w.restartDue(s) {
		return
	}
	if !s.setup.due() {
		w.wakeAt(s.setup.until)
		return
	}
	if !w.imageReady(ctx, s) {
		return
	}
	err := w.starting.do(ctx, func() error { return w.launch(ctx, s) })
	if refusal, ok := errors.AsType[*setupError](err); ok && ctx.Err() == nil {
		s.wait(refusal.waiting, refusal.Error())
		w.warn(refusal.event, refusal.Error())
		w.wakeAt(s.setup.fail())
	}
}

// restartDue applies the back-off: no wait after the first exit, then 10 s, doubling up to 5 minutes.
func (w *worker) restartDue(s *slot) bool {
	r := s.run
	if r == nil {
		return true
	}
	if s.outdated() || !r.judged && (time.Since(r.since) >= stableAfter || !r.stopBegan.IsZero()) {
		s.crashed = false
		s.crashes.reset()
	}
	if !r.judged && !s.outdated() {
		if s.crashed {
			s.crashes.fail()
			s.wait("CrashLoopBackOff", fmt.Sprintf("back-off %s restarting failed container=%s pod=%s_%s(%s)",
				s.crashes.delay, s.spec.Name, w.pod.Name, w.pod.Namespace, w.uid))
			w.warn("BackOff", "Back-off restarting failed container "+s.spec.Name)
		}
		s.crashed = true
	}
	r.judged = true
	if !s.crashes.due() {
		w.wakeAt(s.crashes.until)
		return false
	}
	return true
}

// setupError is a failure before there was a process, with Kubernetes' reasons for it.
type setupError struct {
	waiting, event string
	error
}

// launch makes a new container for a slot and starts it.
func (w *worker) launch(ctx context.Context, s *slot) error {
	if w.sandbox == nil {
		sandbox, err := w.sandboxes.Ensure(w.pod)
		if err != nil {
			return &setupError{"ContainerCreating", "FailedCreatePodSandBox", err}
		}
		w.sandbox = &sandbox
	}
	config, err := w.configure(s)
	if err != nil {
		return &setupError{"ContainerCreating", "FailedMount", err}
	}

	w.ids.Insert(config.ID) // whatever comes of it, it will be looked at and cleaned up
	note := config.Note
	note.Started = new(time.Now())
	if err = w.runtime.Create(ctx, config); err == nil {
		err = w.runtime.Annotate(ctx, config.ID, note, nil)
	}
	if err != nil {
		w.doubt()
	}
	switch {
	case errors.Is(err, ErrAway) || ctx.Err() != nil:
		return err
	case err != nil && !errors.Is(err, ErrCannotRun):
		s.image.forget() // it may be the image that is gone
		return &setupError{"CreateContainerError", "Failed", err}
	}

	s.begin(config.ID, note)
	s.setup.reset()
	s.image.forget()
	w.logs.prune(w.uid, w.slots)
	if err != nil {
		w.failToStart(s, err)
		return nil
	}
	w.containers[config.ID] = Container{ID: config.ID, Labels: config.Labels, Note: &note, State: Running}
	w.tell("Created", "Created container: "+s.spec.Name)
	w.startProcess(ctx, s)
	return nil
}

func (w *worker) startProcess(ctx context.Context, s *slot) {
	err := w.runtime.Start(ctx, s.run.id)
	switch {
	case err == nil:
		w.tell("Started", "Started container "+s.spec.Name)
	case errors.Is(err, ErrCannotRun):
		w.failToStart(s, err)
	default:
		s.run.unknown = true
		w.doubt()
	}
}

// failToStart counts a process that could not be run as one that crashed, as Kubernetes does.
func (w *worker) failToStart(s *slot, err error) {
	s.run.end(128, "StartError", err.Error(), time.Now())
	s.wait("RunContainerError", err.Error())
	w.warn("Failed", "Error: "+err.Error())
	w.doubt()
}
