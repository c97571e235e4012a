package pod

import (
	"context"
	"errors"
	"time"

	"go.uber.org/zap"
	corev1 "k8s.io/api/core/v1"

	"berth/agent/internal/panics"
	"berth/internal/sleep"
)

// step names a part of a worker's sync. Each step has its own back-off after a panic, so that a pod which cannot be
// started still gets a status and can be deleted.
type step string

const (
	stepLoad    step = "reading the pod"
	stepSync    step = "deciding what is due"
	stepObserve step = "inspecting its containers"
	stepReport  step = "reporting its status"
	stepRefresh step = "refreshing its volumes"
	stepRun     step = "running its containers"
	stepStop    step = "stopping its containers"
	stepCleanUp step = "cleaning up"
	stepLeave   step = "taking it out of its Services"
)

// errPanic stands for a panic that has been logged. It leaves out the panic's value, which may quote a Secret.
var errPanic = errors.New("internal error; the agent's log has the stack")

// catch runs work that has no worker, and turns a panic into errPanic.
func catch(log *zap.Logger, about zap.Field, work func() error) (err error) {
	if p := panics.Catch(func() { err = work() }); p != nil {
		p.Log(log, about)
		return errPanic
	}
	return err
}

// try runs a step unless it is backing off after a panic, and reports whether it completed.
func (w *worker) try(name step, work func()) bool {
	retry, failedBefore := w.panics[name]
	if retry.due() {
		p := panics.Catch(work)
		if p == nil {
			return true
		}
		w.reportPanic(w.pod, string(name), p)
		if !failedBefore || time.Since(retry.until) > stableAfter {
			retry = kubeletBackoff
		}
		retry.fail()
		w.panics[name] = retry
	}
	w.stale = true // the step may have been partly done
	w.wakeAt(retry.until)
	return false
}

// goHelper runs a probe or a hook in a goroutine, and wakes the worker when it ends. After a panic it starts over.
func (w *worker) goHelper(ctx context.Context, doing string, work func()) {
	pod := w.pod
	w.helpers.Go(func() {
		defer w.notify()
		for retry := kubeletBackoff; ; {
			p := panics.Catch(work)
			if p == nil {
				return
			}
			w.reportPanic(pod, doing, p)
			if !sleep.For(ctx, time.Until(retry.fail())) {
				return
			}
		}
	})
}

// reportPanic may be called from any goroutine. pod is nil if it could not be read.
func (w *worker) reportPanic(pod *corev1.Pod, doing string, p *panics.Panic) {
	p.Log(w.log, zap.String("pod", w.key.Namespace+"/"+w.key.Name), zap.String("while", doing))
	if pod != nil {
		message := "The agent panicked while " + doing + ", and will try again; its log has the stack"
		w.node.Event(pod, corev1.EventTypeWarning, "InternalError", message)
	}
}
