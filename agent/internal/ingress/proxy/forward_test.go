package proxy

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"berth/agent/internal/ingress/route"
)

func TestPodsTakeTurnsOnKeptConnections(t *testing.T) {
	t.Parallel()
	ends := func(w http.ResponseWriter, r *http.Request) {
		_, _ = fmt.Fprint(w, r.Context().Value(http.LocalAddrContextKey), " from ", r.RemoteAddr)
	}
	f := newFixture(t, startPod(t, "a", ends), startPod(t, "b", ends))
	byPod, byConnection, began := map[string]int{}, map[string]int{}, time.Now()
	for range 10 {
		connection := f.post("x")
		pod, _, _ := strings.Cut(connection, " from ")
		byPod[pod]++
		byConnection[connection]++
		eventually(t, "the request has ended", func() bool { return f.proxy.requests.held() == 0 })
	}
	for pod, count := range byPod {
		if count != 5 {
			t.Errorf("%s had %d of 10 requests, want 5", pod, count)
		}
	}
	mayHaveExpired := int(time.Since(began) / upstreamIdleTimeout)
	if len(byConnection) > 2*(1+mayHaveExpired) {
		t.Errorf("connections are not kept: %v", byConnection)
	}
}

// The pod's keep-alive timeout passes at the worst moment: when its kernel has taken the next request.
func TestNoRequestMeetsAPodsKeepAliveTimeout(t *testing.T) {
	t.Parallel()
	listener := listen(t)
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go func() {
				reader := bufio.NewReader(conn)
				if request, err := http.ReadRequest(reader); err == nil {
					_, _ = io.Copy(io.Discard, request.Body)
					_, _ = io.WriteString(conn, "HTTP/1.1 204 No Content\r\n\r\n")
					_, _ = reader.Peek(1)
				}
				_ = conn.Close()
			}()
		}
	}()
	const shortestTimeout = time.Second
	f := newFixture(t, endpointAt("a", listener))
	wantPrefix(t, f.get("/"), "204")
	eventually(t, "the request has ended", func() bool { return f.proxy.requests.held() == 0 })
	time.Sleep(shortestTimeout)
	wantPrefix(t, f.post(strings.Repeat("streamed", maxWholeBody)), "204")
}

func TestARequestThatCouldNotBeSentGoesToAnotherPod(t *testing.T) {
	t.Parallel()
	for _, body := range []string{"", "short", strings.Repeat("long", maxWholeBody)} {
		f := newFixture(t, echoPod(t, "alive"), deadPod(t, "dead"))
		for range 3 {
			wantPrefix(t, f.post(body), "200 alive "+body)
		}
		if f.proxy.Metrics().Retries == 0 {
			t.Error("the dead pod was never tried")
		}
	}
}

func TestARequestThatAPodHasSeenIsNotSentAgain(t *testing.T) {
	t.Parallel()
	var seen atomic.Int32
	handler := func(_ http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/crash" {
			seen.Add(1)
			panic(http.ErrAbortHandler)
		}
	}
	f := newFixture(t, startPod(t, "a", handler), startPod(t, "b", handler))
	for _, method := range []string{http.MethodGet, http.MethodPost} {
		f.get("/")
		f.get("/") // now both pods have a kept-alive connection
		wantPrefix(t, f.send(method, "/crash", nil), "502")
		if n := seen.Swap(0); n != 1 {
			t.Errorf("the pods saw a %s %d times", method, n)
		}
	}
}

// The pod closes a kept-alive connection just after the proxy has found it open.
func TestAConnectionThatWasClosedFirstIsKnownToBeStale(t *testing.T) {
	t.Parallel()
	listener := listen(t)
	pool := &transport{address: listener.Addr().String()}
	request, _ := http.NewRequest(http.MethodPost, "http://web/", nil)
	c, err := pool.dialHTTP1(request, false, time.Minute)
	if err != nil {
		t.Fatal(err)
	}
	accepted, _ := listener.Accept()
	_ = accepted.Close()
	eventually(t, "the close has arrived", func() bool { return !c.socket.isQuiet() })
	if _, err := c.roundTrip(request); !errors.Is(err, errStale) { //nolint:bodyclose // there is no response
		t.Errorf("got %v, want %v", err, errStale)
	}
}

func TestWhatAPodSaysBetweenRequestsAnswersNone(t *testing.T) {
	t.Parallel()
	listener, connections := listen(t), make(chan net.Conn, 2)
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			_, _ = http.ReadRequest(bufio.NewReader(conn))
			_, _ = io.WriteString(conn, "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok")
			connections <- conn
		}
	}()
	f := newFixture(t, endpointAt("a", listener))
	wantPrefix(t, f.get("/"), "200 ok")
	_, _ = io.WriteString(<-connections, "HTTP/1.1 408 Request Timeout\r\nContent-Length: 0\r\n\r\n")
	wantPrefix(t, f.post("x"), "200 ok")
}

