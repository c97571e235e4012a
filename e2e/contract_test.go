package e2e

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"berth/agent/agenttest"
	"berth/agent/pod"
)

type runtime interface {
	pod.Runtime
	pod.ShimKiller
	Import(context.Context, io.Reader) ([]pod.Image, error)
}

// TestTheFakeRuntimeBehavesAsTheRealOne checks both against the behaviour that the workers rely on.
func TestTheFakeRuntimeBehavesAsTheRealOne(t *testing.T) {
	onBareHost(t, func(h *host) {
		contract(h, agenttest.NewRuntime(), strings.NewReader("localhost/demo:v1"))

		actual := h.startRuntime()
		archive, err := os.Open(filepath.Join(buildDir, "images.tar"))
		h.must(err)
		contract(h, actual, archive)
	})
}

func contract(h *host, r runtime, archive io.Reader) {
	h.Logf("with %T", r)
	ctx := h.Context()
	wantError := func(err, want error) {
		h.Helper()
		if !errors.Is(err, want) {
			h.Fatalf("got %v, want %v", err, want)
		}
	}
	inspect := func() pod.Container {
		h.Helper()
		c, err := r.Inspect(ctx, "c")
		h.must(err)
		return c
	}
	var events atomic.Int32
	subscribed := make(chan struct{})
	go func() { _ = r.Watch(ctx, func() { close(subscribed) }, func(string) { events.Add(1) }) }()
	<-subscribed

	config := pod.Config{
		ID: "c", Image: "localhost/demo:v1", LogPath: h.write("100% odd/log", ""), Command: []string{agenttest.MissingCommand},
		Labels: map[string]string{"kept": "1", "gone": "1"}, Note: pod.Checkpoint{Pod: &corev1.Pod{}, Container: "app"},
	}
	_, err := r.Image(ctx, config.Image)
	wantError(err, pod.ErrNotFound)
	wantError(r.Create(ctx, config), pod.ErrNotFound)
	_, err = r.Import(ctx, archive)
	h.must(err)
	image, err := r.Image(ctx, config.Image)
	h.must(err)
	equal(h, "imported", image.Imported, true)

	wantError(r.Create(ctx, config), pod.ErrCannotRun)
	equal(h, "state after a failure", inspect().State, pod.Absent)
	h.must(r.Remove(ctx, "c"))

	config.Command = nil
	h.must(r.Create(ctx, config))
	equal(h, "state", inspect().State, pod.Created)
	h.must(errors.Join(r.Start(ctx, "c"), r.Start(ctx, "c")))
	equal(h, "state", inspect().State, pod.Running)

	checkpoint := config.Note
	checkpoint.Attempt = 7
	h.must(r.Annotate(ctx, "c", checkpoint, pod.LabelEdit{"gone": "", "a.b/c": "2"}))
	listed, err := r.List(ctx)
	h.must(err)
	equal(h, "containers", listed, []pod.Container{{ID: "c", Labels: map[string]string{"kept": "1", "a.b/c": "2"}, Note: &checkpoint}})

	h.must(r.Signal(ctx, "c", "SIGKILL"))
	eventually(h, "state", func() pod.State { return inspect().State }, pod.Exited)
	equal(h, "exit code", inspect().ExitCode, 137)
	h.must(errors.Join(r.Signal(ctx, "c", "SIGTERM"), r.Remove(ctx, "c"), r.Remove(ctx, "c"), r.Signal(ctx, "c", "SIGTERM")))
	_, err = r.Inspect(ctx, "c")
	wantError(err, pod.ErrNotFound)
	eventually(h, "an event for each creation, update, exit and removal", func() bool { return events.Load() >= 5 }, true)

	h.must(errors.Join(r.Create(ctx, config), r.Signal(ctx, "c", "SIGKILL")))
	eventually(h, "state, killed before its start", func() pod.State { return inspect().State }, pod.Exited)
	h.must(r.Remove(ctx, "c"))

	h.must(errors.Join(r.Create(ctx, config), r.Start(ctx, "c"), r.KillShim(ctx, "c")))
	equal(h, "state without its shim", inspect().State, pod.Absent)
	h.must(r.Remove(ctx, "c"))
}
