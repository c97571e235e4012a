package traffic

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"berth/agent/network"
)

// failedToRoute is the reason of the event that says why an object's forwards are not in force.
const failedToRoute = "FailedToRoute"

// batch is the changes that reach the kernel together.
type batch struct {
	services sets.Set[*service]
	members  sets.Set[*member] // those whose host ports have changed
	removed  sets.Set[*member]

	// These are filled when the batch is taken, and then belong to flush.
	forwards  map[string]*network.Forward // nil removes one
	owners    map[string]*owner           // of the forwards
	failures  map[*owner][]string
	reports   map[*service]Report
	balancers sets.Set[*service]
	names     map[types.NamespacedName]zoneEntry

	namesWritten chan struct{}
	done         chan struct{}
	err          error // set only if none of it is in force
}

func newBatch() *batch {
	return &batch{
		services:     sets.New[*service](),
		members:      sets.New[*member](),
		removed:      sets.New[*member](),
		forwards:     map[string]*network.Forward{},
		owners:       map[string]*owner{},
		failures:     map[*owner][]string{},
		reports:      map[*service]Report{},
		balancers:    sets.New[*service](),
		names:        map[types.NamespacedName]zoneEntry{},
		namesWritten: make(chan struct{}),
		done:         make(chan struct{}),
	}
}

// flush writes the next batch to the kernel, or the whole table if the kernel's state is unknown. A failure of one
// object's forwards is reported on that object, and is not an error of the batch.
func (r *Router) flush(full bool) error {
	b := r.takeBatch(full)
	r.writeNames(b, full)
	close(b.namesWritten)
	b.err = r.write(b, full)
	if errors.As(b.err, &panicError{}) {
		r.dropPanicking(b)
		b.err = r.write(b, full)
	}
	r.addHostIP(b)
	r.finish(b)
	return b.err
}

func (r *Router) takeBatch(full bool) *batch {
	r.mu.Lock()
	defer r.mu.Unlock()
	b := r.next
	r.next = newBatch()
	if full {
		for _, s := range r.services {
			b.services.Insert(s)
		}
		for _, m := range r.members {
			b.members.Insert(m)
		}
	}
	for m := range b.members {
		b.add(&m.owner, m.forwards)
	}
	for s := range b.services {
		s.listed = r.listedFor(s.Service)
		b.add(&s.owner, s.forwards)
		b.addNames(s)
		if !s.gone {
			b.addReport(s)
		}
	}
	return b
}

// add replaces an owner's previous forwards with its current ones. If computing them fails, it has none.
func (b *batch) add(o *owner, current func() ([]network.Forward, error)) {
	for _, key := range o.keys {
		if b.forwards[key] == nil { // or else a Service that was restored has it again
			b.forwards[key] = nil
		}
	}
	o.keys = o.keys[:0]
	b.fail(o, catch(func() error {
		forwards, err := current()
		for _, forward := range forwards {
			key := keyOf(o.object, forward)
			b.forwards[key], b.owners[key] = &forward, o
			o.keys = append(o.keys, key)
		}
		return err
	}))
}

func (b *batch) addReport(s *service) {
	b.fail(&s.owner, catch(func() error {
		b.reports[s] = s.report()
		return nil
	}))
	if s.Spec.Type == corev1.ServiceTypeLoadBalancer {
		b.balancers.Insert(s)
	}
}

func (b *batch) fail(o *owner, err error) {
	if err != nil {
		b.failures[o] = append(b.failures[o], err.Error())
	}
}

// write returns an error only if the kernel has taken nothing.
func (r *Router) write(b *batch, full bool) error {
	err := catch(func() error {
		switch {
		case full:
			all := map[string]network.Forward{}
			for key, forward := range b.forwards {
				if forward != nil {
					all[key] = *forward
				}
			}
			return r.Kernel.Replace(all)
		case len(b.forwards) > 0:
			return r.Kernel.Update(b.forwards)
		}
		return nil
	})
	var refused network.RefusedError
	if !errors.As(err, &refused) {
		return err
	}
	for key, why := range refused {
		b.refuse(key, why)
	}
	return nil
}

func (b *batch) refuse(key string, why error) {
	if f := b.forwards[key]; f != nil {
		b.fail(b.owners[key], fmt.Errorf("its port %d/%s %w", f.Fronts[0].Port, f.Protocol, why))
	}
}

// dropPanicking tries each forward of a batch alone, and leaves out those that cause a panic.
func (r *Router) dropPanicking(b *batch) {
	for key, forward := range b.forwards {
		err := catch(func() error { return r.Kernel.Update(map[string]*network.Forward{key: forward}) })
		if errors.As(err, &panicError{}) {
			b.refuse(key, fmt.Errorf("is not forwarded: %w", err))
			b.forwards[key] = nil
		}
	}
}

// addHostIP gives the host's address to each LoadBalancer that has all it asks for.
func (r *Router) addHostIP(b *batch) {
	hostIP := sync.OnceValue(r.Kernel.HostIP)
	for s, report := range b.reports {
		if !b.balancers.Has(s) || report.Pending != "" || len(b.failures[&s.owner]) > 0 {
			continue
		}
		b.fail(&s.owner, catch(func() error {
			ingress := corev1.LoadBalancerIngress{IP: hostIP().String(), IPMode: new(corev1.LoadBalancerIPModeVIP)}
			report.LoadBalancer.Ingress = []corev1.LoadBalancerIngress{ingress}
			b.reports[s] = report
			return nil
		}))
	}
}

// finish reports a batch's outcome, and wakes the callers that wait for it.
func (r *Router) finish(b *batch) {
	r.mu.Lock()
	defer r.mu.Unlock()
	defer close(b.done)
	for m := range b.removed {
		r.timeDrain(m)
	}
	if b.err != nil {
		r.postpone(b)
		return
	}
	for m := range b.members {
		r.setFailure(&m.owner, b.failures[&m.owner]...)
	}
	for s := range b.services {
		r.setFailure(&s.owner, b.failures[&s.owner]...)
	}
	for s, report := range b.reports {
		report.Pending = joinReasons(report.Pending, s.failure)
		r.node.ReportService(report)
	}
}

// postpone reports a failed batch, and moves its members to the next batch.
func (r *Router) postpone(b *batch) {
	for s := range b.services {
		r.setFailure(&s.owner, b.err.Error())
	}
	for _, m := range r.members {
		if m.batch == b {
			m.batch = r.next
		}
	}
}

// setFailure records an object's failure, with a warning event if the failure is new.
func (r *Router) setFailure(o *owner, reasons ...string) {
	failure := joinReasons(reasons...)
	if failure != "" && failure != o.failure {
		r.node.Warn(o.object, failedToRoute, failure)
	}
	o.failure = failure
}

// joinReasons lists the first few reasons in a fixed order, so that the text changes only when they do.
func joinReasons(reasons ...string) string {
	const most = 10
	listed := slices.Sorted(maps.Keys(sets.New(reasons...).Delete("")))
	if rest := len(listed) - most; rest > 0 {
		listed = append(listed[:most], fmt.Sprintf("and %d more", rest))
	}
	return strings.Join(listed, "; ")
}
