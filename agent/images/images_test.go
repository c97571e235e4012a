package images_test

import (
	"context"
	"errors"
	"maps"
	"path/filepath"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"berth/agent/agenttest"
	"berth/agent/images"
	"berth/agent/pod"
	"berth/store"
)

type problems map[string][]string

func (p problems) SetProblem(reason string, messages ...string) {
	p[reason] = messages
	if len(messages) == 0 {
		delete(p, reason)
	}
}

type failingRuntime struct {
	*agenttest.Runtime
	err error
}

func (r *failingRuntime) RemoveImage(ctx context.Context, name string) error {
	if r.err != nil {
		return r.err
	}
	return r.Runtime.RemoveImage(ctx, name)
}

func TestProblemsLastAsLongAsTheirCause(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		objects, err := store.Open(filepath.Join(t.TempDir(), "berth.db"), store.Boot{})
		if err != nil {
			t.Fatal(err)
		}
		defer func() { _ = objects.Close() }()
		runtime, current := &failingRuntime{agenttest.NewRuntime(), errors.New("broken")}, problems{}
		var warnings []string
		collector := images.Collector{Store: objects, Runtime: runtime, Problems: current}
		go collector.Run(t.Context(), func(reason, _ string) {
			warnings = append(warnings, reason)
		})
		after := func(change func(*agenttest.World), want ...string) {
			t.Helper()
			synctest.Wait()
			runtime.Do(change)
			time.Sleep(time.Minute)
			synctest.Wait()
			if got := slices.Sorted(maps.Keys(current)); !slices.Equal(got, want) {
				t.Fatalf("the problems are %v, want %v", current, want)
			}
		}
		after(func(w *agenttest.World) {
			clear(w.Images)
			for _, name := range "abcdefghij" { // each takes a tenth of the disk
				w.Images[string(name)] = pod.Image{Name: string(name), Pulled: name == 'a'}
			}
		}, "DiskPressure", "ImageGCFailed")
		after(func(*agenttest.World) { runtime.err = nil }, "DiskPressure")
		after(func(w *agenttest.World) { w.Away = true }, "DiskPressure")
		after(func(w *agenttest.World) {
			w.Away = false
			delete(w.Images, "b")
		})
		if !slices.Equal(warnings, []string{"ImageCollected"}) {
			t.Errorf("the warnings are %v", warnings)
		}
	})
}
