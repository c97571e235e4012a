// Package ingress is the agent's side of the ingress. It runs the process while there is a route, opens its ports,
// gives it routes, endpoints and certificates, and tells pod workers when a pod's requests have ended.
//
// Four goroutines do that. One follows the store: routes, Secrets, ports and status. One publishes the state, and
// never waits for the disk, so that endpoints follow the pods even when the store cannot be written. The third talks
// to the ACME server, and the last asks the process whether it hangs.
package ingress

import (
	"context"
	"errors"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"
	"k8s.io/apimachinery/pkg/types"

	"berth/agent/internal/admission"
	"berth/agent/internal/changefeed"
	"berth/agent/internal/ingress/certs"
	"berth/agent/internal/ingress/proxy"
	"berth/agent/internal/ingress/route"
	"berth/agent/internal/panics"
	"berth/agent/internal/subprocess"
	"berth/agent/traffic"
	"berth/specs"
	"berth/store"
)

// retryPeriod is how soon a port that is held, or any step that has failed, is tried again.
const retryPeriod = 2 * time.Second

// pingPeriod is how often the process is asked whether it hangs. Nothing else would tell, until a pod changes.
const pingPeriod = 30 * time.Second

// The reasons of the node's problems.
const (
	reasonDown        = "IngressDown"
	reasonPort        = "IngressPortUnavailable"
	reasonClosed      = "IngressNotEnabled"
	reasonRoute       = "BadRoute"
	reasonCertificate = "BadCertificate"
	reasonACME        = "CertificateNotIssued"
)

// Process is the ingress process. Its methods are those of subprocess.Process, but for the last two.
type Process interface {
	Run(ctx context.Context, report func(error))
	Started() bool
	Start(context.Context) error
	Stop(context.Context) error
	Listen(context.Context, ...subprocess.Socket) (failed map[subprocess.Socket]error, err error)
	Set(context.Context, proxy.State) error
	Patch(ctx context.Context, state, patch proxy.State) error
	AwaitDrained(ctx context.Context, pod string) error
	// KillHung restarts the process if it hangs, and kills any that has been replaced or stopped and hangs.
	// It reports whether any of them runs.
	KillHung(context.Context) (running bool)
}

// Node is what a controller needs of the agent.
type Node interface {
	SetProblem(reason string, messages ...string)
	Warn(about specs.Object, reason, message string)
	RecordEvent(about specs.Object, eventType, reason, message string)
}

// Parts holds a controller's settings and its process.
type Parts struct {
	Options
	// Process is nil on a node that has no ingress.
	Process Process
	// MemoryLimit is the soft limit of the process's heap.
	MemoryLimit int64
	// FollowsFolder says that FolderApplied will be called.
	FollowsFolder bool
	// ClosedMarker is a file that exists while an upgraded node waits for consent to open the ports. It may be unset.
	ClosedMarker string
	NodeName     string
	// Admitter writes the Secrets of ACME's certificates.
	Admitter admission.Admitter
}

// Controller makes the ingress process follow the store and the pods.
type Controller struct {
	Parts
	store  *store.Store
	router *traffic.Router
	node   Node
	log    *zap.Logger

	// Each wakes one of Run's goroutines.
	storeChanged, stateChanged, routesSynced, portsOpened chan struct{}
	// plan is nil until the routes have been read.
	plan          atomic.Pointer[plan]
	synced        atomic.Pointer[syncedPlan]
	own           atomic.Pointer[ownCertificates]
	folderApplied atomic.Bool
	// replacing says that some requests wait for a pod, and so that changes of workloads matter.
	replacing atomic.Bool

	// These belong to the goroutine that follows the store.
	compiler     route.Compiler
	keyPairs     keyPairs
	reserved     []uint16
	markedClosed bool
	// These belong to the goroutine that publishes.
	outages map[route.Backend]outage
	last    *proxy.State
	// This belongs to the goroutine that renews certificates.
	issuer *certs.Issuer

	mu sync.Mutex
	// published is closed at the end of the next publication to begin.
	published chan struct{}
	// routed has the pods that the ingress may know. It is nil until the first publication.
	routed     map[types.UID]specs.Key
	challenges map[string]string
}

// plan is what the store asks of the ingress.
type plan struct {
	route.Compiled
	backends     []route.Backend
	certificates []proxy.Certificate
	nextExpiry   time.Time // zero if none of them has yet to expire
	// watched has the backends' Services and the certificates' Secrets.
	watched map[specs.Key]bool
}

// syncedPlan is a plan that the process and its ports have been brought in line with.
type syncedPlan struct {
	*plan
	servesHTTP bool
}

// New returns a controller that has not been started. It must come before the router is given any Service, so that
// a restart takes no port away from the ingress.
func New(objects *store.Store, router *traffic.Router, node Node, log *zap.Logger, parts Parts) *Controller {
	c := &Controller{
		Parts:        parts,
		store:        objects,
		router:       router,
		log:          log,
		node:         node,
		storeChanged: make(chan struct{}, 1),
		stateChanged: make(chan struct{}, 1),
		routesSynced: make(chan struct{}, 1),
		portsOpened:  make(chan struct{}, 1),
		published:    make(chan struct{}),
	}
	c.own.Store(&ownCertificates{})
	c.issuer = c.newIssuer()
	if c.Process == nil {
		return c
	}
	c.folderApplied.Store(!parts.FollowsFolder)
	c.loadConsent()
	c.resumePorts()
	router.OnServiceChange(func(key specs.Key) {
		if p := c.plan.Load(); p != nil && p.watched[key] {
			trySend(c.stateChanged)
		}
	})
	return c
}

