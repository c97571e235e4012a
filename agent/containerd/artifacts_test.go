package containerd

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	testregistry "github.com/google/go-containerregistry/pkg/registry"

	"berth/internal/artifact"
)

// tokenRegistry wants a token, which it gives for the password "right".
type tokenRegistry struct {
	open http.Handler

	mu         sync.Mutex
	requests   []string
	token      string
	retryAfter string
}

func (r *tokenRegistry) ServeHTTP(w http.ResponseWriter, request *http.Request) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.requests = append(r.requests, request.Method+" "+request.URL.Path)
	switch {
	case r.retryAfter != "":
		w.Header().Set("Date", "Thu, 01 Jan 2037 00:00:00 GMT")
		w.Header().Set("Retry-After", r.retryAfter)
		w.WriteHeader(http.StatusTooManyRequests)
	case request.URL.Path == "/token" && request.FormValue("password") == "right":
		_, _ = fmt.Fprintf(w, `{"access_token": %q}`, r.token)
	case request.Header.Get("Authorization") != "Bearer "+r.token:
		w.Header().Set("WWW-Authenticate", fmt.Sprintf(`Bearer realm="http://%s/token"`, request.Host))
		w.WriteHeader(http.StatusUnauthorized)
	default:
		r.open.ServeHTTP(w, request)
	}
}

// next changes the registry, and returns the requests since the last call.
func (r *tokenRegistry) next(token, retryAfter string) (requests []string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	requests, r.requests, r.token, r.retryAfter = r.requests, nil, token, retryAfter
	return requests
}

func TestArtifactsThroughAMirrorWithTokens(t *testing.T) {
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	registry := &tokenRegistry{open: testregistry.New(testregistry.Logger(log.New(io.Discard, "", 0))), token: "1"}
	server := httptest.NewServer(registry)
	defer server.Close()
	dir := t.TempDir()
	write := func(name, text string) { must(os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600)) }
	must(os.Mkdir(filepath.Join(dir, "registry.test"), 0o700))
	write("registry.test/hosts.toml", fmt.Sprintf("server = %q\n", server.URL))
	login := func(password string) {
		write("config.json", fmt.Sprintf(`{"auths": {%q: {"username": "me", "password": %q}}}`, server.URL, password))
	}
	client := NewArtifacts(Options{DockerConfig: filepath.Join(dir, "config.json"), HostsDir: dir, PullTimeout: time.Minute})
	site := artifact.Reference{Host: "registry.test", Path: "site", Tag: "stable"}

	login("wrong")
	if _, err := client.Resolve(t.Context(), site); err == nil || !strings.Contains(err.Error(), "401") {
		t.Errorf("with a wrong password: %v", err)
	}
	login("right")
	if _, err := client.Resolve(t.Context(), site); !errors.Is(err, artifact.ErrNotFound) {
		t.Errorf("before the push: %v", err)
	}
	for _, text := range []string{"one", "two", "two", "one"} {
		pushed, err := artifact.Artifact{Archive: []byte(text)}.Push(t.Context(), client, site)
		must(err)
		resolved, err := client.Resolve(t.Context(), site)
		must(err)
		pulled, err := artifact.Pull(t.Context(), client, site, resolved)
		must(err)
		if resolved.Digest != pushed || string(pulled.Archive) != text {
			t.Errorf("pushed %q as %s, and pulled %q as %s", text, pushed, pulled.Archive, resolved.Digest)
		}
	}

	registry.next("2", "") // the token has expired
	_, err := client.Resolve(t.Context(), site)
	must(err)
	registry.next("2", "")
	_, err = client.Resolve(t.Context(), site)
	must(err)
	if got := registry.next("2", ""); !slices.Equal(got, []string{"HEAD /v2/site/manifests/stable"}) {
		t.Errorf("a poll has made the requests %q", got)
	}

	for header, want := range map[string]time.Duration{"90": 90 * time.Second, "Thu, 01 Jan 2037 00:05:00 GMT": 5 * time.Minute, "soon": 0} {
		registry.next("2", header)
		_, err := client.Resolve(t.Context(), site)
		throttled, ok := errors.AsType[artifact.ThrottledError](err)
		if requests := registry.next("2", ""); !ok || throttled.RetryAfter != want || len(requests) != 1 {
			t.Errorf("Retry-After: %s: got %#v after the requests %q", header, err, requests)
		}
	}
}

// barePageListener's connections refuse a TLS handshake as Python's server does, with no status line.
type barePageListener struct{ net.Listener }

type barePageConn struct{ net.Conn }

func (l barePageListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	return barePageConn{conn}, err
}

func (c barePageConn) Write(p []byte) (int, error) {
	return c.Conn.Write(bytes.Replace(p, []byte("HTTP/1.1 400"), []byte("<html>error "), 1))
}

func TestPlainHTTPIsOnlyForAHostThatMaySpeakIt(t *testing.T) {
	server := httptest.NewUnstartedServer(http.NotFoundHandler())
	server.Listener = barePageListener{server.Listener}
	server.Start()
	defer server.Close()
	address, dir := server.Listener.Addr().String(), t.TempDir()
	hosts := fmt.Sprintf("server = %q\n", "https://"+address)
	if err := errors.Join(os.Mkdir(dir+"/registry.test", 0o700), os.WriteFile(dir+"/registry.test/hosts.toml", []byte(hosts), 0o600)); err != nil {
		t.Fatal(err)
	}
	client := NewArtifacts(Options{HostsDir: dir, PullTimeout: time.Minute})
	for host, want := range map[string]string{address: "does not have it", "registry.test": "HTTP response to HTTPS client"} {
		_, err := client.Resolve(t.Context(), artifact.Reference{Host: host, Path: "site", Tag: "stable"})
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", host, err, want)
		}
	}
}
