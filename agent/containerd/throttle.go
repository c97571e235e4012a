package containerd

import (
	"net/http"
	"strconv"
	"sync/atomic"
	"time"

	"berth/internal/artifact"
)

// throttle turns a registry's request for a pause into an error. containerd's client would ask again at once.
type throttle struct {
	asked atomic.Pointer[artifact.ThrottledError]
}

func (t *throttle) watch(client *http.Client) {
	if _, watched := client.Transport.(throttledTransport); !watched { // hosts may share a client
		client.Transport = throttledTransport{client.Transport, t}
	}
}

type throttledTransport struct {
	next     http.RoundTripper
	throttle *throttle
}

func (t throttledTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := t.next.RoundTrip(request)
	if err != nil || !isTemporary(response.StatusCode) {
		return response, err
	}
	pause := artifact.ThrottledError{Status: response.Status, RetryAfter: retryAfter(response.Header)}
	if pause.RetryAfter == 0 && response.StatusCode != http.StatusTooManyRequests {
		return response, nil
	}
	_ = response.Body.Close()
	t.throttle.asked.Store(&pause)
	return nil, pause
}

// retryAfter reads a number of seconds, or a date. That counts by the registry's clock, for the node's may be wrong.
func retryAfter(header http.Header) time.Duration {
	value := header.Get("Retry-After")
	if seconds, err := strconv.ParseUint(value, 10, 32); err == nil {
		return time.Duration(seconds) * time.Second
	}
	until, err := http.ParseTime(value)
	if err != nil {
		return 0
	}
	now, err := http.ParseTime(header.Get("Date"))
	if err != nil {
		now = time.Now()
	}
	return max(until.Sub(now), 0)
}
