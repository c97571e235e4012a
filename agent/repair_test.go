package agent_test

import (
	"context"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"berth/agent/agenttest"
	"berth/agent/pod"
	"berth/agent/registry"
	"berth/specs"
	"berth/store"
)

func (h *host) storeVersion() (version uint64) {
	h.must(h.Store.Update(func(tx *store.Tx) error {
		version = tx.Version()
		return nil
	}))
	return version
}

func (h *host) wantNoWrites(during time.Duration) {
	h.t.Helper()
	before := h.storeVersion()
	h.Runtime.Do(func(w *agenttest.World) { w.Checkpoint = func() { h.t.Error("a container was changed") } })
	h.pass(during)
	h.Runtime.Do(func(w *agenttest.World) { w.Checkpoint = func() {} })
	equal(h, "the store's version", h.storeVersion(), before)
}

func TestAFailedRefreshOfAVolumeIsRetried(t *testing.T) {
	configMap := func(h *host, value string) { h.apply(coreYAML("ConfigMap", "c", "data: {a: "+value+"}")) }
	for name, tc := range map[string]struct {
		source string
		set    func(h *host, value string)
	}{
		"configMap": {"configMap: {name: c}", configMap},
		"projected": {"projected: {sources: [{configMap: {name: c}}]}", configMap},
		"secret": {"secret: {secretName: c}", func(h *host, value string) {
			h.apply(coreYAML("Secret", "c", "stringData: {a: "+value+"}"))
		}},
		"downwardAPI": {
			`downwardAPI: {items: [{path: a, fieldRef: {fieldPath: "metadata.labels['a']"}}]}`,
			func(h *host, value string) { h.label(h.pod("p"), "a", value) },
		},
	} {
		t.Run(name, func(t *testing.T) {
			onHost(t, func(h *host) {
				h.apply(podYAML("p", v1+", volumeMounts: [{name: c, mountPath: /c}]",
					"volumes: [{name: c, "+tc.source+"}]"))
				tc.set(h, "one")
				folder := h.mounted("/c").Source
				aside := filepath.Join(h.Folder, "aside")
				h.must(os.Rename(folder, aside))
				h.must(os.WriteFile(folder, nil, 0o600))
				tc.set(h, "two")
				h.wantEvent(h.pod("p"), "FailedMount")
				h.pass(time.Second)
				h.wantNoWrites(10 * time.Minute)

				h.must(os.Remove(folder))
				h.must(os.Rename(aside, folder))
				h.pass(10 * time.Second)
				equal(h, "content", h.read(folder, "a"), "two")
			})
		})
	}
}

func TestALostStatusIsReportedAgain(t *testing.T) {
	for summary, change := range map[string]func(*agenttest.Container){
		"Running": func(*agenttest.Container) {}, "Completed": exit(0),
	} {
		t.Run(summary, func(t *testing.T) {
			onHost(t, func(h *host) {
				h.apply(podYAML("p", v1, "restartPolicy: Never"))
				h.touch(h.pod("p"), change)
				h.must(h.Store.Update(func(tx *store.Tx) error {
					record, _ := tx.Get(key(specs.Pods, "p"))
					lost := record.Object.(*corev1.Pod).DeepCopy()
					lost.Status = corev1.PodStatus{Phase: corev1.PodPending}
					record.Object = lost
					tx.Put(record)
					return nil
				}))
				h.setAway(true)
				h.pass(30 * time.Second)
				h.wantPods("v1 " + summary)
			})
		})
	}
}

func TestAHookThatWasNotCheckpointedIsLater(t *testing.T) {
	onHost(t, func(h *host) {
		h.apply(podYAML("p", v1+", lifecycle: {postStart: {sleep: {seconds: 1}}}"))
		h.pass(time.Second)
		h.touch(h.pod("p"), func(c *agenttest.Container) {
			unwritten := *c.Note
			unwritten.Hooked = false
			c.Note = &unwritten
		})
		h.pass(30 * time.Second)
		equal(h, "the hook is on record", h.container(h.pod("p")).Note.Hooked, true)
	})
}

func TestIdlePodsWriteNothing(t *testing.T) {
	onHost(t, func(h *host) {
		h.apply(serviceYAML("web", port80), deploymentYAML("web", "v1", 2, probed),
			coreYAML("ConfigMap", "c", "data: {a: b}"), podYAML("done", v1, "restartPolicy: Never"),
			podYAML("p", v1+", volumeMounts: [{name: c, mountPath: /c}], lifecycle: {postStart: {sleep: {seconds: 1}}}",
				"volumes: [{name: c, configMap: {name: c}}]",
				"initContainers: [{name: side, restartPolicy: Always, "+v1+"}]"))
		h.setReady(true, h.pods()...)
		h.touch(h.pod("done"), exit(0))
		h.pass(time.Second)
		h.wantNoWrites(10 * time.Minute)
		h.restart()
		h.wantNoWrites(10 * time.Minute)
	})
}

