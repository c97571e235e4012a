// Package traffic decides which pods get a Service's traffic, who has which of
// the host's ports, and which names pods can look up.
//
// Pod workers tell it of readiness directly, so none of this waits for the store.
// The kernel carries the traffic, and goes on doing so while the agent is away.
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
	// DefaultDrain is twice what lost no request under load.
	DefaultDrain = 200 * time.Millisecond
	retryDelay   = time.Second
)

// Kernel is what a router needs of the host's network.
type Kernel interface {
	Replace(map[string]network.Forward) error
	Update(map[string]*network.Forward) error
	Census() network.Holder
	HostIP() netip.Addr
}

// Hosts writes pods' hosts files.
type Hosts interface {
	SetHosts(pod types.UID, lines []string) error
}

// Node is what a router needs of the agent. Both calls return at once.
type Node interface {
	ReportService(Report)
	Warn(about specs.Object, reason, message string)
}

// Parts is what a router works with.
type Parts struct {
	Kernel Kernel
	Hosts  Hosts
	// Drain is the time between a pod's leaving its Services and its stop.
	Drain time.Duration
}

// Router implements pod.Traffic. Its methods change what is wanted, and Run makes the host follow.
type Router struct {
	Parts
	node Node
	// Each wakes one of Run's goroutines.
	rulesChanged, namesChanged chan struct{}

	mu       sync.Mutex
	services map[specs.Key]*service
	members  map[types.UID]*member
	// byLabel has each Service under one label of its selector, so that a pod's event costs the same however many there are.
	byLabel map[label]sets.Set[*service]
	ports   ports
	names   names
	next    *batch
}

// batch is the changes that reach the kernel together.
type batch struct {
	services sets.Set[*service]
	members  sets.Set[*member] // those whose host ports have changed
	leavers  sets.Set[*member]
	done     chan struct{}
	err      error
}

func newBatch() *batch {
	return &batch{services: sets.New[*service](), members: sets.New[*member](), leavers: sets.New[*member](), done: make(chan struct{})}
}

// New returns a router that leaves the host as it is until Run.
func New(node Node, parts Parts) *Router {
	r := &Router{
		Parts: parts, node: node, rulesChanged: make(chan struct{}, 1), namesChanged: make(chan struct{}, 1),
		services: map[specs.Key]*service{}, members: map[types.UID]*member{}, byLabel: map[label]sets.Set[*service]{},
		ports: ports{taken: map[number][]claim{}}, next: newBatch(),
	}
	r.rename()
	return r
}

func nudge(wake chan<- struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}

// Run works until ctx ends. It begins by replacing the rules of an earlier
// agent, so the router must have been told of every Service and running pod.
func (r *Router) Run(ctx context.Context) {
	var naming sync.WaitGroup
	defer naming.Wait()
	naming.Go(func() { r.keepNames(ctx) })
	review := time.NewTicker(reviewPeriod)
	defer review.Stop()
	for whole := true; ; {
		var retry <-chan time.Time
		if whole = r.flush(whole) != nil; whole {
			retry = time.After(retryDelay)
		}
		select {
		case <-ctx.Done():
			return
		case <-r.rulesChanged:
		case <-retry:
		case <-review.C:
			r.reviewPorts()
		}
	}
}

// flush hands the next batch to the kernel, or the whole table if what the kernel has is not known.
func (r *Router) flush(whole bool) error {
	b, forwards, reports := r.takeBatch(whole)
	if whole {
		all := map[string]network.Forward{}
		for key, forward := range forwards {
			if forward != nil {
				all[key] = *forward
			}
		}
		b.err = r.Kernel.Replace(all)
	} else if len(forwards) > 0 {
		b.err = r.Kernel.Update(forwards)
	}

	r.mu.Lock()
	defer r.mu.Unlock()
	defer close(b.done)
	for m := range b.leavers {
		m.drained = time.Now().Add(r.Drain)
	}
	if b.err != nil {
		r.complain(b)
		return b.err
	}
	for _, report := range reports {
		r.node.ReportService(report)
	}
	return nil
}

func (r *Router) takeBatch(whole bool) (b *batch, forwards map[string]*network.Forward, reports []Report) {
	r.mu.Lock()
	defer r.mu.Unlock()
	b, r.next = r.next, newBatch()
	if whole {
		for _, s := range r.services {
			b.services.Insert(s)
		}
		for _, m := range r.members {
			b.members.Insert(m)
		}
	}
	forwards = map[string]*network.Forward{}
	for m := range b.members {
		m.rewrite(forwards, m.forwards())
	}
	hostIP := sync.OnceValue(r.Kernel.HostIP)
	for s := range b.services {
		if s.rewrite(forwards, s.forwards()); !s.gone {
			reports = append(reports, s.report(hostIP))
		}
	}
	return b, forwards, reports
}

// complain tells of a failed batch, and has those who waited for it wait for the next.
func (r *Router) complain(b *batch) {
	for s := range b.services {
		r.node.Warn(s.Service, "FailedToRoute", b.err.Error())
	}
	for _, m := range r.members {
		if m.batch == b {
			m.batch = r.next
		}
	}
}

// owner is a Service or a pod, as one who has forwards in the kernel and wants ports of the host.
type owner struct {
	object specs.Object
	keys   []string // of its forwards, as the kernel was last told
	wants  []port
	denied map[port]string // why
}

// rewrite adds to changes what turns the forwards that the owner had into those that it has now.
func (o *owner) rewrite(changes map[string]*network.Forward, now []network.Forward) {
	for _, key := range o.keys {
		changes[key] = nil
	}
	o.keys = o.keys[:0]
	for _, forward := range now {
		if len(forward.Fronts) > 0 {
			key := keyOf(o.object, forward)
			changes[key], o.keys = &forward, append(o.keys, key)
		}
	}
}

func protocolOf(protocol corev1.Protocol) network.Protocol { return network.Protocol(protocol) }
