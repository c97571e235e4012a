// Package traffic decides which pods get a Service's traffic, who has which of
// the host's ports, and which names pods can look up.
//
// Pod workers report readiness to it directly, so none of this waits for the store. The kernel carries the traffic,
// also while the agent is down.
package traffic

import (
	"context"
	"net/netip"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"berth/agent/network"
	"berth/specs"
)

const (
	// DefaultDrain is twice the delay that lost no request under load.
	DefaultDrain = 200 * time.Millisecond
	retryDelay   = time.Second
	resyncPeriod = time.Minute
)

// Kernel is what a router needs of the host's network.
type Kernel interface {
	Replace(map[string]network.Forward) error
	Update(map[string]*network.Forward) error
	// Census takes a snapshot of the host's listening sockets.
	Census() network.Holder
	HostIP() netip.Addr
}

// quickKernel is a Kernel that can tell that a port is held without the search for the process, which may be slow.
type quickKernel interface {
	QuickCensus() network.Holder
}

// loopbackKernel is a Kernel whose Census leaves out the processes that listen on loopback alone.
type loopbackKernel interface {
	LoopbackCensus() network.LoopbackListeners
}

var (
	_ quickKernel    = (*network.Network)(nil)
	_ loopbackKernel = (*network.Network)(nil)
)

// Hosts writes the hosts files of the pods that DNS does not serve.
type Hosts interface {
	SetHosts(pod types.UID, lines []string) error
}

// dnsHosts is a Hosts that can tell that a pod has had DNS from its start.
type dnsHosts interface {
	StartedWithDNS(pod types.UID) bool
}

// Node is what a router needs of the agent. Both calls return at once.
type Node interface {
	ReportService(Report)
	Warn(about specs.Object, reason, message string)
}

// Parts holds a router's dependencies.
type Parts struct {
	Kernel Kernel
	Hosts  Hosts
	// Zone is the folder from which the DNS server answers. Without one, all pods find Services in their hosts files.
	Zone string
	// Drain is the time between a pod's leaving its Services and its stop.
	Drain time.Duration
}

// Router implements pod.Traffic. Its methods change the desired state, and Run applies it to the host.
type Router struct {
	Parts
	node Node
	// Each wakes one of Run's goroutines.
	rulesChanged, namesChanged, portsChanged chan struct{}

	// mu is never held during a call of Kernel or Hosts.
	mu       sync.Mutex
	services map[specs.Key]*service
	members  map[types.UID]*member
	// byLabel has each Service under one label of its selector, so that a pod's event costs the
	// same however many there are.
	byLabel  map[label]sets.Set[*service]
	listings listings
	ports    ports
	names    names
	// withHosts has the pods that find Services in their hosts files.
	withHosts sets.Set[*member]
	// namesWritten is closed when DNS has the last Service that was set.
	namesWritten <-chan struct{}
	next         *batch
	// serviceChanged may be nil. See OnServiceChange.
	serviceChanged func(specs.Key)
}

// New returns a router that leaves the host as it is until Run.
func New(node Node, parts Parts) *Router {
	r := &Router{
		Parts:        parts,
		node:         node,
		rulesChanged: make(chan struct{}, 1),
		namesChanged: make(chan struct{}, 1),
		portsChanged: make(chan struct{}, 1),
		services:     map[specs.Key]*service{},
		members:      map[types.UID]*member{},
		byLabel:      map[label]sets.Set[*service]{},
		listings:     newListings(),
		withHosts:    sets.New[*member](),
		ports:        newPorts(),
		next:         newBatch(),
	}
	r.invalidateNames()
	return r
}

func trySend(wake chan<- struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}

// Run works until ctx ends. It begins by replacing the rules of an earlier
// agent, so the router must have been told of every Service and running pod.
func (r *Router) Run(ctx context.Context) {
	var background sync.WaitGroup
	defer background.Wait()
	background.Go(func() { r.syncNames(ctx) })
	background.Go(func() { r.syncPorts(ctx) })
	resync := time.NewTicker(resyncPeriod)
	defer resync.Stop()
	for full := true; ; {
		var retry <-chan time.Time
		full = r.flush(full) != nil
		if full {
			retry = time.After(retryDelay)
		}
		select {
		case <-ctx.Done():
			return
		case <-r.rulesChanged:
		case <-retry:
		case <-resync.C:
			r.resync()
		}
	}
}

// resync recomputes everything, so that a lost event or a failure costs only a delay. It writes neither the kernel's
// table nor the store where they are already right.
func (r *Router) resync() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, m := range r.members {
		r.catchFor(m.object, func() {
			if !r.selecting(m.Pod).Equal(m.services) {
				r.match(m, m.Endpoint)
			}
		})
		if len(m.wants) > 0 {
			r.next.members.Insert(m)
		}
	}
	for _, s := range r.services {
		r.enqueueService(s)
	}
	trySend(r.namesChanged)
}

// owner is a Service or a pod, as the owner of forwards and host ports.
type owner struct {
	object    specs.Object
	keys      []string // of its forwards, as the kernel was last told
	wants     []port
	listeners hostListeners         // as last seen
	excepted  map[port][]netip.Addr // the loopback addresses that its frontends leave out
	denied    map[port]string       // why
	failure   string                // why the kernel does not have all its forwards
}

func protocolOf(protocol corev1.Protocol) network.Protocol { return network.Protocol(protocol) }
