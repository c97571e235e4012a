package proxy

import (
	"bufio"
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"testing"

	"github.com/coder/websocket"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"

	"berth/agent/internal/ingress/route"
)

func TestWhatThePodReceives(t *testing.T) {
	t.Parallel()
	f := newFixture(t, startPod(t, "a", func(w http.ResponseWriter, r *http.Request) {
		_, _ = fmt.Fprint(w, r.Host, " ", r.RequestURI, "\r\n")
		_ = r.Header.Write(w)
	}))
	const request = `GET /a%2Fb/%C3%A9?q=1;x=%zz HTTP/1.1
Host: web.test:8080
X-Forwarded-For: 203.0.113.1, 192.0.2.9
X-Forwarded-For: 10.0.0.1
X-Forwarded-Proto: https
X-Forwarded-Host: shop.test
X-Forwarded-Prefix: /shop
X_Forwarded_For: 192.0.2.1
X-Real-IP: 192.0.2.1
Forwarded: for=192.0.2.9
Proxy: http://192.0.2.1
Connection: Upgrade, X-Forwarded-Port
Upgrade: h2c

`
	check := func(want string) {
		t.Helper()
		want = "200 web.test:8080 /a%2Fb/%C3%A9?q=1;x=%zz" + want
		if got := strings.ReplaceAll(f.raw(request), "\r", ""); got != want {
			t.Errorf("got:\n%s\nwant:\n%s", got, want)
		}
	}
	check(`
X-Forwarded-For: 127.0.0.1
X-Forwarded-Host: web.test:8080
X-Forwarded-Port: 8080
X-Forwarded-Proto: http
X-Real-Ip: 127.0.0.1
`)
	proxies := []netip.Prefix{netip.MustParsePrefix("127.0.0.1/32"), netip.MustParsePrefix("10.0.0.0/8")}
	f.update(func(s *State) { s.Settings.TrustedProxies = proxies })
	check(`
Forwarded: for=192.0.2.9
X-Forwarded-For: 203.0.113.1, 192.0.2.9, 10.0.0.1, 127.0.0.1
X-Forwarded-Host: shop.test
X-Forwarded-Port: 8080
X-Forwarded-Prefix: /shop
X-Forwarded-Proto: https
X-Real-Ip: 192.0.2.9
`)
}

func TestResponsesArePassedOnAsTheyAre(t *testing.T) {
	t.Parallel()
	more := make(chan struct{})
	f := newFixture(t, startPod(t, "a", func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(http.StatusEarlyHints)
		w.Header()["Content-Type"] = nil
		w.Header().Set("Content-Length", "12")
		_, _ = io.WriteString(w, "<html>")
		_ = http.NewResponseController(w).Flush()
		<-more
		panic(http.ErrAbortHandler)
	}))
	_, reader := f.dial("GET / HTTP/1.1\nHost: web\n\n")
	wantPrefix(t, summarize(http.ReadResponse(reader, nil)), "103")
	response, err := http.ReadResponse(reader, nil)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = response.Body.Close() }()
	_, err = io.ReadFull(response.Body, make([]byte, len("<html>")))
	close(more)
	if guess := response.Header.Get("Content-Type"); err != nil || guess != "" {
		t.Errorf("the first part came with the error %v and the type %q", err, guess)
	}
	if _, err := io.ReadAll(response.Body); err == nil {
		t.Error("a response that was cut short looks whole")
	}
}

func TestAnHTTP10ClientGetsOnlyTheFinalResponse(t *testing.T) {
	t.Parallel()
	f := newFixture(t, startPod(t, "a", func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(http.StatusEarlyHints)
	}))
	wantPrefix(t, f.raw("GET / HTTP/1.0\n\n"), "200")
}

func TestAResponseNamesAServer(t *testing.T) {
	t.Parallel()
	f := newFixture(t, startPod(t, "a", func(w http.ResponseWriter, r *http.Request) {
		w.Header()["Server"] = r.URL.Query()["server"]
	}))
	for path, want := range map[string]string{"/": "berth", "/?server=own": "own"} {
		response, err := f.client.Get(f.url(path))
		wantPrefix(t, summarize(response, err), "200")
		wantPrefix(t, response.Header.Get("Server"), want)
	}
}

