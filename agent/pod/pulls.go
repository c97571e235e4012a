package pod

import (
	"context"
	"fmt"
	"sync"

	"go.uber.org/zap"

	"berth/agent/registry"
)

// pulls lets one pull serve every pod that needs an image at the time.
type pulls struct {
	runtime Runtime
	log     *zap.Logger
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

// do pulls an image, or waits for the pull that is under way with the same
// credentials. A pull ends when nobody waits for it any more.
func (ps *pulls) do(ctx context.Context, name string, keyring registry.Keyring) error {
	key := fmt.Sprintf("%s %q", name, keyring)
	p := ps.join(ctx, key, func(ctx context.Context) error {
		return catch(ps.log, zap.String("image", name), func() error {
			return ps.runtime.Pull(ctx, name, keyring, func(int64, int64) {})
		})
	})
	defer ps.leave(key, p)
	select {
	case <-p.done:
		return p.err
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (ps *pulls) join(ctx context.Context, key string, work func(context.Context) error) *pull {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	p, ok := ps.running[key]
	if !ok {
		p = &pull{done: make(chan struct{})}
		ctx, p.cancel = context.WithCancel(context.WithoutCancel(ctx))
		ps.running[key] = p
		ps.active.Go(func() {
			p.err = work(ctx)
			close(p.done)
		})
	}
	p.waiters++
	return p
}

func (ps *pulls) leave(key string, p *pull) {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	p.waiters--
	if p.waiters == 0 {
		p.cancel()
		delete(ps.running, key)
	}
}

func (ps *pulls) wait() { ps.active.Wait() }
