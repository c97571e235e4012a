package main

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"maps"
	"net"
	"net/http"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"berth/agent/agenttest"
	"berth/agent/api"
	"berth/agent/client"
	"berth/cmd/berth/internal/clitest"
	"berth/cmd/berth/internal/cmdline"
	"berth/cmd/berth/internal/workload"
	"berth/specs"
)

// sample is an object of one kind on a fake node, for TestEveryKind. Commands run in this process, on a fake clock.
type sample struct {
	t    *testing.T
	node clitest.Node
	kind *specs.Kind
	key  specs.Key
	// ref is TYPE/NAME.
	ref string

	delayed sync.WaitGroup // see after
}

func samplePath(kind *specs.Kind) string {
	return "../../specs/testdata/kinds/" + kind.Singular() + ".yaml"
}

// settle lets the agent finish what it is doing.
func settle() { time.Sleep(2 * time.Minute) }

// newSample applies a kind's sample. For a kind that only the agent writes, it applies all
// samples and takes an object that results.
func newSample(t *testing.T, node clitest.Node, kind *specs.Kind) *sample {
	connect = func(string) *client.Client { return client.New(node.Pipe.Dial) }
	t.Cleanup(func() { connect = client.AtSocket })
	s := &sample{t: t, node: node, kind: kind, key: kind.Key("default", "sample")}
	if kind.Internal {
		s.berth("apply", "-f", filepath.Dir(samplePath(kind)))
		settle()
		objects, err := node.Client.List(t.Context(), client.Query{Kind: kind, Namespace: "default"})
		if err != nil || len(objects) == 0 {
			t.Fatalf("no sample in specs/testdata/kinds leads to a %s: %v", kind.Kind, err)
		}
		s.key = specs.KeyOf(objects[0])
	} else {
		s.berth("apply", "-f", samplePath(kind))
		settle()
	}
	s.ref = kind.Singular() + "/" + s.key.Name
	return s
}

func (s *sample) try(args ...string) (stdout, stderr string, err error) {
	var out, errOut strings.Builder
	app := newApp()
	app.Writer, app.ErrWriter = &out, &errOut
	line, err := cmdline.FlagsFirst(app, objectFlags(), append([]string{"berth"}, args...))
	if err == nil {
		err = app.RunContext(s.t.Context(), line)
	}
	return out.String(), errOut.String(), err
}

// berth runs a command that must succeed, and returns its output.
func (s *sample) berth(args ...string) string {
	s.t.Helper()
	stdout, stderr, err := s.try(args...)
	if err != nil {
		s.t.Fatalf("berth %s: %v\n%s%s", strings.Join(args, " "), err, stdout, stderr)
	}
	return stdout
}

func (s *sample) prints(want string, args ...string) {
	s.t.Helper()
	s.contains(s.berth(args...), want)
}

func (s *sample) refuses(want string, args ...string) {
	s.t.Helper()
	if _, _, err := s.try(args...); err == nil || !strings.Contains(err.Error(), want) {
		s.t.Errorf("berth %s: got the error %v, want one with %q", strings.Join(args, " "), err, want)
	}
}

// diff returns the output of a diff that must find a change.
func (s *sample) diff(file string) string {
	s.t.Helper()
	stdout, _, err := s.try("diff", "-f", file)
	if !errors.Is(err, errDiffers) {
		s.t.Errorf("diff found no change: %v", err)
	}
	return stdout
}

func (s *sample) contains(text, want string) {
	s.t.Helper()
	if !strings.Contains(text, want) {
		s.t.Errorf("%q is not in:\n%s", want, text)
	}
}

func equal[T comparable](s *sample, what string, got, want T) {
	s.t.Helper()
	if got != want {
		s.t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func (s *sample) file(content string) string {
	name := filepath.Join(s.t.TempDir(), "manifest.yaml")
	must(s.t, os.WriteFile(name, []byte(content), 0o600))
	return name
}

func (s *sample) get() specs.Object {
	s.t.Helper()
	obj, err := s.node.Client.Get(s.t.Context(), s.key)
	must(s.t, err)
	return obj
}

func (s *sample) pods() []*corev1.Pod {
	pods, err := workload.Pods(s.t.Context(), s.node.Client, s.get())
	must(s.t, err)
	return pods
}

// image is the one in the sample's own spec.
func (s *sample) image() string {
	spec, _, _ := specs.PodSpecOf(s.get())
	return spec.Containers[0].Image
}

// podImages lists the images of the sample's pods, each once.
func (s *sample) podImages() string {
	images := map[string]bool{}
	for _, pod := range s.pods() {
		images[pod.Spec.Containers[0].Image] = true
	}
	return strings.Join(slices.Sorted(maps.Keys(images)), ",")
}

// starts counts the containers that the node has ever started.
func (s *sample) starts() (n int) {
	s.node.Runtime.Do(func(w *agenttest.World) { n = w.Starts })
	return n
}

func (s *sample) root(version string) string { return path.Join(path.Dir(api.Root(s.kind)), version) }

// path is the sample's own, in a version of the API.
func (s *sample) path(version string) string {
	if s.kind.NodeWide {
		return path.Join(s.root(version), s.kind.Resource, s.key.Name)
	}
	return path.Join(s.root(version), "namespaces", s.key.Namespace, s.kind.Resource, s.key.Name)
}

var mergePatch = []string{"Content-Type", "application/merge-patch+json"}

// request calls the API. header is empty, or a name and a value.
func (s *sample) request(method, path, body string, header ...string) (code int, answer string) {
	request, err := http.NewRequestWithContext(s.t.Context(), method, "http://node"+path, strings.NewReader(body))
	must(s.t, err)
	if len(header) > 0 {
		request.Header.Set(header[0], header[1])
	}
	transport := &http.Transport{
		DisableKeepAlives: true,
		DialContext:       func(ctx context.Context, _, _ string) (net.Conn, error) { return s.node.Pipe.Dial(ctx) },
	}
	response, err := transport.RoundTrip(request)
	must(s.t, err)
	text, err := io.ReadAll(response.Body)
	must(s.t, errors.Join(err, response.Body.Close()))
	return response.StatusCode, string(text)
}

func getJSON[T any](s *sample, path string, header ...string) (value T) {
	s.t.Helper()
	code, body := s.request("GET", path, "", header...)
	if code != http.StatusOK {
		s.t.Fatalf("GET %s: %d: %s", path, code, body)
	}
	must(s.t, json.Unmarshal([]byte(body), &value))
	return value
}
