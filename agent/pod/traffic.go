package pod

import (
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"berth/agent/inputs"
	"berth/specs/kruise"
)

// Traffic is what workers need of the Services.
type Traffic interface {
	// Reserve claims a pod's host ports until Remove, or says who has one of them.
	Reserve(*corev1.Pod) error
	// Offer updates a pod's endpoint. It returns at once.
	Offer(Endpoint)
	// Await returns when a pod's last Offer has reached the kernel. Requests that were sent to the pod earlier may
	// still arrive until the returned time.
	Await(context.Context, types.UID) (drained time.Time, err error)
	Remove(types.UID)
	// Variables returns the environment variables by which a pod finds the Services.
	Variables(*corev1.Pod) *inputs.Shared
}

// Endpoint is a pod as the Services see it.
type Endpoint struct {
	Pod   *corev1.Pod
	IP    string
	Ready bool
	// Leaving says that one of its containers is about to be stopped.
	Leaving bool
	// Restarting says that one of its containers has ended, or that it is being updated in place.
	Restarting bool
}

// offer sends the pod's endpoint to the Services. It reports false if the pod has no sandbox, and so no endpoint.
func (w *worker) offer(ready bool) bool {
	if w.sandbox == nil {
		return false
	}
	w.announceAddress()
	e := Endpoint{Pod: w.pod, IP: w.sandbox.IP, Ready: ready || w.recovered && w.sandbox.Serving}
	e.Leaving = w.terminating() ||
		slices.ContainsFunc(w.containers, func(c *container) bool { return c.attempt.mayBeAlive() && c.attempt.stop != nil })
	e.Restarting = kruise.IsUpdating(w.pod) || w.anyContainer(func(c *container) bool {
		return (c.role == regular || c.role == sidecar) && c.attempt != nil && !c.attempt.mayBeAlive()
	})
	w.traffic.Offer(e)
	serving := e.Ready && !e.Leaving
	if serving != w.sandbox.Serving {
		if err := w.sandboxes.MarkServing(w.uid, serving); err == nil {
			w.sandbox.Serving = serving
		}
	}
	return true
}

// route calls offer, and waits until the kernel's rules have the change.
func (w *worker) route(ctx context.Context, ready bool) (drained time.Time, err error) {
	if !w.offer(ready) {
		return time.Time{}, nil
	}
	drained, err = w.traffic.Await(ctx, w.uid)
	if err != nil {
		w.wakeAt(time.Now().Add(retryDelay))
	}
	return drained, err
}

// leaveNetwork takes the pod out of its Services and its policies. It comes before its address is freed.
func (w *worker) leaveNetwork() {
	w.policies.Remove(w.uid)
	w.traffic.Remove(w.uid)
}

// updateHostIP updates the address of a hostNetwork pod when the host's address has changed.
func (w *worker) updateHostIP() {
	if !w.pod.Spec.HostNetwork || w.sandbox == nil {
		return
	}
	if now, ok := w.sandboxes.Lookup(w.pod); ok && now.IP != w.sandbox.IP {
		w.sandbox = &now
		for _, c := range w.containers {
			if c.attempt != nil {
				c.attempt.stopProbes()
			}
		}
	}
}
