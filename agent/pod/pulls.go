package pod

import (
	"context"
	"sync"
)

// pulls lets one pull serve every pod that needs an image at the time.
type pulls struct {
	runtime Runtime
	active  sync.WaitGroup

	mu      sync.Mutex
	running map[string]*pull
}

type pull struct {
	waiters int
	cancel  context.CancelFunc
	done    chan struct{}
	err     error
}

// do pulls an image, or waits for the pull that is under way. A pull ends when nobody waits for it any more.
func (ps *pulls) do(ctx context.Context, name string) error {
	p := ps.join(ctx, name)
	defer ps.leave(name, p)
	select {
	case <-p.done:
		return p.err
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (ps *pulls) join(ctx context.Context, name string) *pull {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	p, ok := ps.running[name]
	if !ok {
		p = &pull{done: make(chan struct{})}
		ctx, p.cancel = context.WithCancel(context.WithoutCancel(ctx))
		ps.running[name] = p
		ps.active.Go(func() {
			p.err = ps.runtime.Pull(ctx, name, func(int64, int64) {})
			close(p.done)
		})
	}
	p.waiters++
	return p
}

func (ps *pulls) leave(name string, p *pull) {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	if p.waiters--; p.waiters == 0 {
		p.cancel()
		delete(ps.running, name)
	}
}

func (ps *pulls) wait() { ps.active.Wait() }
