package api

import (
	"context"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"berth/internal/sleep"
)

const (
	// smallBytes is what a request may hold without asking a budget.
	smallBytes = 64 << 10
	// contendedTimeout is how long a client may stall while others wait for the memory that it holds.
	contendedTimeout = time.Second
	// contendedRate is the bytes a second below which a client counts as stalling.
	contendedRate = 1 << 20
)

// budget bounds the bytes that requests hold while they wait for their clients.
type budget struct {
	capacity int
	free     *semaphore.Weighted

	mu      sync.Mutex
	holders map[*progress]struct{}
}

func newBudget(capacity int) *budget {
	return &budget{capacity: capacity, free: semaphore.NewWeighted(int64(capacity)), holders: map[*progress]struct{}{}}
}

// tryAcquire is acquire that does not wait.
func (b *budget) tryAcquire(holder *progress, bytes int) (release func(), ok bool) {
	if bytes <= smallBytes {
		return func() {}, true
	}
	weight := int64(min(bytes, b.capacity))
	if !b.free.TryAcquire(weight) {
		return func() {}, false
	}
	return b.hold(holder, weight), true
}

// acquire waits for some bytes, or for the whole budget if that is smaller. Meanwhile it disconnects the holders
// that have stalled. release may always be called, and more than once.
func (b *budget) acquire(ctx context.Context, holder *progress, bytes int) (release func(), err error) {
	if release, ok := b.tryAcquire(holder, bytes); ok {
		return release, nil
	}
	waiting, stop := context.WithCancel(ctx)
	var disconnecting sync.WaitGroup
	defer disconnecting.Wait()
	defer stop()
	disconnecting.Go(func() {
		for waiting.Err() == nil {
			b.disconnectStalled()
			sleep.For(waiting, contendedTimeout/4)
		}
	})
	weight := int64(min(bytes, b.capacity))
	if err := b.free.Acquire(ctx, weight); err != nil {
		return func() {}, err
	}
	return b.hold(holder, weight), nil
}

func (b *budget) hold(holder *progress, weight int64) (release func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.holders[holder] = struct{}{}
	return sync.OnceFunc(func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		delete(b.holders, holder)
		b.free.Release(weight)
	})
}

func (b *budget) disconnectStalled() {
	b.mu.Lock()
	defer b.mu.Unlock()
	for holder := range b.holders {
		holder.disconnectIfStalled()
	}
}

// progress tells other requests how long one has been waiting for its client.
type progress struct {
	mu    sync.Mutex
	since time.Time
	// behind is how far the client has fallen behind contendedRate, up to contendedTimeout.
	behind time.Duration
	// setDeadline is for the read or the write that is under way. It is nil if there is none.
	setDeadline func(time.Time) error
}

// track runs one read or write, which fails if the client stalls.
func (p *progress) track(setDeadline func(time.Time) error, transfer func() (int, error)) (n int, err error) {
	_ = setDeadline(time.Now().Add(stallTimeout))
	p.begin(setDeadline)
	defer func() { p.end(n) }()
	return transfer()
}

func (p *progress) begin(setDeadline func(time.Time) error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.since = time.Now()
	p.setDeadline = setDeadline
}

func (p *progress) end(bytes int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	allowed := time.Duration(bytes) * time.Second / contendedRate
	p.behind = min(max(p.behind+time.Since(p.since)-allowed, 0), contendedTimeout)
	p.setDeadline = nil
}

func (p *progress) disconnectIfStalled() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.setDeadline != nil && p.behind+time.Since(p.since) >= contendedTimeout {
		_ = p.setDeadline(time.Now())
	}
}