func echoLines(w http.ResponseWriter, r *http.Request) {
	control := http.NewResponseController(w)
	_ = control.EnableFullDuplex()
	_, _ = fmt.Fprintln(w, r.Proto)
	_ = control.Flush()
	for lines := bufio.NewScanner(r.Body); lines.Scan(); {
		_, _ = fmt.Fprintln(w, lines.Text())
		_ = control.Flush()
	}
	w.Header().Set(http.TrailerPrefix+"Outcome", "done")
}

func TestStreamsInBothDirections(t *testing.T) {
	t.Parallel()
	for _, pod := range []struct {
		protocol route.Protocol
		speaks   string
	}{{route.HTTP, "HTTP/1.1"}, {route.H2C, "HTTP/2.0"}, {route.HTTPS, "HTTP/1.1"}, {route.HTTPS, "HTTP/2.0"}} {
		server := httptest.NewUnstartedServer(http.HandlerFunc(echoLines))
		t.Cleanup(server.Close)
		server.EnableHTTP2 = pod.speaks == "HTTP/2.0"
		if pod.protocol == route.HTTPS {
			server.StartTLS()
		} else {
			server.Config.Protocols = &http.Protocols{}
			server.Config.Protocols.SetHTTP1(!server.EnableHTTP2)
			server.Config.Protocols.SetUnencryptedHTTP2(server.EnableHTTP2)
			server.Start()
		}
		f := newFixture(t, endpointAt("a", server.Listener))
		f.setRule(pod.protocol, route.Limits{})
		f.update(func(s *State) { s.Fallback = new(selfSigned(t, "any")) })
		t.Run(string(pod.protocol)+" "+pod.speaks, func(t *testing.T) {
			converse(t, f.client, f.url("/"), "HTTP/1.1", pod.speaks)
			http2 := &http.Transport{ForceAttemptHTTP2: true, TLSClientConfig: &tls.Config{InsecureSkipVerify: true}}
			defer http2.CloseIdleConnections()
			converse(t, &http.Client{Transport: http2}, "https://"+f.secure.Addr().String(), "HTTP/2.0", pod.speaks)
		})
	}
}

func converse(t *testing.T, client *http.Client, url, clientSpeaks, podSpeaks string) {
	body, say := io.Pipe()
	defer func() { _ = say.Close() }()
	response, err := client.Post(url, "text/plain", body)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = response.Body.Close() }()
	wantPrefix(t, response.Proto, clientSpeaks)
	reader := bufio.NewReader(response.Body)
	line, _ := reader.ReadString('\n')
	wantPrefix(t, line, podSpeaks)
	for _, word := range []string{"one\n", "two\n"} {
		_, _ = io.WriteString(say, word)
		line, _ = reader.ReadString('\n')
		wantPrefix(t, line, word)
	}
	_ = say.Close()
	_, _ = io.Copy(io.Discard, reader)
	wantPrefix(t, response.Trailer.Get("Outcome"), "done")
}

func TestGRPC(t *testing.T) {
	t.Parallel()
	listener, server, service := listen(t), grpc.NewServer(), health.NewServer()
	healthpb.RegisterHealthServer(server, service)
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	f := newFixture(t, endpointAt("a", listener), deadPod(t, "dead"))
	f.setRule(route.H2C, route.Limits{})
	f.update(func(s *State) { s.Fallback = new(selfSigned(t, "any")) })
	for address, security := range map[string]credentials.TransportCredentials{
		f.plain.Addr().String():  insecure.NewCredentials(),
		f.secure.Addr().String(): credentials.NewTLS(&tls.Config{InsecureSkipVerify: true}),
	} {
		conn, _ := grpc.NewClient(address, grpc.WithTransportCredentials(security))
		t.Cleanup(func() { _ = conn.Close() })
		client := healthpb.NewHealthClient(conn)
		for range 100 { // such an error is a header alone, which must end the stream
			_, err := client.Check(t.Context(), &healthpb.HealthCheckRequest{Service: "unknown"})
			if status.Code(err) != codes.NotFound {
				t.Fatalf("got %v, want NotFound", err)
			}
		}
		service.SetServingStatus("", healthpb.HealthCheckResponse_SERVING)
		stream, err := client.Watch(t.Context(), &healthpb.HealthCheckRequest{})
		if err != nil {
			t.Fatal(err)
		}
		for _, want := range []string{"SERVING", "NOT_SERVING"} {
			update, err := stream.Recv()
			wantPrefix(t, fmt.Sprint(update.GetStatus(), " ", err), want)
			service.SetServingStatus("", healthpb.HealthCheckResponse_NOT_SERVING)
		}
	}
}

