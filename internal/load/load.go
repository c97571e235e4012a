// Package load keeps requests flowing for the demo and the tests, and counts those that are lost.
package load

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

// most bounds a load that nobody stops.
const most = 1_000_000

// Load is clients that send requests one after another.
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

// Outlasted reports whether a request had its connection, and was cut off by the server only after a drain's time.
// A request that was refused, that got no answer or that was cut off sooner did not.
func (l Loss) Outlasted(drain time.Duration) bool {
	cutOff := errors.Is(l.Err, io.EOF) || errors.Is(l.Err, io.ErrUnexpectedEOF) ||
		errors.Is(l.Err, syscall.ECONNRESET) || errors.Is(l.Err, syscall.EPIPE)
	return cutOff && l.After >= drain
}

// Start sends GET and POST by turns. Each request has a new connection, so none is ever retried.
func Start(url string, clients int, pause time.Duration) *Load {
	ctx, stop := context.WithCancel(context.Background())
	l := &Load{stop: stop}
	client := &http.Client{Transport: &http.Transport{DisableKeepAlives: true}, Timeout: 30 * time.Second}
	for range clients {
		l.clients.Go(func() {
			for ; ctx.Err() == nil && l.Sent() < most; time.Sleep(pause) {
				began := time.Now()
				err := send(client, url, l.sent.Add(1)%2 == 0)
				if err != nil {
					loss := Loss{err, time.Since(began)}
					l.mu.Lock()
					l.lost = append(l.lost, loss)
					l.mu.Unlock()
				}
			}
		})
	}
	return l
}

func send(client *http.Client, url string, post bool) (err error) {
	var response *http.Response
	if post {
		response, err = client.Post(url, "text/plain", strings.NewReader("an order"))
	} else {
		response, err = client.Get(url)
	}
	if err != nil {
		return err
	}
	if _, err = io.Copy(io.Discard, response.Body); response.StatusCode != http.StatusOK {
		err = errors.New(response.Status)
	}
	return errors.Join(err, response.Body.Close())
}

// Sent is the number of requests so far.
func (l *Load) Sent() int64 { return l.sent.Load() }

// Stop waits for the requests that are under way.
func (l *Load) Stop() (sent int64, lost []Loss) {
	l.stop()
	l.clients.Wait()
	return l.Sent(), l.lost
}