func trySend(wake chan<- struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}

// Run works until ctx ends, and leaves the process running. The router must know every running pod.
func (c *Controller) Run(ctx context.Context) {
	if c.Process == nil {
		return
	}
	var running sync.WaitGroup
	defer running.Wait()
	running.Go(func() {
		c.Process.Run(ctx, func(err error) { c.report(reasonDown, "No route is served: ", err) })
	})
	running.Go(func() { c.repeat(ctx, "updating the ingress", c.stateChanged, c.publish) })
	running.Go(func() { c.repeat(ctx, "renewing certificates", c.routesSynced, c.renewCertificates) })
	running.Go(func() { c.repeat(ctx, "watching the ingress", c.portsOpened, c.ping) })
	c.repeat(ctx, "reading the routes", c.storeChanged, c.sync)
}

// repeat runs a step now, whenever it is woken, and after the delay that the step returns, unless that is 0.
func (c *Controller) repeat(
	ctx context.Context, doing string, wake <-chan struct{}, step func(context.Context) time.Duration,
) {
	for {
		delay := time.Minute // after a panic
		if p := panics.Catch(func() { delay = step(ctx) }); p != nil {
			p.Log(c.log, zap.String("while", doing))
			c.node.Warn(nil, "InternalError", "The agent panicked while "+doing+"; its log has the stack")
		}
		var due <-chan time.Time
		if delay > 0 {
			due = time.After(delay)
		}
		select {
		case <-ctx.Done():
			return
		case <-wake:
		case <-due:
		}
	}
}

func (c *Controller) ping(ctx context.Context) (again time.Duration) {
	if !c.Process.KillHung(ctx) {
		return 0
	}
	return pingPeriod
}

func (c *Controller) report(reason, prefix string, err error) {
	if err == nil {
		c.node.SetProblem(reason)
	} else {
		c.node.SetProblem(reason, prefix+err.Error())
	}
}

// Notify implements changefeed.Subscriber.
func (c *Controller) Notify(_ context.Context, batch changefeed.Batch) {
	p := c.plan.Load()
	if p == nil { // the first plan is still to be read
		return
	}
	batch.Each(func(change store.Change) {
		key := change.Key
		if p.DependsOn(key) || p.watched[key] {
			trySend(c.storeChanged)
		}
		if key.Kind.HasPodSpec() && c.replacing.Load() {
			trySend(c.stateChanged)
		}
	})
}

// HostIPChanged makes the routes show the host's new address.
func (c *Controller) HostIPChanged() { trySend(c.storeChanged) }

// sync brings the process, its ports and the routes' status in line with the store.
func (c *Controller) sync(ctx context.Context) (retry time.Duration) {
	p, consented, err := c.readPlan()
	if p == nil { // the store is closed
		return retryPeriod
	}
	err = errors.Join(err, c.markClosed(!consented), c.issueOwn(p))
	c.Flush(ctx) // the state comes before the ports, or the first clients would get a 404
	var wanted []Address
	if p.HasRoutes && consented {
		wanted = c.addresses()
	}
	open, listenErr := c.listen(ctx, wanted)
	if ctx.Err() != nil {
		return 0
	}
	c.synced.Store(&syncedPlan{p, slices.Contains(open, c.HTTP)})
	trySend(c.routesSynced)
	trySend(c.portsOpened)
	statusErr := c.recordStatus(p, open)
	if err != nil || listenErr != nil || statusErr != nil || len(open) < len(wanted) {
		return retryPeriod
	}
	return 0
}

func (c *Controller) routeOptions() route.Options {
	return route.Options{Classes: c.Classes, HTTPPort: int(c.HTTP.Port), HTTPSPort: int(c.HTTPS.Port)}
}

// readPlan returns a plan even if the store cannot be written.
func (c *Controller) readPlan() (p *plan, consented bool, err error) {
	err = c.store.Update(func(tx *store.Tx) error {
		p = &plan{Compiled: c.compiler.Compile(tx, c.routeOptions()), watched: map[specs.Key]bool{}}
		p.backends = p.Table.Backends()
		for _, backend := range p.backends {
			p.watched[serviceOf(backend)] = true
		}
		c.loadCertificates(tx, p)
		consented = c.checkConsent(tx)
		c.plan.Store(p) // inside the transaction, so that Notify checks every later commit against it
		return nil
	})
	if p == nil {
		return nil, false, err
	}
	c.node.SetProblem(reasonRoute, p.Problems...)
	c.reportConsent(consented || !p.HasRoutes || len(c.addresses()) == 0)
	return p, consented, err
}

// recordStatus writes nothing if nothing has changed.
func (c *Controller) recordStatus(p *plan, open []Address) error {
	var ips []netip.Addr
	if len(open) > 0 {
		ip := open[0].IP
		if !ip.IsValid() || ip.IsUnspecified() {
			ip = c.router.Kernel.HostIP()
		}
		ips = append(ips, ip)
	}
	return c.store.Update(func(tx *store.Tx) error {
		savePorts(tx, open)
		if len(p.StatusUpdates(ips, tx.Now.Timestamp())) == 0 {
			return nil
		}
		// The objects may have changed since the plan was read, and a status must not undo that.
		compiled := c.compiler.Compile(tx, c.routeOptions())
		for _, record := range compiled.StatusUpdates(ips, tx.Now.Timestamp()) {
			tx.Put(record)
		}
		return nil
	})
}

func serviceOf(b route.Backend) specs.Key { return specs.Services.Key(b.Namespace, b.Service) }