func TestAGRPCStreamHoldsItsPodWhileNewCallsGoToTheSuccessor(t *testing.T) {
	t.Parallel()
	start := func(name string, answer healthpb.HealthCheckResponse_ServingStatus) Endpoint {
		listener, server, service := listen(t), grpc.NewServer(), health.NewServer()
		service.SetServingStatus("", answer)
		healthpb.RegisterHealthServer(server, service)
		go func() { _ = server.Serve(listener) }()
		t.Cleanup(server.Stop)
		return endpointAt(name, listener)
	}
	f := newFixture(t, start("old", healthpb.HealthCheckResponse_NOT_SERVING))
	f.setRule(route.H2C, route.Limits{})
	conn, _ := grpc.NewClient(f.plain.Addr().String(), grpc.WithTransportCredentials(insecure.NewCredentials()))
	t.Cleanup(func() { _ = conn.Close() })
	client := healthpb.NewHealthClient(conn)
	watching, stopWatching := context.WithCancel(t.Context())
	defer stopWatching()
	stream, err := client.Watch(watching, &healthpb.HealthCheckRequest{})
	if err != nil {
		t.Fatal(err)
	}
	update, err := stream.Recv()
	wantPrefix(t, fmt.Sprint(update.GetStatus(), " ", err), "NOT_SERVING")

	f.setBackend(Backend{Replacing: true})
	call := f.start(func() string {
		answer, err := client.Check(t.Context(), &healthpb.HealthCheckRequest{})
		return fmt.Sprint(answer.GetStatus(), " ", err)
	})
	eventually(t, "the call waits", func() bool { return f.proxy.waiting.Load() == 1 })
	f.setBackend(Backend{Endpoints: []Endpoint{deadPod(t, "dead"), start("new", healthpb.HealthCheckResponse_SERVING)}})
	wantPrefix(t, <-call, "SERVING")
	ended, end := context.WithCancel(t.Context())
	end()
	if f.proxy.AwaitDrained(ended, "old") == nil {
		t.Error("a pod with an open stream is drained")
	}
	stopWatching()
	_ = f.proxy.AwaitDrained(t.Context(), "old")
}

func TestAWebSocketOutlastsItsPodsDrainAndItsRoutesTimeouts(t *testing.T) {
	t.Parallel()
	f := newFixture(t, startPod(t, "a", func(w http.ResponseWriter, r *http.Request) {
		if conn, err := websocket.Accept(w, r, nil); err == nil {
			stream := websocket.NetConn(context.Background(), conn, websocket.MessageText)
			_, _ = io.Copy(stream, stream)
		}
	}))
	f.setRule(route.HTTP, route.Limits{Request: f.state.Settings.Wait})
	conn, _, err := websocket.Dial(t.Context(), f.url("/"), nil) //nolint:bodyclose // the library closes it
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = conn.CloseNow() }()
	f.setBackend(Backend{})
	_ = f.proxy.AwaitDrained(t.Context(), "a")
	_ = conn.Write(t.Context(), websocket.MessageText, []byte("hello"))
	_, echo, _ := conn.Read(t.Context())
	wantPrefix(t, string(echo), "hello")
}

func TestTheRestOfAnUnwantedBodyIsNotARequest(t *testing.T) {
	t.Parallel()
	f := newFixture(t, startPod(t, "a", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Connection", "close")
		w.WriteHeader(http.StatusForbidden)
	}))
	conn, reader := f.dial("POST / HTTP/1.1\nHost: web\nContent-Length: 100000\n\nbegun")
	wantPrefix(t, summarize(http.ReadResponse(reader, nil)), "403")
	_, _ = io.WriteString(conn, "GET / HTTP/1.1\r\nHost: web\r\n\r\n")
	if rest, _ := io.ReadAll(reader); len(rest) > 0 {
		t.Errorf("a second response came: %q", rest)
	}
}
