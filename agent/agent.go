// Package agent is the node daemon. Its loop observes, asks rollout what is
// due, records that, and only then lets the pod workers act on it.
package agent

import (
	"context"
	"io"
	"net/netip"
	"sync"

	"go.uber.org/zap"
	corev1 "k8s.io/api/core/v1"

	"berth/agent/internal/admission"
	"berth/agent/internal/changefeed"
	"berth/agent/internal/claims"
	"berth/agent/internal/events"
	"berth/agent/internal/health"
	"berth/agent/internal/ingress"
	"berth/agent/internal/node"
	"berth/agent/internal/podsync"
	"berth/agent/internal/policies"
	"berth/agent/internal/prefetch"
	"berth/agent/internal/recovery"
	"berth/agent/internal/services"
	"berth/agent/pod"
	"berth/agent/traffic"
	"berth/specs"
	"berth/store"
)

// Parts is what an agent works with.
type Parts struct {
	pod.Parts
	Traffic traffic.Parts
	Routes  ingress.Parts
	Claims  claims.Options
	Store   *store.Store
	MaxPods int
	// MaxStoreBytes and ServiceRange are as in the API's Parts. They apply to the controllers' writes.
	MaxStoreBytes int64
	ServiceRange  netip.Prefix
	// ServicesFile is for a copy of the Services. A reboot must clear it.
	ServicesFile string
	// PoliciesFile is the same for the NetworkPolicies, which Filter enforces.
	PoliciesFile string
	// IngressesFile and HTTPRoutesFile are the same for the routes.
	IngressesFile, HTTPRoutesFile string
	Filter                        policies.Filter
}

func (p *Parts) admitter() admission.Admitter {
	return admission.Admitter{
		Store:         p.Store,
		MaxPods:       p.MaxPods,
		MaxStoreBytes: p.MaxStoreBytes,
		ServiceRange:  p.ServiceRange,
		Node:          specs.LocalNode(p.Host.Name),
	}
}

// Agent makes what runs on the node follow what is in the store.
type Agent struct {
	node       *node.Node
	loop       *loop
	pods       *pod.Manager
	router     *traffic.Router
	ingress    *ingress.Controller
	claims     *claims.Controller
	prefetcher *prefetch.Prefetcher
	enforcer   *policies.Enforcer
	copies     *recovery.Copies // a slice would make Agent incomparable, which breaks its API
	// rebuilding says that the store was lost, so the pods in the kernel's rules are not known yet.
	rebuilding bool
	// podsUnknown says that pods may be running of which the store has no record.
	podsUnknown bool
}

// New returns an agent that has not been started.
func New(parts Parts) (*Agent, error) {
	a := &Agent{node: node.New(parts.Store, parts.Host.Name)}
	parts.Store.Repaired = func(damage error) {
		const outcome = "; it was written anew from memory, and nothing is lost, but its disk may be failing"
		a.node.Warn(nil, "StoreRepaired", damage.Error()+outcome)
	}
	a.router = traffic.New(a.node, parts.Traffic)
	parts.Routes.NodeName, parts.Routes.Admitter = parts.Host.Name, parts.admitter()
	a.ingress = ingress.New(parts.Store, a.router, a.node, parts.Log, parts.Routes)
	parts.Ingress = a.ingress
	a.claims = claims.New(parts.Store, parts.Volumes, a.node, parts.Claims, parts.Log)
	if err := a.claims.Resume(); err != nil {
		return nil, err
	}
	parts.Volumes.Guard = a.claims
	parts.Data = a.claims
	a.enforcer = policies.New(a.node, policies.Parts{
		Filter: parts.Filter, ServiceRange: parts.ServiceRange, Log: parts.Log,
	})
	parts.Policies = a.enforcer
	a.pods = pod.NewManager(a.node, a.router, parts.Parts)
	a.prefetcher = prefetch.New(parts.Store, a.pods, a.node)
	a.copies = new(copiesFor(parts))
	if err := a.recoverStore(parts.Store, parts.Log); err != nil {
		return nil, err
	}
	for _, record := range a.node.Pods() { // pods keep their host ports, even if a Service waits for one
		if p := record.Object.(*corev1.Pod); p.Status.PodIP != "" && !specs.IsTerminal(p) {
			_ = a.router.Reserve(p) // its worker will be refused too, and report that
		}
	}
	services.Load(parts.Store, a.router)
	a.enforcer.Load(parts.Store)

	a.loop = newLoop(parts, a.node,
		// Services come before pods: a pod that was applied with a Service must find its name and its variables.
		services.Routing(a.router),
		a.enforcer, // before pods too: a pod that was applied with a policy starts under it
		a.ingress,
		*a.copies,
		recovery.NewOrphans(parts.Store, a.node),
		a.prefetcher,
		podsync.Workers(a.pods),
		changefeed.Func(a.claims.Changed),
		podsync.Inputs{Store: parts.Store, Manager: a.pods},
		events.Logger(parts.Log),
	)
	return a, nil
}

