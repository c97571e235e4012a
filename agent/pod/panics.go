package pod

import (
	"context"
	"errors"
	"time"

	"go.uber.org/zap"
	corev1 "k8s.io/api/core/v1"

	"berth/agent/internal/panics"
)

// step names a part of a worker's round. Each backs off by itself after a
// panic, so that a pod which cannot be started can still be reported on and deleted.
type step string

const (
	stepLoad    step = "reading the pod"
	stepRound   step = "deciding what is due"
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

// contain runs work that has no worker, and turns a panic into errPanic.
func contain(log *zap.Logger, about zap.Field, work func() error) (err error) {
	if p := panics.Catch(func() { err = work() }); p != nil {
		p.Log(log, about)
		return errPanic
	}
	return err
}

// try runs a step unless it is backing off from a panic, and reports whether it ran to its end.
func (w *worker) try(s step, work func()) bool {
	retry, failedBefore := w.panics[s]
	if retry.due() {
		p := panics.Catch(work)
		if p == nil {
			return true
		}
		w.reportPanic(w.pod, string(s), p)
		if !failedBefore || time.Since(retry.until) > stableAfter {
			retry = kubeletBackoff
		}
		retry.fail()
		w.panics[s] = retry
	}
	w.stale = true // there is no telling how far it came
	w.wakeAt(retry.until)
	return false
}

// goHelper runs a probe or a hook beside the worker, and wakes that when it ends. After a panic it starts over.
func (w *worker) goHelper(ctx context.Context, doing string, work func()) {
	pod := w.pod
	w.helpers.Go(func() {
		defer w.poke()
		for retry := kubeletBackoff; ; {
			p := panics.Catch(work)
			if p == nil {
				return
			}
			w.reportPanic(pod, doing, p)
			select {
			case <-ctx.Done():
				return
			case <-time.After(time.Until(retry.fail())):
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
