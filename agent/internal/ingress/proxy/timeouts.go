package proxy

import (
	"context"
	"errors"
	"io"
	"sync"
	"time"

	"berth/agent/internal/ingress/route"
)

var errTimeout = errors.New("a timeout of the route has passed")

// timeouts cancels a request that passes one of its rule's limits on time. A nil pointer has no limits.
type timeouts struct {
	ctx    context.Context
	cancel context.CancelCauseFunc

	request, attempt watchdog
	// read runs while the pod is expected to give bytes, and send while it is expected to take them.
	read, send watchdog

	mu       sync.Mutex
	answered bool
}

func newTimeouts(parent context.Context, limits route.Limits) *timeouts {
	if limits.Request == 0 && limits.BackendRequest == 0 && limits.Read == 0 && limits.Send == 0 {
		return nil
	}
	t := &timeouts{}
	t.ctx, t.cancel = context.WithCancelCause(parent)
	expire := func() { t.cancel(errTimeout) }
	t.request = newWatchdog(limits.Request, expire)
	t.attempt = newWatchdog(limits.BackendRequest, expire)
	t.read = newWatchdog(limits.Read, expire)
	t.send = newWatchdog(limits.Send, expire)
	t.request.start()
	return t
}

// beginAttempt is called before a pod is tried. With a body that streams, the pod's turn to answer comes later.
func (t *timeouts) beginAttempt(streams bool) {
	if t == nil {
		return
	}
	t.attempt.start()
	if !streams {
		t.read.start()
	}
}

// endAttempt is called when a pod has begun to answer, or has failed to.
func (t *timeouts) endAttempt(err error) {
	if t == nil {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.answered = err == nil
	t.read.stop()
	if err != nil {
		t.attempt.stop()
	}
}

// awaitClient is called before more of the request's body is read, and awaitPod after that.
func (t *timeouts) awaitClient() {
	if t != nil {
		t.send.stop()
	}
}

func (t *timeouts) awaitPod(bodyEnded bool) {
	if t == nil {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if !bodyEnded {
		t.send.start()
	} else if !t.answered {
		t.read.start()
	}
}

func (t *timeouts) expired() error {
	if t != nil && errors.Is(context.Cause(t.ctx), errTimeout) {
		return errTimeout
	}
	return nil
}

func (t *timeouts) stop() {
	if t == nil {
		return
	}
	for _, w := range []watchdog{t.request, t.attempt, t.read, t.send} {
		w.stop()
	}
	t.cancel(nil)
}

// watchdog is a timer that can be started many times. Without a limit it does nothing.
type watchdog struct {
	limit time.Duration
	timer *time.Timer
}

func newWatchdog(limit time.Duration, expire func()) watchdog {
	if limit <= 0 {
		return watchdog{}
	}
	timer := time.AfterFunc(time.Hour, expire)
	timer.Stop()
	return watchdog{limit, timer}
}

func (w watchdog) start() {
	if w.timer != nil {
		w.timer.Reset(w.limit)
	}
}

func (w watchdog) stop() {
	if w.timer != nil {
		w.timer.Stop()
	}
}

// timedBody is a response's body under the limit on reads.
type timedBody struct {
	io.ReadCloser
	read watchdog
}

func (b timedBody) Read(p []byte) (int, error) {
	b.read.start()
	defer b.read.stop()
	return b.ReadCloser.Read(p)
}
