package pod

import (
	"context"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"berth/agent/probe"
	"berth/internal/sleep"
)

// hook is a lifecycle handler that has been started. The nil hook has succeeded.
type hook struct {
	cancel context.CancelFunc
	done   chan struct{}
	err    error
}

func (h *hook) outcome() (running bool, err error) {
	if h == nil {
		return false, nil
	}
	select {
	case <-h.done:
		return false, h.err
	default:
		return true, nil
	}
}

func (h *hook) abort() {
	if h != nil {
		h.cancel()
	}
}

// startHook runs a handler in a goroutine, and wakes the worker when it ends.
func (w *worker) startHook(ctx context.Context, c *container, name string, handler *corev1.LifecycleHandler) *hook {
	h := &hook{done: make(chan struct{})}
	pod, containerName := w.pod, c.spec.Name
	ctx, h.cancel = context.WithCancel(ctx)
	action := w.action(c, handler)
	w.goHelper(ctx, "running the "+name+" hook of container "+containerName, func() {
		h.err = action(ctx)
		if h.err != nil && ctx.Err() == nil {
			message := fmt.Sprintf("%sHook failed in container %s: %v", name, containerName, h.err)
			w.node.Event(pod, corev1.EventTypeWarning, "Failed"+name+"Hook", message)
		}
		close(h.done)
	})
	return h
}

func (w *worker) action(c *container, handler *corev1.LifecycleHandler) probe.Check {
	switch {
	case handler.Exec != nil:
		return w.execCheck(c, handler.Exec.Command)
	case handler.HTTPGet != nil:
		return w.target(c, "LifecycleHTTPFallback", "").Hook(handler.HTTPGet)
	}
	return func(ctx context.Context) error {
		if !sleep.For(ctx, seconds(ptr.Deref(handler.Sleep, corev1.SleepAction{}).Seconds)) {
			return ctx.Err()
		}
		return nil
	}
}

// postStart starts the latest attempt's postStart hook, and handles its result. If the agent or containerd ends
// meanwhile, the hook is run again.
func (w *worker) postStart(ctx context.Context, c *container) {
	a := c.attempt
	if a.postStart == nil {
		a.postStart = w.startHook(ctx, c, "PostStart", c.hooks().PostStart)
	}
	switch running, err := a.postStart.outcome(); {
	case running || ctx.Err() != nil:
	case errors.Is(err, probe.ErrInconclusive):
		a.postStart = nil
		w.inspectLater()
	case err != nil:
		a.fault.Store(&fault{message: "FailedPostStartHook"})
		c.wait("PostStartHookError", err.Error())
	default:
		a.postStartDone = true
	}
}

// checkpointPostStart checkpoints that the latest attempt's postStart hook has succeeded, unless that is already saved.
func (w *worker) checkpointPostStart(ctx context.Context, c *container) {
	info, seen := w.observed[c.attempt.id]
	if seen && c.hooks().PostStart != nil && c.attempt.postStartDone && !info.Note.Hooked {
		w.updateCheckpoint(ctx, c.attempt, func(checkpoint *Checkpoint) { checkpoint.Hooked = true })
	}
}
