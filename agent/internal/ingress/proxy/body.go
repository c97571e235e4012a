package proxy

import (
	"errors"
	"io"
	"net/http"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

// maxWholeBody is the size of the largest body that is read before a pod is chosen. It then goes out in one piece with
// its header, and can go to another pod if the first has closed the connection.
const maxWholeBody = 16 << 10

var (
	errBodyTooLarge = errors.New("the request's body is over the route's limit")
	errBodyStalled  = errors.New("the request's body has stalled")
)

// requestBody is the body that a client sends, under its limits. A nil pointer is a request without one.
//
// A transport reads it on a goroutine of its own, which may outlive the exchange.
type requestBody struct {
	source   io.Reader
	control  *http.ResponseController
	length   int64 // negative if unknown
	limit    int64 // 0 for none
	timeouts *timeouts
	// whole is all of a short body.
	whole []byte

	spent, ended atomic.Bool
	err          atomic.Pointer[error]

	reading sync.Mutex // held during a Read
	count   int64
	// lag is how far the body has fallen behind minBodyRate.
	lag time.Duration

	mu sync.Mutex // held while the deadline is changed
	// mayPause lifts bodyTimeout, for a stream whose messages come when they come.
	mayPause bool
	closed   bool
}

func newRequestBody(w http.ResponseWriter, r *http.Request) *requestBody {
	return &requestBody{
		source:   r.Body,
		control:  http.NewResponseController(w),
		length:   r.ContentLength,
		mayPause: r.ProtoMajor > 1 && strings.HasPrefix(r.Header.Get("Content-Type"), "application/grpc"),
	}
}

// prepare reads a short body, or readies a longer one for streaming.
func (b *requestBody) prepare(t *timeouts) error {
	if b == nil || b.whole != nil {
		return nil
	}
	if b.length < 0 || b.length > maxWholeBody {
		b.timeouts = t
		return b.control.EnableFullDuplex()
	}
	b.whole = make([]byte, b.length)
	_, err := io.ReadFull(b, b.whole)
	b.ended.Store(err == nil)
	return err
}

func (b *requestBody) Read(p []byte) (int, error) {
	b.reading.Lock()
	defer b.reading.Unlock()
	if b.ended.Load() {
		return 0, io.EOF
	}
	began := time.Now()
	if !b.setDeadline(began.Add(bodyTimeout - b.lag)) {
		return 0, http.ErrBodyReadAfterClose
	}
	b.spent.Store(true)
	b.timeouts.awaitClient()
	n, err := b.source.Read(p)
	if !b.setDeadline(time.Time{}) {
		return 0, http.ErrBodyReadAfterClose
	}
	b.count += int64(n)
	if b.length > 0 {
		b.lag = max(0, b.lag+time.Since(began)-time.Duration(n)*time.Second/minBodyRate)
	}
	switch {
	case b.limit > 0 && b.count > b.limit:
		return 0, b.fail(errBodyTooLarge)
	case errors.Is(err, os.ErrDeadlineExceeded):
		return 0, b.fail(errBodyStalled)
	case err != nil && !errors.Is(err, io.EOF):
		return n, b.fail(err)
	}
	b.ended.Store(err != nil)
	b.timeouts.awaitPod(err != nil)
	return n, err
}

// Close does nothing, so that a transport which has read none of the body leaves it to the next.
func (b *requestBody) Close() error { return nil }

func (b *requestBody) fail(err error) error {
	b.err.Store(&err)
	return err
}

// setDeadline reports false once the exchange is over.
func (b *requestBody) setDeadline(deadline time.Time) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if !b.closed && !b.mayPause {
		_ = b.control.SetReadDeadline(deadline)
	}
	return !b.closed
}

// allowPauses is called when the pod answers. A body that goes on after that is one half of a conversation.
func (b *requestBody) allowPauses() {
	if b.isUnfinished() {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.mayPause = true
		_ = b.control.SetReadDeadline(time.Time{})
	}
}

// failure is what has gone wrong on the client's side, if anything.
func (b *requestBody) failure() error {
	if b == nil || b.err.Load() == nil {
		return nil
	}
	return *b.err.Load()
}

// isSpent reports whether some of the body has gone to a pod, and is not here any more.
func (b *requestBody) isSpent() bool { return b != nil && b.whole == nil && b.spent.Load() }

func (b *requestBody) isUnfinished() bool { return b != nil && !b.ended.Load() }

// close ends a Read that is under way, and lets no other begin: the server is about to take the connection back.
func (b *requestBody) close() {
	if !b.isUnfinished() {
		return
	}
	b.mu.Lock()
	b.closed = true
	b.mu.Unlock()
	if !b.reading.TryLock() {
		_ = b.control.SetReadDeadline(time.Now())
		b.reading.Lock()
	}
	defer b.reading.Unlock()
	_ = b.control.SetReadDeadline(time.Now().Add(lingerTimeout))
}
