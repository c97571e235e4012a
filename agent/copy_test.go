package agent_test

import (
	"bytes"
	"errors"
	"io"
	"os"
	"strings"
	"testing"
	"time"

	"berth/agent/agenttest"
	"berth/rollout"
	"berth/specs"
	"berth/store"
)

func (h *host) snapshot() []byte {
	file, err := h.api.Backup(h.t.Context())
	h.must(err)
	content, err := io.ReadAll(file)
	h.must(errors.Join(err, file.Close()))
	return content
}

// fallBackTo corrupts the store, so that an earlier state takes over as its copy.
func (h *host) fallBackTo(earlier []byte) {
	h.stop()
	h.must(errors.Join(os.WriteFile(h.StorePath(), []byte("ruined"), 0o600), os.WriteFile(h.StorePath()+".copy", earlier, 0o600)))
	h.start()
	h.pass(time.Minute)
}

func cloneSetInPlace(version string, replicas int) string {
	return strings.NewReplacer("apps/v1", "apps.kruise.io/v1alpha1", "Deployment", "CloneSet").Replace(
		deploymentYAML("web", version, replicas, "updateStrategy: {type: InPlaceOnly, maxUnavailable: 1}"))
}

func TestACopyThatIsBehindStartsAndStopsNothing(t *testing.T) {
	for name, history := range map[string][]string{ // the copy is from before the last step
		"a new revision":         {deploymentYAML("web", "v1", 3), deploymentYAML("web", "v2", 3)},
		"Recreate":               {deploymentYAML("web", "v1", 3, recreate), deploymentYAML("web", "v2", 3, recreate)},
		"a return to an old one": {deploymentYAML("web", "v1", 3), deploymentYAML("web", "v2", 3), deploymentYAML("web", "v1", 3)},
		"more replicas":          {deploymentYAML("web", "v1", 1), deploymentYAML("web", "v1", 3)},
		"an update in place":     {cloneSetInPlace("v1", 3), cloneSetInPlace("v2", 3)},
	} {
		t.Run(name, func(t *testing.T) {
			onHost(t, func(h *host) {
				var earlier []byte
				for _, manifest := range history {
					earlier = h.snapshot()
					h.apply(manifest)
					h.pass(time.Minute)
				}
				before, starts := h.running(), h.starts()
				h.fallBackTo(earlier)
				h.restart()
				workload := append(all[specs.Object](h, specs.Deployments), all[specs.Object](h, specs.CloneSets)...)[0]
				h.wantEvent(workload, "Held")
				equal(h, "containers while it is held", h.running(), before)

				h.apply(history[len(history)-1])
				h.pass(time.Minute)
				equal(h, "containers and starts", []any{h.running(), h.starts()}, []any{before, starts})
				if _, done, err := rollout.Progress(h.get(specs.KindOf(workload), "web"), 0); !done {
					t.Errorf("it has not rolled out: %v", err)
				}
			})
		})
	}
}

func TestACopyThatOnlyLacksAPodHoldsNothing(t *testing.T) {
	onHost(t, func(h *host) {
		h.apply(deploymentYAML("web", "v1", 3))
		earlier := h.snapshot()
		h.delete(h.pods()[0])
		before := h.running()
		h.fallBackTo(earlier)
		equal(h, "containers", h.running(), before)
		h.delete(h.pods()[0])
		h.wantPods("v1 Running", "v1 Running", "v1 Running")
	})
}

func TestARestoreRollsTheNodeToTheBackup(t *testing.T) {
	onHost(t, func(h *host) {
		h.apply(deploymentYAML("web", "v1", 2), deploymentYAML("same", "v3", 1))
		backup := h.snapshot()
		h.apply(deploymentYAML("web", "v2", 3))
		starts := h.starts()
		h.stop()
		_, err := store.Restore(h.StorePath(), bytes.NewReader(backup))
		h.must(err)
		h.start()
		h.wantPods("v1 Running", "v1 Running", "v3 Running")
		equal(h, "starts", h.starts(), starts+2)
	})
}

func TestAfterALostStoreAnotherRevisionRollsTheOldPodsOver(t *testing.T) {
	onHost(t, func(h *host) {
		h.apply(deploymentYAML("web", "v1", 2, recreate))
		h.stop()
		h.must(os.Remove(h.StorePath()))
		h.start()
		h.apply(deploymentYAML("web", "v2", 2, recreate))
		h.wantPods("v1 Terminating", "v1 Terminating")
		h.pass(time.Minute)
		h.wantPods("v2 Running", "v2 Running")
	}, stubborn)
}

func TestACopyFromBeforeThePodsWereReadyLosesNoTraffic(t *testing.T) {
	onHost(t, func(h *host) {
		h.apply(deploymentYAML("web", "v1", 2, "      readinessProbe: {exec: {command: [ready]}, periodSeconds: 1, successThreshold: 3}"))
		earlier := h.snapshot()
		h.apply(serviceYAML("web", port80))
		h.setReady(true, h.pods()...)
		h.pass(5 * time.Second)
		address := h.service("web").Spec.ClusterIP
		h.watchOrder(address, 2)
		h.Runtime.Do(func(w *agenttest.World) { w.Checkpoint = func() {} })
		h.fallBackTo(earlier)
		h.wantTargets(address, 80, h.pods()...)
	})
}
