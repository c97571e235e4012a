package proxy

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"berth/agent/internal/ingress/route"
	"berth/internal/h2test"
)

func TestRequestsPastALimitAreRefused(t *testing.T) {
	t.Parallel()
	f := newFixture(t, echoPod(t, "a"))
	f.setRule(route.HTTP, route.Limits{BodyBytes: 4})
	const get, chunked = "GET / HTTP/1.1\nHost: web\n", "POST / HTTP/1.1\nHost: web\nTransfer-Encoding: chunked\n\n"
	for _, c := range []struct{ request, want string }{
		{get + "Cookie: " + strings.Repeat("x", maxHeaderBytes-100) + "\n\n", "200"},
		{get + "Cookie: " + strings.Repeat("x", maxHeaderBytes) + "\n\n", "431"},
		{get + strings.Repeat("A: b\n", maxHeaderFields+1) + "\n", "431"},
		{chunked + "4\nfour\n0\n\n", "200 a four"},
		{chunked + "5\nseven\n0\n\n", "413"},
		{chunked + "nonsense\n", "400"},
		{get + "Connection: Upgrade\nUpgrade: wébsocket\n\n", "400"},
		{"CONNECT web:80 HTTP/1.1\nHost: web\n\n", "405"},
	} {
		wantPrefix(t, f.raw(c.request), c.want)
	}
}

func TestConnectionsPastTheLimitAreRefused(t *testing.T) {
	t.Parallel()
	f := newFixture(t, echoPod(t, "a"))
	f.update(func(s *State) { s.Settings.MaxConnections = 2 })
	first, _ := f.dial("")
	f.dial("")
	wantPrefix(t, f.raw(""), "503")
	_ = first.Close()
	eventually(t, "there is room again", func() bool { return f.get("/") == "200 a " })
}

func TestStreamsPastTheLimitAreRefused(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.setBackend(Backend{Replacing: true})
	f.update(func(s *State) { s.Settings.MaxConnections = 1 })
	var protocols http.Protocols
	protocols.SetUnencryptedHTTP2(true)
	f.client.Transport = &http.Transport{Protocols: &protocols}
	waiting := f.start(func() string { return f.get("/") })
	eventually(t, "the request waits", func() bool { return f.proxy.requests.held() == 1 })
	wantPrefix(t, f.get("/"), "503 503 too many requests")
	f.setBackend(Backend{Endpoints: []Endpoint{echoPod(t, "a")}})
	wantPrefix(t, <-waiting, "200 a")
}

func TestOneClientLeavesSlotsForOthers(t *testing.T) {
	settings := &Settings{MaxConnections: 8, TrustedProxies: []netip.Prefix{netip.MustParsePrefix("10.0.0.0/8")}}
	for addresses, want := range map[string]int{
		"192.0.2.1":                   6,
		"192.0.2.1 192.0.2.2":         8,
		"2001:db8::1 2001:db8::2":     6,
		"2001:db8::1 2001:db8:0:1::1": 8,
		"10.0.0.1":                    8,
	} {
		var s slots
		var taken []netip.Addr
		for _, address := range slices.Repeat(strings.Fields(addresses), 10) {
			if peer := netip.MustParseAddr(address); s.take(peer, settings) {
				taken = append(taken, peer)
			}
		}
		for _, peer := range taken {
			s.release(peer)
		}
		if len(taken) != want || s.held() != 0 || len(s.byClient) != 0 {
			t.Errorf("%s got %d slots, want %d; %v are left", addresses, len(taken), want, s.byClient)
		}
	}
}

func TestStreamsCountUntilTheirClientsTakeTheResponses(t *testing.T) {
	t.Parallel()
	const limit, connections = 3, 3
	f := newFixture(t)
	f.update(func(s *State) { s.Settings.MaxConnections = limit })
	var clients []*h2test.Client
	answers := map[string]int{}
	for range connections {
		conn, _ := f.dial("")
		client := h2test.New(conn)
		clients = append(clients, client)
		for range maxStreams {
			client.Send("GET", "web", "/")
			answers[client.Receive()]++
		}
	}
	const answered = limit + maxRefusing
	wantPrefix(t, fmt.Sprint(answers), fmt.Sprintf("map[503:%d reset:%d]", answered, connections*maxStreams-answered))
	for _, client := range clients {
		_ = client.Close()
	}
	eventually(t, "there is room again", func() bool { return f.proxy.requests.held()+f.proxy.refusing.Load() == 0 })
}

func TestHTTP2CannotChangeThePodsRequestLine(t *testing.T) {
	t.Parallel()
	f := newFixture(t, endpointAt("a", lenientPod(t)))
	conn, _ := f.dial("")
	client := h2test.New(conn)
	for _, c := range []struct{ method, host, path, want string }{
		{"GET", "web", "/a b", "200"},
		{"GET /admin?", "web", "/", "400"},
		{"GET", "web", "/?a b", "400"},
		{"GET", "web other", "/", "400"},
	} {
		client.Send(c.method, c.host, c.path)
		wantPrefix(t, client.Receive(), c.want)
	}
}

// lenientPod answers 200 to anything.
func lenientPod(t *testing.T) net.Listener {
	listener := listen(t)
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			_, _ = io.WriteString(conn, "HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: 0\r\n\r\n")
			_, _ = io.Copy(io.Discard, conn)
			_ = conn.Close()
		}
	}()
	return listener
}

