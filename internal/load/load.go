// Package load keeps requests flowing for the demo and the tests, and counts those that are lost.
package load

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

const (
	// maxRequests bounds a load that nobody stops.
	maxRequests = 1_000_000
	timeout     = 30 * time.Second
)

// Load is a group of clients that send requests one after another.
type Load struct {
	stop    context.CancelFunc
	clients sync.WaitGroup
	sent    atomic.Int64

	mu   sync.Mutex
	lost []Loss
}

// Loss is a request that failed.
type Loss struct {
	Err   error
	After time.Duration // from its start
}

func (l Loss) String() string { return fmt.Sprintf("%v, after %s", l.Err, l.After) }

// ClosedAfter reports whether the server accepted the request's connection, and closed it only after the drain period.
// It is false for a refusal, a timeout and an earlier close.
func (l Loss) ClosedAfter(drain time.Duration) bool {
	closed := errors.Is(l.Err, io.EOF) || errors.Is(l.Err, io.ErrUnexpectedEOF) ||
		errors.Is(l.Err, syscall.ECONNRESET) || errors.Is(l.Err, syscall.EPIPE)
	return closed && l.After >= drain
}

// Start sends GET and POST alternately. Each request has a new connection, so none is ever retried.
func Start(url string, clients int, pause time.Duration) *Load {
	return StartAs("", url, clients, pause)
}

// StartAs is Start with another Host header, unless that is empty.
func StartAs(host, url string, clients int, pause time.Duration) *Load {
	ctx, stop := context.WithCancel(context.Background())
	l := &Load{stop: stop}
	for range clients {
		l.clients.Go(func() {
			for ctx.Err() == nil && l.Sent() < maxRequests {
				began := time.Now()
				err := send(host, url, l.sent.Add(1)%2 == 0)
				if err != nil {
					loss := Loss{err, time.Since(began)}
					l.mu.Lock()
					l.lost = append(l.lost, loss)
					l.mu.Unlock()
				}
				time.Sleep(pause)
			}
		})
	}
	return l
}

// send uses no http.Client, which would hide some of the ways in which a connection ends behind an error of its own.
func send(host, url string, post bool) error {
	method, body := http.MethodGet, ""
	if post {
		method, body = http.MethodPost, "an order"
	}
	request, err := http.NewRequest(method, url, strings.NewReader(body))
	if err != nil {
		return err
	}
	request.Close = true
	request.Host = cmp.Or(host, request.Host)
	address := net.JoinHostPort(request.URL.Hostname(), cmp.Or(request.URL.Port(), "80"))
	conn, err := net.DialTimeout("tcp", address, timeout)
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	if err := conn.SetDeadline(time.Now().Add(timeout)); err != nil {
		return err
	}
	_, err = RoundTrip(conn, request)
	return err
}

// RoundTrip sends one request on a connection, and returns the body of an answer with the status 200.
func RoundTrip(conn net.Conn, request *http.Request) (string, error) {
	var text bytes.Buffer // so that a failed write gives the connection's own error
	if err := request.Write(&text); err != nil {
		return "", err
	}
	if _, err := text.WriteTo(conn); err != nil {
		return "", err
	}
	response, err := http.ReadResponse(bufio.NewReader(conn), request)
	if err != nil {
		return "", err
	}
	if response.StatusCode != http.StatusOK {
		return "", errors.New(response.Status)
	}
	body, err := io.ReadAll(response.Body)
	return string(body), err
}

// Sent is the number of requests so far.
func (l *Load) Sent() int64 { return l.sent.Load() }

// Stop waits for the requests that are in flight.
func (l *Load) Stop() (sent int64, lost []Loss) {
	l.stop()
	l.clients.Wait()
	return l.Sent(), l.lost
}
