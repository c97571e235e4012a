// Package load keeps requests flowing for the demo and the tests, and counts those that are lost.
package load

import (
	"context"
	"errors"
	"io"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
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
	lost []error
}

// Start sends GET and POST by turns. Each request has a new connection, so none is ever retried.
func Start(url string, clients int, pause time.Duration) *Load {
	ctx, stop := context.WithCancel(context.Background())
	l := &Load{stop: stop}
	client := &http.Client{Transport: &http.Transport{DisableKeepAlives: true}, Timeout: 30 * time.Second}
	for range clients {
		l.clients.Go(func() {
			for ; ctx.Err() == nil && l.Sent() < most; time.Sleep(pause) {
				if err := send(client, url, l.sent.Add(1)%2 == 0); err != nil {
					l.mu.Lock()
					l.lost = append(l.lost, err)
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
func (l *Load) Stop() (sent int64, lost []error) {
	l.stop()
	l.clients.Wait()
	return l.Sent(), l.lost
}
