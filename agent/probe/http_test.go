package probe_test

import (
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"berth/agent/probe"
)

// recorder is a server that keeps a line for each request.
type recorder struct {
	mu   sync.Mutex
	last string
}

func (s *recorder) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var headers strings.Builder
	_ = r.Header.Write(&headers)
	s.mu.Lock()
	s.last = fmt.Sprintln(r.Proto, r.URL.Path, strings.Join(strings.Fields(headers.String()), " "))
	s.mu.Unlock()
	switch r.URL.Path {
	case "/far":
		http.Redirect(w, r, "http://localhost:1/", http.StatusFound)
	case "/loop":
		http.Redirect(w, r, "/loop", http.StatusFound)
	case "/cut":
		w.Header().Set("Content-Length", "50")
	case "/broken":
		w.WriteHeader(http.StatusInternalServerError)
	}
}

func (s *recorder) take() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	defer func() { s.last = "" }()
	return strings.TrimSpace(s.last)
}

// Except for HTTP/2, the requests and outcomes are those that a kubelet 1.34 gave.
func TestHTTPProbesAndHooksAreTheKubelets(t *testing.T) {
	var seen recorder
	plain, secure := httptest.NewServer(&seen), httptest.NewUnstartedServer(&seen)
	defer plain.Close()
	secure.EnableHTTP2, secure.TLS = true, &tls.Config{NextProtos: []string{"h2", "http/1.1"}}
	secure.Config.ErrorLog = log.New(io.Discard, "", 0)
	secure.StartTLS()
	defer secure.Close()
	get := func(scheme corev1.URIScheme, at *httptest.Server, path string, headers ...string) *corev1.HTTPGetAction {
		action := &corev1.HTTPGetAction{Scheme: scheme, Path: path, Port: intstr.FromInt(at.Listener.Addr().(*net.TCPAddr).Port)}
		for _, header := range headers {
			name, value, _ := strings.Cut(header, "=")
			action.HTTPHeaders = append(action.HTTPHeaders, corev1.HTTPHeader{Name: name, Value: value})
		}
		return action
	}
	const (
		probed = "Accept: */* Connection: close User-Agent: kube-probe/1.34"
		hooked = "Accept: */* Accept-Encoding: gzip User-Agent: kube-lifecycle/1.34"
	)
	for name, test := range map[string]struct {
		isHook           bool
		get              *corev1.HTTPGetAction
		outcome, request string
	}{
		"probe":                    {false, get("HTTP", plain, "/"), "passes", "HTTP/1.1 / " + probed},
		"empty headers":            {false, get("HTTP", plain, "/", "accept=", "user-agent="), "passes", "HTTP/1.1 / Connection: close"},
		"probe sent elsewhere":     {false, get("HTTP", plain, "/far"), "warns", "HTTP/1.1 /far " + probed},
		"probe in a loop":          {false, get("HTTP", plain, "/loop", "Referer=x"), "fails", "HTTP/1.1 /loop Accept: */* Connection: close Referer: x User-Agent: kube-probe/1.34"},
		"probe with half a body":   {false, get("HTTP", plain, "/cut"), "has no result", "HTTP/1.1 /cut " + probed},
		"probe of HTTP/2":          {false, get("HTTPS", secure, "/"), "passes", "HTTP/2.0 / Accept: */* User-Agent: kube-probe/1.34"},
		"probe never falls back":   {false, get("HTTPS", plain, "/"), "fails", ""},
		"hook with any status":     {true, get("HTTP", plain, "/broken"), "passes", "HTTP/1.1 /broken " + hooked},
		"hook with half a body":    {true, get("HTTP", plain, "/cut"), "passes", "HTTP/1.1 /cut " + hooked},
		"hook sent elsewhere":      {true, get("HTTP", plain, "/far"), "passes", "HTTP/1.1 /far " + hooked},
		"hook over TLS":            {true, get("HTTPS", secure, "/"), "passes", "HTTP/1.1 / " + hooked},
		"hook that must fall back": {true, get("HTTPS", plain, "/", "Authorization=x", "X-A=b"), "warns", "HTTP/1.1 / " + hooked + " X-A: b"},
	} {
		outcome := "passes"
		target := probe.Target{PodIP: "127.0.0.1", Warn: func(string) { outcome = "warns" }}
		check := target.Probe(&corev1.Probe{ProbeHandler: corev1.ProbeHandler{HTTPGet: test.get}})
		if test.isHook {
			check = target.Hook(test.get)
		}
		err := check(t.Context())
		if errors.Is(err, probe.ErrCannotProbe) {
			outcome = "has no result"
		} else if err != nil {
			outcome = "fails"
		}
		if diff := cmp.Diff([]string{test.outcome, test.request}, []string{outcome, seen.take()}); diff != "" {
			t.Errorf("%s: %v (-want +got):\n%s", name, err, diff)
		}
	}
}
