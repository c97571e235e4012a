// Package agent is the node daemon. Its loop observes, asks rollout what is
// due, records that, and only then lets the pod workers act on it.
package agent

import (
	"context"
	"sync"

	"berth/agent/pod"
	"berth/store"
)

// Parts is what an agent works with.
type Parts struct {
	pod.Parts
	Store   *store.Store
	MaxPods int
}

// Agent makes what runs on the node follow what is in the store.
type Agent struct {
	loop *loop
	pods *pod.Manager
}

// New returns an agent that has not been started.
func New(parts Parts) *Agent {
	node := newNode(parts.Store, parts.Host.Name)
	pods := pod.NewManager(node, parts.Parts)
	return &Agent{pods: pods, loop: newLoop(parts, node, pods)}
}

// Run works until ctx ends. It leaves the pods running.
func (a *Agent) Run(ctx context.Context) {
	var following sync.WaitGroup
	following.Go(func() { a.pods.Follow(ctx) })
	following.Go(func() { a.loop.disposeOfClaims(ctx) })
	a.loop.run(ctx)
	following.Wait()
	a.pods.Wait()
}

// Surveyed is closed once the agent has accounted for the containers that were there before it.
func (a *Agent) Surveyed() <-chan struct{} { return a.pods.Surveyed() }

// ImagesChanged tells the pods that wait for an image to look again.
func (a *Agent) ImagesChanged() { a.pods.ImagesChanged() }