// panicIn has a call of the runtime panic for the pod "bad", until the flag is cleared. tries counts the panics.
func (h *host) panicIn(broken string) (on *atomic.Bool, tries *atomic.Int32) {
	on, tries = new(atomic.Bool), new(atomic.Int32)
	on.Store(true)
	fail := func() {
		if on.Load() {
			tries.Add(1)
			panic("a bug")
		}
	}
	h.beforeCalls(func(_ context.Context, call string, c pod.Container) {
		if call == broken && c.Note.Pod.Name == "bad" {
			fail()
		}
	})
	h.Runtime.Do(func(w *agenttest.World) {
		w.Registry = func(_ context.Context, name string, _ registry.Keyring) error {
			if broken == "Pull" && name == "example.com/app:bad" {
				fail()
			}
			return nil
		}
	})
	return on, tries
}

const badImage = "image: example.com/app:bad"

func TestAPanicStaysWithItsPod(t *testing.T) {
	for name, tc := range map[string]struct{ call, container, event string }{
		"pull":    {"Pull", "", "Failed"},
		"create":  {"Create", "", "InternalError"},
		"start":   {"Start", "", "InternalError"},
		"probe":   {"Exec", `readinessProbe: {exec: {command: ["true"]}}`, "InternalError"},
		"startup": {"Exec", `startupProbe: {exec: {command: ["true"]}}`, "InternalError"},
		"hook":    {"Exec", `lifecycle: {postStart: {exec: {command: ["true"]}}}`, "InternalError"},
	} {
		t.Run(name, func(t *testing.T) {
			onHost(t, func(h *host) {
				on, tries := h.panicIn(tc.call)
				h.apply(podYAML("bad", badImage+", "+tc.container))
				h.restart()
				h.apply(deploymentYAML("web", "v1", 1))
				equal(h, "ready", h.deployment("web").Status.ReadyReplicas, 1)
				h.pass(10 * time.Minute)
				h.wantEvent(h.pod("bad"), tc.event)
				equal(h, "the bad pod is ready", specs.IsReady(h.pod("bad")), false)
				if n := tries.Load(); n < 5 || n > 12 {
					t.Errorf("%d tries in 10 minutes are no back-off", n)
				}

				on.Store(false)
				h.pass(5 * time.Minute)
				equal(h, "the bad pod is ready", specs.IsReady(h.pod("bad")), true)
				equal(h, "starts", h.starts(), 2)
				h.wantNoLeaks(2)
			})
		})
	}
}

func TestAPodWhoseStartPanicsCanBeDeleted(t *testing.T) {
	for _, call := range []string{"Create", "Start"} {
		t.Run(call, func(t *testing.T) {
			onHost(t, func(h *host) {
				h.panicIn(call)
				h.apply(podYAML("bad", badImage))
				h.pass(10 * time.Minute)
				h.delete(h.pod("bad"))
				h.pass(31 * time.Second)
				h.wantPods()
				h.wantNoLeaks(0)
			})
		})
	}
}

func TestADeletionThatPanicsIsRetried(t *testing.T) {
	for _, call := range []string{"Inspect", "Signal", "Remove"} {
		t.Run(call, func(t *testing.T) {
			onHost(t, func(h *host) {
				h.apply(podYAML("bad", badImage))
				on, _ := h.panicIn(call)
				h.delete(h.pod("bad"))
				h.pass(time.Minute)
				h.wantEvent(h.pod("bad"), "InternalError")
				on.Store(false)
				h.pass(2 * time.Minute)
				h.wantPods()
				h.wantNoLeaks(0)
			})
		})
	}
}

func TestAPanicOverOneContainerLetsTheOthersBeRecovered(t *testing.T) {
	onHost(t, func(h *host) {
		h.apply(podYAML("bad", badImage), podYAML("good", v1))
		h.stop()
		h.must(os.Remove(h.StorePath()))
		on, _ := h.panicIn("Inspect")
		h.start()
		h.wantPods("v1 Running")
		on.Store(false)
		h.pass(30 * time.Second)
		h.wantPods("bad Running", "v1 Running")
		equal(h, "starts", h.starts(), 2)
	})
}