func TestARoutesTimeouts(t *testing.T) {
	t.Parallel()
	const short = 10 * time.Millisecond
	for _, c := range []struct {
		limits route.Limits
		body   io.Reader
	}{
		{route.Limits{Request: short}, nil},
		{route.Limits{BackendRequest: short}, nil},
		{route.Limits{Read: short}, nil},
		{route.Limits{Read: short}, io.LimitReader(zeros{}, 10)},
		{route.Limits{Send: short}, io.LimitReader(zeros{}, 1<<30)},
	} {
		f := newFixture(t, endpointAt("never accepts", listen(t)))
		f.setRule(route.HTTP, c.limits)
		f.update(func(s *State) { s.Settings.AccessLog = true })
		f.send(http.MethodPost, "/", c.body) // a client that is still sending may see a reset instead
		eventually(t, "the request is logged", func() bool { return f.log.String() != "" })
		if !strings.Contains(f.log.String(), `"status":504`) {
			t.Errorf("with %+v: %s", c.limits, f.log.String())
		}
	}
}

type zeros struct{}

func (zeros) Read(p []byte) (int, error) {
	clear(p)
	return len(p), nil
}

// pipeListener has one connection, in memory, so that a fake clock can run.
type pipeListener struct {
	conn net.Conn
	port int
}

func (l *pipeListener) Accept() (conn net.Conn, err error) {
	conn, l.conn = l.conn, nil
	if conn == nil {
		return nil, net.ErrClosed
	}
	return conn, nil
}

func (l *pipeListener) Addr() net.Addr { return &net.TCPAddr{Port: l.port} }

func (l *pipeListener) Close() error { return nil }

func TestSlowClientsAreCutOff(t *testing.T) {
	const get = "GET / HTTP/1.1\r\nHost: web\r\n\r\n"
	for name, c := range map[string]struct {
		secure, deaf bool
		sends, gets  string
		after        time.Duration
	}{
		"silent":           {after: headerTimeout},
		"no handshake":     {secure: true, after: headerTimeout},
		"half a header":    {sends: "GET / HTTP/1.1\r\nHost: web\r\n", after: headerTimeout},
		"idle":             {sends: get, gets: "HTTP/1.1 503", after: idleTimeout},
		"takes no answer":  {sends: get, deaf: true, after: writeTimeout},
		"idle with HTTP/2": {sends: "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\x00\x00\x00\x04\x00\x00\x00\x00\x00", after: idleTimeout},
		"half a body": {
			sends: "PUT / HTTP/1.1\r\nHost: web\r\nContent-Length: 9\r\n\r\nhalf", gets: "HTTP/1.1 408", after: bodyTimeout,
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				state, port := stateOf(), 80
				if c.secure {
					state.Settings.HTTPSPort, port = 443, 443
				}
				p := New(state, io.Discard)
				client, server := net.Pipe()
				_ = p.Serve(&pipeListener{server, port})
				var received lockedBuffer
				if !c.deaf {
					go func() { _, _ = io.Copy(&received, client) }()
				}
				go func() { _, _ = io.WriteString(client, c.sends) }()
				time.Sleep(c.after - time.Second)
				early := p.Metrics().Connections
				time.Sleep(lingerTimeout + 2*time.Second)
				if late := p.Metrics().Connections; early != 1 || late != 0 {
					t.Errorf("%d connections just before %v, and %d just after", early, c.after, late)
				}
				wantPrefix(t, received.String(), c.gets)
			})
		})
	}
}

func TestABodyThatTricklesIsCutOff(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := New(stateOf(), io.Discard)
		client, server := net.Pipe()
		_ = p.Serve(&pipeListener{server, 80})
		var received lockedBuffer
		go func() { _, _ = io.Copy(&received, client) }()
		began := time.Now()
		_, err := io.WriteString(client, "PUT / HTTP/1.1\r\nHost: web\r\nContent-Length: 1000\r\n\r\n")
		for ; err == nil; time.Sleep(time.Second) {
			_, err = io.WriteString(client, "x")
		}
		wantPrefix(t, received.String(), "HTTP/1.1 408")
		if took := time.Since(began); took > bodyTimeout+5*time.Second {
			t.Errorf("it took %v", took)
		}
	})
}

func TestWaitingRequestsTakeAtMostHalfOfTheLimit(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.setBackend(Backend{Replacing: true})
	f.update(func(s *State) { s.Settings.MaxConnections = 2 })
	waiting := f.start(func() string { return f.get("/") })
	eventually(t, "the request waits", func() bool { return f.proxy.waiting.Load() == 1 })
	wantPrefix(t, f.get("/"), "503 503 no pod is ready")
	f.setBackend(Backend{Endpoints: []Endpoint{echoPod(t, "a")}})
	wantPrefix(t, <-waiting, "200 a")
}

func TestAPodsBadResponseIsA502AndItsConnectionIsClosed(t *testing.T) {
	t.Parallel()
	const upgrade = "Connection: Upgrade\nUpgrade: websocket\n"
	for _, c := range []struct{ asks, response string }{
		{"", "SSH-2.0-OpenSSH\r\n"},
		{"", "HTTP/1.1 099 Low\r\n\r\n"},
		{"", "HTTP/1.1 200 OK\r\nLarge: " + strings.Repeat("x", maxResponseHeaderBytes) + "\r\n\r\n"},
		{"", "HTTP/1.1 101 Switching Protocols\r\n\r\n"},
		{upgrade, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: other\r\n\r\n"},
	} {
		listener := listen(t)
		f := newFixture(t, endpointAt("a", listener))
		answer := f.start(func() string { return f.raw("GET / HTTP/1.1\nHost: web\n" + c.asks + "\n") })
		conn, _ := listener.Accept()
		_, _ = io.WriteString(conn, c.response)
		wantPrefix(t, <-answer, "502")
		_, _ = io.Copy(io.Discard, conn) // until the proxy closes it
		_ = conn.Close()
	}
}
