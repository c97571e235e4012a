package pod

import (
	"context"
	"errors"
	"time"

	"go.uber.org/zap"
)

// setupError is a failure before there was a process, with Kubernetes' reasons for it.
type setupError struct {
	waiting, event string
	error
}

// start takes the next steps towards starting a container that has no process. As under the kubelet, the pod is
// admitted first, then come its volumes, the image, and the container's configuration.
func (w *worker) start(ctx context.Context, c *container) {
	if !w.restartDue(c) {
		return
	}
	if !c.setup.due() {
		w.wakeAt(c.setup.until)
		return
	}
	if !w.admitted() {
		w.wakeAt(c.setup.fail())
		return
	}
	folders, err := w.prepareVolumes(ctx)
	if err == nil {
		if c.waiting != nil && c.waiting.Reason == reasonCreating {
			c.waiting = nil
		}
		if !w.imageReady(ctx, c) {
			return
		}
		err = w.launchLimited(ctx, c, folders)
	}
	if setupErr, ok := errors.AsType[*setupError](err); ok && ctx.Err() == nil {
		w.setWaiting(c, setupErr.waiting, setupErr.event, setupErr.Error())
		w.wakeAt(c.setup.fail())
	}
}

// ensureSandbox returns once the pod has an address, and can look up the Services.
func (w *worker) ensureSandbox(ctx context.Context) error {
	if w.sandbox != nil {
		return nil
	}
	sandbox, err := w.sandboxes.Ensure(w.pod)
	if err != nil {
		return &setupError{reasonCreating, "FailedCreatePodSandBox", err}
	}
	w.sandbox = &sandbox
	_, _ = w.route(ctx, false) // a failure shows in the pod's readiness
	return nil
}

// launchLimited waits for the limit on parallel starts and then launches, unless the pod must stop meanwhile.
func (w *worker) launchLimited(ctx context.Context, c *container, folders map[string]string) error {
	place := w.starting.enqueue(w.workload())
	defer w.starting.release(place)
	if !w.awaitAdmission(ctx, place) {
		return nil
	}
	if err := w.ensureSandbox(ctx); err != nil {
		return err
	}
	if err := w.awaitPolicies(ctx); err != nil {
		return err
	}
	return w.launch(ctx, c, folders, nil)
}

func (w *worker) awaitAdmission(ctx context.Context, place *ticket) bool {
	for {
		select {
		case <-place.admitted:
			return w.mayStart()
		case <-ctx.Done():
			return false
		case <-w.wake:
			w.wakeAt(time.Now()) // the requested sync follows this one
			if !w.mayStart() {
				return false
			}
		}
	}
}

// mayStart reads the pod's latest record, which may have changed during a slow sync.
func (w *worker) mayStart() bool {
	record, exists := w.node.Get(w.key)
	return exists && record.Object.GetDeletionTimestamp() == nil && record.Termination == nil && !w.halting.Load()
}

// launch creates and starts a container's next attempt. fallbackCause is the ErrTryFallback of the call before, if any.
func (w *worker) launch(ctx context.Context, c *container, folders map[string]string, fallbackCause error) error {
	config, redact, err := w.configure(c, folders)
	if err != nil {
		w.logs.prune(w.uid, w.containers)
		return &setupError{"CreateContainerConfigError", "Failed", redact(err)}
	}
	config.Fallback = fallbackCause != nil

	w.ids.Insert(config.ID) // whatever happens, it will be inspected and cleaned up
	checkpoint := config.Note
	now := w.node.Now()
	checkpoint.Started, checkpoint.Began = &now.Wall, now.Elapsed
	err = w.runtime.Create(ctx, config)
	if err == nil {
		err = w.runtime.Annotate(ctx, config.ID, checkpoint, nil)
	}
	if err != nil {
		w.inspectLater()
	}
	switch {
	case errors.Is(err, ErrUnavailable) || ctx.Err() != nil:
		return err
	case errors.Is(err, ErrTryFallback):
		w.logs.prune(w.uid, w.containers)
		return w.launch(ctx, c, folders, redact(err)) // under a new ID, since containerd still cleans up after this one
	case err == nil && config.Fallback:
		w.log.Warn("runc has made a container that crun could not; it makes all others until the agent is restarted",
			zap.Error(fallbackCause))
	case errors.Is(err, ErrSandboxLost):
		return &setupError{reasonCreating, "SandboxChanged", errors.Join(err, w.dropSandbox())}
	case err != nil && !errors.Is(err, ErrCannotRun):
		c.image.forget() // it may be the image that is gone
		w.logs.prune(w.uid, w.containers)
		return &setupError{"CreateContainerError", "Failed", redact(err)}
	}

	c.begin(config.ID, checkpoint)
	c.attempt.restored = true
	c.setup.reset()
	c.image.forget()
	w.logs.prune(w.uid, w.containers)
	if err == nil {
		w.observed[config.ID] = Container{ID: config.ID, Labels: config.Labels, Note: &checkpoint, State: Running}
		w.event("Created", "Created container: "+c.spec.Name)
		err = w.tryProcess(ctx, c)
	}
	if err != nil {
		w.failToStart(c, redact(err))
	}
	return nil
}

// startProcess starts a container that an earlier agent has made.
func (w *worker) startProcess(ctx context.Context, c *container) {
	if err := w.tryProcess(ctx, c); err != nil {
		env, _ := w.environment(c.spec) // a value that cannot be read any more is not redacted
		w.failToStart(c, errors.New(env.Redact(err.Error())))
	}
}

// tryProcess fails only if the process cannot be run.
func (w *worker) tryProcess(ctx context.Context, c *container) error {
	c.attempt.unknown = true
	switch err := w.runtime.Start(ctx, c.attempt.id); {
	case err == nil:
		c.attempt.unknown = false
		w.event("Started", "Started container "+c.spec.Name)
		if c.inPostStart() {
			w.notify()
		}
	case errors.Is(err, ErrCannotRun):
		return err
	default:
		w.inspectLater()
	}
	return nil
}

// failToStart counts a process that could not be run as one that crashed, as Kubernetes does.
func (w *worker) failToStart(c *container, err error) {
	c.attempt.end(128, "StartError", err.Error(), time.Now())
	c.wait("RunContainerError", err.Error())
	w.warn("Failed", "Error: "+err.Error())
	w.inspectLater()
}
