// Package agent is the node daemon. Its loop observes, asks rollout what is
// due, records that, and only then lets the pod workers act on it.
package agent

import (
	"context"
	"sync"

	"go.uber.org/zap"
	corev1 "k8s.io/api/core/v1"

	"berth/agent/internal/claims"
	"berth/agent/internal/health"
	"berth/agent/pod"
	"berth/agent/traffic"
	"berth/specs"
	"berth/store"
)

// Parts is what an agent works with.
type Parts struct {
	pod.Parts
	Traffic traffic.Parts
	Store   *store.Store
	MaxPods int
	// ServicesFile is for a copy of the Services. A reboot must void it.
	ServicesFile string
}

// Agent makes what runs on the node follow what is in the store.
type Agent struct {
	loop   *loop
	pods   *pod.Manager
	router *traffic.Router
	// rebuilding says that the store was lost, so that the pods in the kernel's rules are not known yet.
	rebuilding bool
}

// New returns an agent that has not been started.
func New(parts Parts) (*Agent, error) {
	node := newNode(parts.Store, parts.Host.Name)
	parts.Store.Repaired = func(damage error) {
		node.Warn(nil, "StoreRepaired", damage.Error()+"; it was written anew from memory, and nothing is lost, but its disk may be failing")
	}
	router := traffic.New(node, parts.Traffic)
	storage := claims.New(parts.Store, parts.Volumes, node, parts.Log)
	if err := storage.Resume(); err != nil {
		return nil, err
	}
	parts.Volumes.Guard = storage
	pods := pod.NewManager(node, router, parts.Parts)
	rebuilding, err := recoverServices(parts.Store, parts.ServicesFile)
	if err != nil {
		parts.Log.Error("cannot recover the Services that were in force", zap.Error(err))
	}
	if parts.Store.Setting(store.OriginSetting) != "" {
		if err := holdWorkloads(parts.Store); err != nil {
			return nil, err
		}
		rebuilding = true
	}
	if mishap := parts.Store.Mishap; mishap != "" {
		parts.Log.Error("the store was lost; no container is stopped", zap.String("cause", mishap))
		node.Warn(nil, "StoreLost", mishap)
	}
	for _, record := range node.Pods() { // those that had host ports keep them, whichever Service waits for one
		if p := record.Object.(*corev1.Pod); p.Status.PodIP != "" && !specs.IsTerminal(p) {
			_ = router.Reserve(p) // its worker will be refused too, and say so
		}
	}
	tellRouter(parts.Store, router)
	return &Agent{pods: pods, router: router, loop: newLoop(parts, node, pods, router, storage), rebuilding: rebuilding}, nil
}

// Run works until ctx ends. It leaves the pods running, and their traffic flowing.
func (a *Agent) Run(ctx context.Context) {
	for _, record := range a.loop.node.Pods() { // even if the store cannot be written, and before the router's first word
		a.pods.Sync(ctx, record.Object)
	}
	var following sync.WaitGroup
	following.Go(func() { a.pods.Follow(ctx) })
	following.Go(func() { a.route(ctx) })
	a.loop.claims.Start(ctx, a.Surveyed())
	following.Go(func() { a.loop.keepServices(ctx) })
	a.loop.run(ctx)
	following.Wait()
	a.loop.claims.Wait()
	a.pods.Wait()
}

func (a *Agent) route(ctx context.Context) {
	if a.rebuilding {
		select {
		case <-ctx.Done():
			return
		case <-a.Surveyed():
		}
	}
	a.router.Run(ctx)
}

// Surveyed is closed once the agent has accounted for the containers that were there before it.
func (a *Agent) Surveyed() <-chan struct{} { return a.pods.Surveyed() }

// Warn records an event about an object, or for nil about the node.
func (a *Agent) Warn(about specs.Object, reason, message string) {
	a.loop.node.Warn(about, reason, message)
}

// Event records an event of either type about an object, or for nil about the node.
func (a *Agent) Event(about specs.Object, eventType, reason, message string) {
	a.loop.node.recordEvent(about, eventType, reason, message)
}

// SetProblem says all that is wrong with the node for one reason, until the next call with that reason.
// No message means that nothing is. Each new message is also recorded as a warning event.
func (a *Agent) SetProblem(reason string, messages ...string) {
	a.loop.node.SetProblem(reason, messages...)
}

// Problems is what is wrong with the node now.
func (a *Agent) Problems() *health.Problems { return &a.loop.node.problems }

// Ping returns nil when the loop has come round, whether or not it could write the store.
func (a *Agent) Ping(ctx context.Context) error {
	select {
	case a.loop.pings <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// StopPods stops every pod gracefully, for a host that is going down. Their
// records stay, and only the next agent starts them again. Run must be under way.
func (a *Agent) StopPods(ctx context.Context) error { return a.pods.Halt(ctx) }

// ImagesChanged tells the pods that wait for an image to look again.
func (a *Agent) ImagesChanged() { a.pods.ImagesChanged() }

// HostReaddressed tells those who go by the host's address that it has changed.
func (a *Agent) HostReaddressed() {
	a.router.Readdress()
	for _, record := range a.loop.node.Pods() {
		a.pods.Poke(record.Object.GetUID())
	}
}

// Obstacles says which of the host's ports a Service would not get, beside some others.
func (a *Agent) Obstacles(s *corev1.Service, others []specs.Record) []string {
	return a.router.Obstacles(s, others)
}
