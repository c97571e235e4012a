package policies

import (
	"context"
	"errors"
	"iter"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"

	"berth/agent/internal/panics"
	"berth/internal/netpolicy"
)

const (
	retryDelay = time.Second

	notEnforcedProblem = "NetworkPolicyNotEnforced"
	notWatchedProblem  = "NetworkPolicyNotWatched"
)

var errPanicked = errors.New("the agent panicked; its log has the stack")

// Run works until ctx ends. It begins by replacing the rules of an earlier agent, so the enforcer must have been told
// the address of every running pod.
func (e *Enforcer) Run(ctx context.Context) {
	var watching sync.WaitGroup
	defer watching.Wait()
	watching.Go(func() { e.watch(ctx) })
	var retry <-chan time.Time
	for {
		select {
		case <-ctx.Done():
			return
		case <-e.wake:
		case <-retry:
		}
		if err := e.flush(); err != nil {
			const effect = "No container starts, and changes of policies and labels have no effect: "
			e.node.SetProblem(notEnforcedProblem, effect+err.Error())
			retry = time.After(retryDelay)
		} else {
			e.node.SetProblem(notEnforcedProblem)
			retry = nil
		}
	}
}

func (e *Enforcer) watch(ctx context.Context) {
	err := e.Filter.Watch(ctx, func() {
		e.node.Warn(nil, "NetworkMended", "Something else had changed the nftables table of the NetworkPolicies")
		e.mu.Lock()
		defer e.mu.Unlock()
		e.enqueueAll()
	})
	if err != nil {
		const effect = "Rules that something else removes are not restored until the agent is restarted: "
		e.node.SetProblem(notWatchedProblem, effect+err.Error())
	}
}

// flush writes the next batch, and wakes those who wait for it.
func (e *Enforcer) flush() error {
	b, want := e.takeBatch()
	defer close(b.done)
	b.err = e.write(want)
	if b.err != nil && !want.all { // as it does once the table has been removed
		b.err = e.write(e.wholeState())
	}
	if b.err != nil {
		e.mu.Lock()
		defer e.mu.Unlock()
		e.next.all = true
	}
	return b.err
}

func (e *Enforcer) write(want state) (err error) {
	p := panics.Catch(func() {
		if want.all {
			err = e.table.replace(netpolicy.Compile(want.policies, want.namespaces), want.pods)
		} else {
			err = e.table.update(want.pods)
		}
	})
	if p != nil {
		p.Log(e.Log)
		return errPanicked
	}
	return err
}

func (e *Enforcer) takeBatch() (*batch, state) {
	e.mu.Lock()
	defer e.mu.Unlock()
	b := e.next
	e.next = newBatch()
	if b.all {
		return b, e.wholeStateLocked()
	}
	return b, state{pods: e.podsAt(maps.Keys(b.addresses))}
}

func (e *Enforcer) wholeState() state {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.wholeStateLocked()
}

func (e *Enforcer) wholeStateLocked() state {
	return state{
		all:        true,
		policies:   slices.Collect(maps.Values(e.policies)),
		namespaces: maps.Clone(e.namespaces),
		pods:       e.podsAt(maps.Keys(e.owners)),
	}
}

func (e *Enforcer) podsAt(addresses iter.Seq[netip.Addr]) map[netip.Addr]*corev1.Pod {
	pods := map[netip.Addr]*corev1.Pod{}
	for address := range addresses {
		pods[address] = e.pods[e.owners[address]]
	}
	return pods
}

// state is a snapshot of what the table should hold: all of it, or else only some addresses.
type state struct {
	all        bool
	policies   []*networkingv1.NetworkPolicy
	namespaces netpolicy.Namespaces
	pods       map[netip.Addr]*corev1.Pod // nil for an address that no pod has
}
