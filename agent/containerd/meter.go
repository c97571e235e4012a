package containerd

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"sync"
	"time"
)

// meter counts what the registries send for one pull, and aborts the pull when they all stall. One quiet request is
// no stall: on a slow link, the others may be taking all of it.
type meter struct {
	stallTimeout time.Duration
	abort        context.CancelCauseFunc

	mu          sync.Mutex
	done, total int64
	report      func(done, total int64)
	waiting     int         // the calls that wait for a registry
	stall       *time.Timer // runs while there are any, so that a slow disk is no stall
}

type stallError time.Duration

func (e stallError) Error() string { return fmt.Sprint("it has sent nothing for ", time.Duration(e)) }

// abortWith hands the meter on to another call.
func (m *meter) abortWith(abort context.CancelCauseFunc) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.abort = abort
}

// beginWait and endWait go around each wait for a registry.
func (m *meter) beginWait() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.waiting++
	if m.waiting == 1 {
		abort := m.abort
		m.stall = time.AfterFunc(m.stallTimeout, func() { abort(stallError(m.stallTimeout)) })
	}
}

func (m *meter) endWait() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.waiting--
	if m.waiting == 0 {
		m.stall.Stop()
	} else {
		m.stall.Reset(m.stallTimeout)
	}
}

func (m *meter) add(done, total int64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.done, m.total = m.done+done, m.total+total
	if m.report != nil {
		m.report(m.done, max(m.done, m.total))
	}
}

func (m *meter) read() (done, total int64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.done, max(m.done, m.total)
}

// stop ends the reports, and returns the bytes received.
func (m *meter) stop() int64 {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.report = nil
	return m.done
}

type meteredTransport struct {
	next  http.RoundTripper
	meter *meter
}

func (t meteredTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	t.meter.beginWait()
	defer t.meter.endWait()
	response, err := t.next.RoundTrip(request)
	if err == nil {
		counts := request.Method == http.MethodGet && response.StatusCode/100 == 2
		response.Body = meteredBody{response.Body, t.meter, counts}
		if counts {
			t.meter.add(0, max(response.ContentLength, 0))
		}
	}
	return response, err
}

type meteredBody struct {
	io.ReadCloser
	meter  *meter
	counts bool
}

func (b meteredBody) Read(p []byte) (int, error) {
	b.meter.beginWait()
	n, err := b.ReadCloser.Read(p)
	b.meter.endWait()
	if b.counts {
		b.meter.add(int64(n), 0)
	}
	return n, err
}
