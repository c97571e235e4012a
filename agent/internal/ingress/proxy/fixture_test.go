package proxy

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"sync"
	"testing"
	"time"

	"berth/agent/internal/ingress/route"
)

var (
	web       = route.Backend{Namespace: "default", Service: "web", Port: 80}
	webSource = route.Source{Kind: "Ingress", Namespace: "default", Name: "web"}
)

// fixture is a proxy on loopback, with one rule that sends everything to the backend web.
type fixture struct {
	testing.TB
	proxy         *Proxy
	state         State
	plain, secure net.Listener
	client        *http.Client
	log           lockedBuffer
}

func newFixture(t testing.TB, endpoints ...Endpoint) *fixture {
	f := &fixture{TB: t, state: stateOf(endpoints...), plain: listen(t), secure: listen(t)}
	f.state.Settings.HTTPSPort = endpointAt("", f.secure).Address.Port()
	f.proxy = New(f.state, &f.log)
	f.client = &http.Client{Transport: &http.Transport{}, Timeout: time.Minute}
	t.Cleanup(f.client.CloseIdleConnections)
	go func() { _ = f.proxy.Serve(f.plain) }()
	go func() { _ = f.proxy.Serve(f.secure) }()
	return f
}

func stateOf(endpoints ...Endpoint) State {
	rule := route.Rule{Source: webSource, Targets: []route.Target{{Weight: 1, Backend: web}}}
	return State{
		Settings: Settings{Wait: time.Minute, MaxConnections: 1000},
		Table:    route.Table{Rules: []route.Rule{rule}},
		Backends: []Backend{{Backend: web, Endpoints: endpoints}},
	}
}

func (f *fixture) update(change func(*State)) {
	change(&f.state)
	f.proxy.Update(f.state)
}

func (f *fixture) setBackend(backend Backend) {
	backend.Backend = web
	f.update(func(s *State) { s.Backends = []Backend{backend} })
}

func (f *fixture) setRule(protocol route.Protocol, limits route.Limits) {
	targets := []route.Target{{Weight: 1, Backend: web, Protocol: protocol}}
	f.update(func(s *State) { s.Table.Rules = []route.Rule{{Source: webSource, Targets: targets, Limits: limits}} })
}

func (f *fixture) url(path string) string { return "http://" + f.plain.Addr().String() + path }

// send returns the response as "STATUS BODY", or the error.
func (f *fixture) send(method, path string, body io.Reader) string {
	request, _ := http.NewRequest(method, f.url(path), body)
	return summarize(f.client.Do(request))
}

func (f *fixture) get(path string) string { return f.send(http.MethodGet, path, nil) }

func (f *fixture) post(body string) string {
	return f.send(http.MethodPost, "/", strings.NewReader(body))
}

func (f *fixture) start(request func() string) <-chan string {
	answer := make(chan string, 1)
	go func() { answer <- request() }()
	return answer
}

// dial opens a connection and sends text, in which each line ends as HTTP wants.
func (f *fixture) dial(text string) (net.Conn, *bufio.Reader) {
	conn, err := net.Dial("tcp", f.plain.Addr().String())
	if err != nil {
		f.Fatal(err)
	}
	f.Cleanup(func() { _ = conn.Close() })
	_ = conn.SetDeadline(time.Now().Add(time.Minute))
	_, _ = io.WriteString(conn, strings.ReplaceAll(text, "\n", "\r\n"))
	return conn, bufio.NewReader(conn)
}

func (f *fixture) raw(text string) string {
	_, reader := f.dial(text)
	return summarize(http.ReadResponse(reader, nil))
}

func summarize(response *http.Response, err error) string {
	if err != nil {
		return err.Error()
	}
	defer func() { _ = response.Body.Close() }()
	body, err := io.ReadAll(response.Body)
	if err != nil {
		return err.Error()
	}
	return fmt.Sprint(response.StatusCode, " ", string(body))
}

func wantPrefix(t testing.TB, got, want string) {
	t.Helper()
	if !strings.HasPrefix(got, want) {
		t.Fatalf("got %q, want %q", got, want)
	}
}

func eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("timed out waiting until " + what)
		}
	}
}

func listen(t testing.TB) net.Listener {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = listener.Close() })
	return listener
}

func endpointAt(name string, listener net.Listener) Endpoint {
	return Endpoint{Pod: name, Address: netip.MustParseAddrPort(listener.Addr().String())}
}

func startPod(t testing.TB, name string, handler http.HandlerFunc) Endpoint {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return endpointAt(name, server.Listener)
}

// echoPod answers with its name and the request's body.
func echoPod(t testing.TB, name string) Endpoint {
	return startPod(t, name, func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		_, _ = fmt.Fprint(w, name, " ", string(body))
	})
}

// deadPod refuses connections. Its port stays taken, on another address, so that no other test gets it.
func deadPod(t testing.TB, name string) Endpoint {
	port := endpointAt(name, listen(t)).Address.Port()
	return Endpoint{Pod: name, Address: netip.AddrPortFrom(netip.MustParseAddr("127.0.0.2"), port)}
}

type lockedBuffer struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (b *lockedBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(p)
}

func (b *lockedBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.String()
}
