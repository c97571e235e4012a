package claims

import (
	"context"
	"fmt"
	"sync"
	"time"

	"go.uber.org/zap"

	"berth/agent/internal/panics"
)

// workers runs a goroutine for each key that has work.
type workers[K comparable] struct {
	running *sync.WaitGroup
	log     *zap.Logger
	// sync does a key's work, and returns how soon to do it again. With 0, only a wake-up does that.
	sync func(context.Context, K) time.Duration

	mu    sync.Mutex
	wakes map[K]chan struct{}
}

// wake has the key synced soon. A burst of calls makes one sync.
func (w *workers[K]) wake(ctx context.Context, key K) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if wake, ok := w.wakes[key]; ok {
		if len(wake) == 0 {
			wake <- struct{}{}
		}
		return
	}
	if w.wakes == nil {
		w.wakes = map[K]chan struct{}{}
	}
	wake := make(chan struct{}, 1)
	w.wakes[key] = wake
	w.running.Go(func() { w.run(ctx, key, wake) })
}

func (w *workers[K]) run(ctx context.Context, key K, wake <-chan struct{}) {
	for ctx.Err() == nil {
		again := checkPeriod
		if p := panics.Catch(func() { again = w.sync(ctx, key) }); p != nil {
			p.Log(w.log, zap.String("while", fmt.Sprint("syncing ", key)))
		}
		if again == 0 && w.retire(key) {
			return
		}
		select {
		case <-ctx.Done():
		case <-wake:
		case <-time.After(again):
		}
	}
}

// retire forgets a key's worker, unless it has been woken meanwhile.
func (w *workers[K]) retire(key K) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(w.wakes[key]) > 0 {
		return false
	}
	delete(w.wakes, key)
	return true
}

// locks is a mutex for each key. The zero value is ready for use.
type locks[K comparable] struct {
	held sync.Map // K to a channel that is closed at the unlock
}

func (l *locks[K]) lock(key K) (unlock func()) {
	own := make(chan struct{})
	for {
		other, taken := l.held.LoadOrStore(key, own)
		if !taken {
			break
		}
		<-other.(chan struct{})
	}
	return func() {
		l.held.Delete(key)
		close(own)
	}
}
