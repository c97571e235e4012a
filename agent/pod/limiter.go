package pod

import (
	"context"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"
)

// The bounds of how long a limiter's operations must stall before it admits more.
const (
	minStall = 3 * time.Second
	maxStall = time.Minute
)

// limiter bounds how many workers do something costly at once.
//
// A hung operation cannot be told from one on a slow node, so every operation keeps its place. Instead, one more
// is admitted when even the newest has run for minStall, and each further one waits twice as long. If the others
// hang, the extra one ends soon and the next follows at once. If the node is slow, few extra ones are admitted:
// two, where each takes 20 s.
//
// Replicas tend to hang together. So the extra place goes to a workload that has no place yet, and only after
// maxStall to any workload.
type limiter struct {
	limit int

	mu      sync.Mutex
	active  []*ticket // both are oldest first
	waiting []*ticket
	timer   *time.Timer
}

// ticket is a place in a limiter, or in its queue.
type ticket struct {
	workload types.UID
	admitted chan struct{}
	since    time.Time
}

// do waits to be admitted, and then runs work.
func (l *limiter) do(ctx context.Context, workload types.UID, work func() error) error {
	t := l.enqueue(workload)
	defer l.release(t)
	select {
	case <-t.admitted:
		return work()
	case <-ctx.Done():
		return ctx.Err()
	}
}

// enqueue returns a ticket that must be released, whether or not it has been admitted.
func (l *limiter) enqueue(workload types.UID) *ticket {
	t := &ticket{workload: workload, admitted: make(chan struct{})}
	l.update(func() { l.waiting = append(l.waiting, t) })
	return t
}

func (l *limiter) release(t *ticket) {
	l.update(func() {
		l.active, l.waiting = without(l.active, t), without(l.waiting, t)
	})
}

func without(tickets []*ticket, t *ticket) []*ticket {
	return slices.DeleteFunc(tickets, func(other *ticket) bool { return other == t })
}

// update makes a change, and then admits the tickets that may proceed.
func (l *limiter) update(change func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	change()
	if l.timer != nil {
		l.timer.Stop()
	}
	for len(l.waiting) > 0 {
		t, wait := l.next()
		if t == nil {
			l.timer = time.AfterFunc(wait, func() { l.update(func() {}) })
			return
		}
		l.active, l.waiting = append(l.active, t), without(l.waiting, t)
		t.since = time.Now()
		close(t.admitted)
	}
}

// next returns the waiting ticket that may go now, or else how long until one might.
func (l *limiter) next() (*ticket, time.Duration) {
	extra := len(l.active) - l.limit
	if extra < 0 {
		return l.waiting[0], 0
	}
	stalled := time.Since(l.active[len(l.active)-1].since)
	needed := backoff{first: minStall, limit: maxStall}.after(extra + 1)
	if stalled < needed {
		return nil, needed - stalled
	}
	for _, t := range slices.Backward(l.waiting) { // the newest is least likely to be related to those that hang
		if !slices.ContainsFunc(l.active, func(other *ticket) bool { return other.workload == t.workload }) {
			return t, 0
		}
	}
	if stalled < maxStall {
		return nil, maxStall - stalled
	}
	return l.waiting[0], 0
}
