package pod

import (
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"berth/agent/inputs"
)

// Traffic is what workers need of the Services.
type Traffic interface {
	// Reserve claims a pod's host ports until Remove, or says who has one of them.
	Reserve(*corev1.Pod) error
	// Offer says what a pod can take now. It returns at once.
	Offer(Endpoint)
	// Await returns when a pod's last offer is in force. Until the time
	// that it returns, requests that were sent to the pod before may still arrive.
	Await(context.Context, types.UID) (drained time.Time, err error)
	Remove(types.UID)
	// Variables are those by which a pod finds the Services.
	Variables(*corev1.Pod) *inputs.Shared
}

// Endpoint is a pod as the Services see it.
type Endpoint struct {
	Pod   *corev1.Pod
	IP    string
	Ready bool
	// Leaving says that one of its containers is about to be stopped.
	Leaving bool
}

// offer tells the Services where the pod stands, and reports whether they have anything to learn.
func (w *worker) offer(ready bool) bool {
	if w.sandbox == nil {
		return false
	}
	e := Endpoint{Pod: w.pod, IP: w.sandbox.IP, Ready: ready || w.recovered && w.sandbox.Serving}
	e.Leaving = w.pod.DeletionTimestamp != nil ||
		slices.ContainsFunc(w.slots, func(s *slot) bool { return s.run.mayBeAlive() && s.run.stop != nil })
	w.traffic.Offer(e)
	if serving := e.Ready && !e.Leaving; serving != w.sandbox.Serving && w.sandboxes.MarkServing(w.uid, serving) == nil {
		w.sandbox.Serving = serving
	}
	return true
}

// route is offer, and a wait until the kernel follows it.
func (w *worker) route(ctx context.Context, ready bool) (drained time.Time, err error) {
	if !w.offer(ready) {
		return time.Time{}, nil
	}
	if drained, err = w.traffic.Await(ctx, w.uid); err != nil {
		w.wakeAt(time.Now().Add(retryDelay))
	}
	return drained, err
}

// readdress has a pod on the host's network follow the host's address.
func (w *worker) readdress() {
	if !w.pod.Spec.HostNetwork || w.sandbox == nil {
		return
	}
	if now, ok := w.sandboxes.Lookup(w.pod); ok && now.IP != w.sandbox.IP {
		w.sandbox = &now
		for _, s := range w.slots {
			if s.run != nil {
				s.run.endProbes()
			}
		}
	}
}