// copiesFor lists what stays in force when the store is lost.
func copiesFor(parts Parts) recovery.Copies {
	copyOf := func(path string, kinds ...*specs.Kind) *recovery.Copy {
		return recovery.NewCopy(parts.Store, path, parts.Log, kinds...)
	}
	return recovery.Copies{
		copyOf(parts.ServicesFile, specs.Services, specs.Endpoints, specs.EndpointSlices),
		copyOf(parts.PoliciesFile, specs.NetworkPolicies, specs.Namespaces),
		copyOf(parts.IngressesFile, specs.Ingresses),
		copyOf(parts.HTTPRoutesFile, specs.HTTPRoutes, specs.Gateways, specs.ReferenceGrants, specs.Namespaces),
	}
}

// recoverStore prepares a store that was lost or restored. It leaves any other as it is.
func (a *Agent) recoverStore(objects *store.Store, log *zap.Logger) error {
	lost := recovery.IsLost(objects)
	recovered := lost && a.copies.Recover()
	restored := objects.Setting(store.OriginSetting) != ""
	if restored {
		if err := recovery.HoldWorkloads(objects); err != nil {
			return err
		}
	}
	a.rebuilding = recovered || restored
	a.podsUnknown = lost || restored
	if cause := objects.Mishap; cause != "" {
		log.Error("the store was lost; no container is stopped", zap.String("cause", cause))
		a.node.Warn(nil, "StoreLost", cause)
	}
	return nil
}

// Run works until ctx ends. It leaves the pods running, and their traffic flowing.
func (a *Agent) Run(ctx context.Context) {
	a.claims.Start(ctx, a.pods, a.Synced())
	for _, record := range a.node.Pods() { // even if the store cannot be written, and before the router starts
		a.pods.Sync(ctx, record.Object)
	}
	var running sync.WaitGroup
	running.Go(func() { a.pods.Follow(ctx) })
	// An earlier agent's rules and routes stay in force until every pod is known. New ones would cut the others off.
	running.Go(func() { a.runAfterSync(ctx, a.rebuilding, a.router.Run) })
	running.Go(func() { a.runAfterSync(ctx, a.podsUnknown, a.ingress.Run) })
	running.Go(func() { a.runAfterSync(ctx, a.podsUnknown, a.enforcer.Run) })
	for _, c := range *a.copies {
		running.Go(func() { c.Run(ctx) })
	}
	a.loop.run(ctx)
	a.prefetcher.Wait()
	running.Wait()
	a.pods.Wait() // first, since its workers wake the claims'
	a.claims.Wait()
}

// runAfterSync runs a part of the agent. If wait is set, it does so only once the agent is Synced.
func (a *Agent) runAfterSync(ctx context.Context, wait bool, run func(context.Context)) {
	if wait {
		select {
		case <-ctx.Done():
			return
		case <-a.Synced():
		}
	}
	run(ctx)
}

// Synced is closed once every container that was there before the agent started has a pod.
func (a *Agent) Synced() <-chan struct{} { return a.pods.Synced() }

// Warn records an event about an object, or for nil about the node.
func (a *Agent) Warn(about specs.Object, reason, message string) {
	a.node.Warn(about, reason, message)
}

// Event records an event of either type about an object, or for nil about the node.
func (a *Agent) Event(about specs.Object, eventType, reason, message string) {
	a.node.RecordEvent(about, eventType, reason, message)
}

// SetProblem says all that is wrong with the node for one reason, until the next call with that reason.
// No message means that nothing is. Each new message is also recorded as a warning event.
func (a *Agent) SetProblem(reason string, messages ...string) {
	a.node.SetProblem(reason, messages...)
}

// Problems is what is wrong with the node now.
func (a *Agent) Problems() *health.Problems { return &a.node.Problems }

// Ping returns nil when the loop has finished a round, whether or not it could write the store.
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

// FolderApplied says that all of the manifest folder is in the store.
func (a *Agent) FolderApplied() { a.ingress.FolderApplied() }

// HostIPChanged tells the router and the pods that the host's address has changed.
func (a *Agent) HostIPChanged() {
	a.router.HostIPChanged()
	a.ingress.HostIPChanged()
	for _, record := range a.node.Pods() {
		a.pods.Wake(record.Object.GetUID())
	}
}

// Backup writes the store and the claims' data as a tar. Before that it tells announce about how large it will be.
func (a *Agent) Backup(ctx context.Context, to io.Writer, announce func(size int64)) error {
	return a.claims.Backup(ctx, to, announce)
}

// Obstacles says which of the host's ports a Service would not get, given some other Services.
func (a *Agent) Obstacles(s *corev1.Service, others []specs.Record) []string {
	return a.router.Obstacles(s, others)
}
