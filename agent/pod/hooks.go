package pod

import (
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"berth/agent/probe"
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

func (h *hook) abandon() {
	if h != nil {
		h.cancel()
	}
}

// startHook runs a handler beside the worker, and wakes that when it ends.
func (w *worker) startHook(ctx context.Context, s *slot, name string, handler *corev1.LifecycleHandler) *hook {
	h, pod, container := &hook{done: make(chan struct{})}, w.pod, s.spec.Name
	ctx, h.cancel = context.WithCancel(ctx)
	action := w.action(s, handler)
	w.goHelper(ctx, "running the "+name+" hook of container "+container, func() {
		h.err = action(ctx)
		if h.err != nil && ctx.Err() == nil {
			w.node.Event(pod, corev1.EventTypeWarning, "Failed"+name+"Hook", fmt.Sprintf("%sHook failed in container %s: %v", name, container, h.err))
		}
		close(h.done)
	})
	return h
}

func (w *worker) action(s *slot, handler *corev1.LifecycleHandler) probe.Check {
	switch {
	case handler.Exec != nil:
		return w.execCheck(s, handler.Exec.Command)
	case handler.HTTPGet != nil:
		return probe.Call(handler.HTTPGet, s.spec, w.podIP())
	}
	return func(ctx context.Context) error {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(seconds(ptr.Deref(handler.Sleep, corev1.SleepAction{}).Seconds)):
			return nil
		}
	}
}

// postStart sees a run's hook through. If the agent or containerd ends meanwhile, it is run again.
func (w *worker) postStart(ctx context.Context, s *slot) {
	r := s.run
	if r.postStart == nil {
		r.postStart = w.startHook(ctx, s, "PostStart", s.hooks().PostStart)
	}
	switch running, err := r.postStart.outcome(); {
	case running || ctx.Err() != nil:
	case errors.Is(err, probe.ErrInconclusive):
		r.postStart = nil
		w.doubt()
	case err != nil:
		r.fault.Store(&fault{message: "FailedPostStartHook"})
		s.wait("PostStartHookError", err.Error())
	default:
		r.hooked = true
	}
}

// noteHooked saves that a run's postStart hook has succeeded, unless that has been done.
func (w *worker) noteHooked(ctx context.Context, s *slot) {
	c, seen := w.containers[s.run.id]
	if seen && s.hooks().PostStart != nil && s.run.hooked && !c.Note.Hooked {
		w.amendNote(ctx, s.run, func(note *Checkpoint) { note.Hooked = true })
	}
}