func TestAPodIsDrainedWhenItHasLeftAndItsRequestsHaveEnded(t *testing.T) {
	t.Parallel()
	arrived, finish := make(chan struct{}), make(chan struct{})
	f := newFixture(t, startPod(t, "old", func(w http.ResponseWriter, _ *http.Request) {
		close(arrived)
		<-finish
		_, _ = io.WriteString(w, "old")
	}))
	isDrained := func() bool {
		ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
		defer cancel()
		return f.proxy.AwaitDrained(ctx, "old") == nil
	}
	if isDrained() {
		t.Error("a pod that still gets requests is drained")
	}
	slow := f.start(func() string { return f.get("/") })
	<-arrived
	f.setBackend(Backend{Endpoints: []Endpoint{echoPod(t, "new")}})
	wantPrefix(t, f.get("/"), "200 new")
	if isDrained() {
		t.Error("a pod with a request under way is drained")
	}
	close(finish)
	wantPrefix(t, <-slow, "200 old")
	eventually(t, "the pod is drained", isDrained)
}

func TestRequestsWaitForTheSuccessorOfTheOnlyPod(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	wantPrefix(t, f.get("/"), "503")

	f.setBackend(Backend{Replacing: true})
	waiting := f.start(func() string { return f.post("x") })
	eventually(t, "the request waits", func() bool { return f.proxy.requests.held() == 1 })
	f.setBackend(Backend{Endpoints: []Endpoint{deadPod(t, "not listening yet")}})
	eventually(t, "it has been tried", func() bool { return f.proxy.Metrics().Retries > 1 })
	f.setBackend(Backend{Endpoints: []Endpoint{echoPod(t, "successor")}})
	wantPrefix(t, <-waiting, "200 successor x")

	f.setBackend(Backend{Replacing: true})
	waiting = f.start(func() string { return f.post("x") })
	f.setBackend(Backend{})
	wantPrefix(t, <-waiting, "503")

	f.setBackend(Backend{Replacing: true})
	f.update(func(s *State) { s.Settings.Wait = 10 * time.Millisecond })
	wantPrefix(t, f.post("x"), "503")
}

func TestAWaitingRequestFollowsItsRouteToAnotherService(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.setBackend(Backend{Replacing: true})
	waiting := f.start(func() string { return f.post("x") })
	eventually(t, "the request waits", func() bool { return f.proxy.requests.held() == 1 })
	green := route.Backend{Namespace: "default", Service: "green", Port: 80}
	f.update(func(s *State) {
		s.Table.Rules = []route.Rule{{Targets: []route.Target{{Weight: 1, Backend: green}}}}
		s.Backends = []Backend{{Backend: green, Endpoints: []Endpoint{echoPod(t, "green")}}}
	})
	wantPrefix(t, <-waiting, "200 green x")
}

func TestAPortThatHasNeverAnsweredIsNotWaitedFor(t *testing.T) {
	t.Parallel()
	f := newFixture(t, deadPod(t, "wrong port"))
	f.update(func(s *State) { s.Settings.Wait = time.Hour })
	wantPrefix(t, f.get("/"), "502")
}

func TestAClientThatLeavesFreesItsPod(t *testing.T) {
	t.Parallel()
	arrived, cancelled := make(chan struct{}), make(chan struct{})
	f := newFixture(t, startPod(t, "a", func(_ http.ResponseWriter, r *http.Request) {
		close(arrived)
		<-r.Context().Done()
		close(cancelled)
	}))
	conn, _ := f.dial("GET / HTTP/1.1\nHost: web\n\n")
	<-arrived
	_ = conn.Close()
	<-cancelled
	f.setBackend(Backend{})
	if err := f.proxy.AwaitDrained(t.Context(), "a"); err != nil {
		t.Error(err)
	}
}

func TestARetiringProxyAnswersOnceMoreOnEachConnection(t *testing.T) {
	t.Parallel()
	f := newFixture(t, echoPod(t, "a"))
	conn, reader := f.dial("GET / HTTP/1.1\nHost: web\n\n")
	wantPrefix(t, summarize(http.ReadResponse(reader, nil)), "200 a")
	_ = f.plain.Close()
	retired := f.start(func() string {
		f.proxy.Retire(t.Context())
		return ""
	})
	eventually(t, "it retires", f.proxy.retiring.Load)
	_, _ = io.WriteString(conn, "POST / HTTP/1.1\r\nHost: web\r\nContent-Length: 1\r\n\r\nx")
	wantPrefix(t, summarize(http.ReadResponse(reader, nil)), "200 a x")
	<-retired
}
