package containerd

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"sync"
	"time"
)

// meter counts what the registries send for one pull, and aborts the pull when one of them stalls.
type meter struct {
	stallTimeout time.Duration
	abort        context.CancelCauseFunc

	mu          sync.Mutex
	done, total int64
	report      func(done, total int64)
}

type stallError time.Duration

func (e stallError) Error() string { return fmt.Sprint("it has sent nothing for ", time.Duration(e)) }

// watch starts the stall timer. It runs only while the pull waits for the registry, so that a slow disk is no stall.
func (m *meter) watch() *time.Timer {
	return time.AfterFunc(m.stallTimeout, func() { m.abort(stallError(m.stallTimeout)) })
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
	defer t.meter.watch().Stop()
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
	watch := b.meter.watch()
	n, err := b.ReadCloser.Read(p)
	watch.Stop()
	if b.counts {
		b.meter.add(int64(n), 0)
	}
	return n, err
}
