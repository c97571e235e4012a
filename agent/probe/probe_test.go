package probe_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"berth/agent/probe"
)

// transcript probes for a minute, and returns what was reported when.
func transcript(t *testing.T, p probe.Prober, result func(age time.Duration) error) (lines []string) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		began := time.Now()
		say := func(what string) {
			lines = append(lines, fmt.Sprintf("%.1f %s", time.Since(began).Seconds(), what))
		}
		p.Check = func(context.Context) error { return result(time.Since(began)) }
		p.Changed = func(ready bool) { say(fmt.Sprint("ready=", ready)) }
		p.Failed = func(error) { say("failed") }
		p.Run(ctx)
	})
	return lines
}

func passesDuring(from, to time.Duration, otherwise error) func(time.Duration) error {
	return func(age time.Duration) error {
		if age >= from && age < to {
			return nil
		}
		return otherwise
	}
}

func TestSchedule(t *testing.T) {
	refused := errors.New("refused")
	spec := func(delay, successes int32) *corev1.Probe {
		return &corev1.Probe{InitialDelaySeconds: delay, PeriodSeconds: 10, TimeoutSeconds: 1, SuccessThreshold: successes, FailureThreshold: 2}
	}
	for name, test := range map[string]struct {
		prober probe.Prober
		result func(time.Duration) error
		want   string
	}{
		"a quick start is seen quickly, and its failures do not count": {
			probe.Prober{Spec: spec(0, 1)}, passesDuring(80*time.Millisecond, time.Hour, refused), "0.1 ready=true",
		},
		"the initial delay holds": {probe.Prober{Spec: spec(7, 1)}, passesDuring(0, time.Hour, nil), "7.0 ready=true"},
		"the delay runs from the container's start": {
			probe.Prober{Spec: spec(7, 1), Age: 5 * time.Second}, passesDuring(0, time.Hour, nil), "2.0 ready=true",
		},
		"successes are a period apart": {probe.Prober{Spec: spec(0, 3)}, passesDuring(0, time.Hour, nil), "20.0 ready=true"},
		"failures add up to the threshold": {
			probe.Prober{Spec: spec(0, 1), Ready: true}, passesDuring(0, 35*time.Second, refused), "40.0 failed, 50.0 ready=false, 50.0 failed",
		},
		"a check that cannot be made changes nothing": {
			probe.Prober{Spec: spec(0, 1), Ready: true}, passesDuring(0, 0, probe.ErrInconclusive), "",
		},
	} {
		t.Run(name, func(t *testing.T) {
			lines := transcript(t, test.prober, func(age time.Duration) error {
				if age >= 55*time.Second { // out of the way of the end
					return probe.ErrInconclusive
				}
				return test.result(age)
			})
			if got := strings.Join(lines, ", "); got != test.want {
				t.Errorf("got %q, want %q", got, test.want)
			}
		})
	}
}

func TestOverNetwork(t *testing.T) {
	handler := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.RequestURI() {
		case "/ok?a=b":
		case "/headers":
			if r.Host != "web" || r.Header.Get("X-Token") != "t" || !strings.HasPrefix(r.UserAgent(), "kube-probe/") {
				w.WriteHeader(http.StatusForbidden)
			}
		case "/near":
			http.Redirect(w, r, "/gone", http.StatusFound)
		case "/far":
			http.Redirect(w, r, "http://localhost:1/", http.StatusFound)
		default:
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	})
	plain, secure := httptest.NewServer(handler), httptest.NewTLSServer(handler)
	defer plain.Close()
	defer secure.Close()
	port := func(s *httptest.Server) int32 { return int32(s.Listener.Addr().(*net.TCPAddr).Port) }
	container := &corev1.Container{Name: "app", Ports: []corev1.ContainerPort{{Name: "http", ContainerPort: port(plain)}}}
	target := probe.Target{Container: container, PodIP: "127.0.0.1", Warn: func(string) {}}
	get := func(path string, headers ...corev1.HTTPHeader) corev1.ProbeHandler {
		return corev1.ProbeHandler{HTTPGet: &corev1.HTTPGetAction{Scheme: "HTTP", Path: path, Port: intstr.FromString("http"), HTTPHeaders: headers}}
	}
	tcp := func(port intstr.IntOrString) corev1.ProbeHandler {
		return corev1.ProbeHandler{TCPSocket: &corev1.TCPSocketAction{Port: port}}
	}
	for name, test := range map[string]struct {
		handler corev1.ProbeHandler
		want    string
	}{
		"query, no slash":  {get("ok?a=b"), "<nil>"},
		"headers":          {get("/headers", corev1.HTTPHeader{Name: "host", Value: "web"}, corev1.HTTPHeader{Name: "x-token", Value: "t"}), "<nil>"},
		"bad status":       {get("/"), "HTTP probe failed with statuscode: 503"},
		"local redirect":   {get("/near"), "HTTP probe failed with statuscode: 503"},
		"foreign redirect": {get("/far"), "<nil>"},
		"https":            {corev1.ProbeHandler{HTTPGet: &corev1.HTTPGetAction{Scheme: "HTTPS", Path: "/ok?a=b", Port: intstr.FromInt32(port(secure))}}, "<nil>"},
		"tcp":              {tcp(intstr.FromString("http")), "<nil>"},
		"unknown port":     {tcp(intstr.FromString("db")), `it cannot be tried: container "app" has no port named "db"`},
	} {
		err := target.Probe(&corev1.Probe{ProbeHandler: test.handler})(t.Context())
		if got := fmt.Sprint(err); got != test.want {
			t.Errorf("%s: got %s, want %s", name, got, test.want)
		}
	}
}
