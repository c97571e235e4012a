package agent_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"berth/agent/agenttest"
	"berth/agent/images"
	"berth/rollout"
	"berth/specs"
)

func annotated(manifest string, names ...string) string {
	return strings.Replace(manifest, "{name: web}", "{name: web, annotations: {"+strings.Join(names, `: "true", `)+`: "true"}}`, 1)
}

// onlyV1GetsReady has the other versions run, but fail their probe.
func onlyV1GetsReady(n *agenttest.Node) {
	n.Runtime.Do(func(w *agenttest.World) {
		w.Prepare = func(c *agenttest.Container) { c.Ready = strings.HasSuffix(c.Config.Image, ":v1") }
	})
}

func (h *host) progress() string {
	message, _, err := rollout.Progress(h.deployment("web"), 0)
	if err != nil {
		return "error: " + err.Error()
	}
	return message
}

func (h *host) wantProgress(parts ...string) {
	h.t.Helper()
	for _, part := range parts {
		if !strings.Contains(h.progress(), part) {
			h.t.Fatalf("no %q in %q", part, h.progress())
		}
	}
}

const deadline = "progressDeadlineSeconds: 20"

func TestARolloutThatMissesItsDeadlineRollsBackOnce(t *testing.T) {
	for _, strategy := range []string{"", recreate} {
		t.Run(strategy, func(t *testing.T) {
			onHost(t, func(h *host) {
				release := func(version string) {
					h.apply(annotated(deploymentYAML("web", version, 2, probed, strategy, deadline), specs.AutoRollbackAnnotation))
				}
				release("v1")
				release("v2")
				h.pass(10 * time.Second)
				release("v3") // so the revision before is not one that completed
				h.restart()
				h.pass(21 * time.Second)
				h.wantPods("v1 Running", "v1 Running")
				h.wantEvent(h.deployment("web"), "RolledBack")
				h.wantProgress("error: ", "Rolled back to revision 1", "is not ready (Running)")
				release("v1")
				h.wantProgress("successfully rolled out")

				h.Runtime.Do(func(w *agenttest.World) { w.Prepare = func(*agenttest.Container) {} })
				h.setReady(false, h.pods()...)
				release("v2")
				h.pass(time.Minute)
				revision := rollout.Revision(h.deployment("web"))
				h.pass(2 * time.Minute)
				equal(h, "version and revision when the old one fails too",
					[]any{versionOf(h.deployment("web").Spec.Template.Spec), rollout.Revision(h.deployment("web"))}, []any{"v1", revision})
			}, onlyV1GetsReady)
		})
	}
}

func TestNoOldPodStopsUntilTheNewImagesAreOnDisk(t *testing.T) {
	onHost(t, func(h *host) {
		release := func(version string) {
			h.apply(annotated(deploymentYAML("web", version, 1, recreate, deadline), specs.PullFirstAnnotation))
		}
		release("v1")
		r := h.slowRegistry(errors.New("manifest unknown"))
		release("v2")
		h.wantProgress("Pulling example.com/app:v2")
		h.restart()
		h.pass(2 * time.Second)
		h.wantProgress("manifest unknown")
		h.wantEvent(h.deployment("web"), "FailedPull")
		h.pass(20 * time.Second)
		h.wantProgress("error: ", "deadline")
		h.wantPods("v1 Running")

		_, err := h.api.Import(h.t.Context(), strings.NewReader("example.com/app:v2"))
		h.must(err)
		h.wantPods("v2 Running")

		r.answer.Store(new(error))
		release("v3")
		h.wantPods("v2 Running")
		h.pass(time.Second)
		h.wantPods("v3 Running")
		h.wantProgress("successfully rolled out")
	})
}

func TestAReleaseThatCannotBePulledIsRolledBackWithoutARestart(t *testing.T) {
	onHost(t, func(h *host) {
		for _, version := range []string{"v1", "v2"} {
			h.apply(annotated(deploymentYAML("web", version, 1, recreate, deadline), specs.PullFirstAnnotation, specs.AutoRollbackAnnotation))
			h.slowRegistry(errors.New("manifest unknown"))
		}
		h.pass(time.Minute)
		h.wantProgress("Rolled back to revision 1", "manifest unknown")
		equal(h, "starts", h.starts(), 1)
	})
}

func (h *host) wantNodeEvent(part string) {
	h.t.Helper()
	if !slices.ContainsFunc(all[*corev1.Event](h, specs.Events), func(e *corev1.Event) bool {
		return e.InvolvedObject.Kind == "Node" && strings.Contains(e.Message, part)
	}) {
		h.t.Fatalf("the node has no event with %q", part)
	}
}

func TestOnlyUnneededImagesAreCollectedAndOnlyWhenTheDiskFills(t *testing.T) {
	onHost(t, func(h *host) {
		names := func() (tags []string) {
			found, err := h.api.Images(h.t.Context())
			h.must(err)
			for _, image := range found {
				tags = append(tags, strings.TrimPrefix(image.Name, "example.com/app:"))
			}
			return tags
		}
		pull := func(tags ...string) {
			for _, tag := range tags {
				_, err := h.api.Pull(h.t.Context(), "example.com/app:"+tag, func(int64, int64) {})
				h.must(err)
				h.pass(time.Second)
			}
			h.pass(time.Minute)
		}
		_, err := h.api.Import(h.t.Context(), strings.NewReader("example.com/app:imported"))
		h.must(err)
		h.apply(deploymentYAML("web", "kept", 1))
		h.apply(deploymentYAML("web", "running", 1))
		pull("e", "d", "c", "b", "a")
		equal(h, "images at 80%", len(names()), 8)
		pull("f")
		equal(h, "images after 90%", names(), []string{"a", "b", "c", "d", "f", "imported", "kept", "running"})

		_, err = h.api.RemoveImage(h.t.Context(), "example.com/app:kept")
		equal(h, "whether the refusal names the revision", strings.Contains(fmt.Sprint(err), "in use by replicaset.apps/web-"), true)
		for imported, left := range [][]string{{"imported", "kept", "running"}, {"kept", "running"}} {
			_, err = h.api.PruneImages(h.t.Context(), imported == 1)
			h.must(err)
			equal(h, "images after a prune", names(), left)
		}
	}, func(n *agenttest.Node) {
		n.Beside = func(ctx context.Context) {
			images.Collector{Store: n.Store, Runtime: n.Runtime}.Run(ctx, func(string, string) {})
		}
	})
}

func TestAReleaseThatKeepsCrashingIsRolledBackAtTheDefaultDeadline(t *testing.T) {
	onHost(t, func(h *host) {
		for _, version := range []string{"v1", "v2"} {
			h.pass(time.Minute)
			h.apply(annotated(deploymentYAML("web", version, 1, recreate, "minReadySeconds: 10"), specs.AutoRollbackAnnotation))
		}
		for range 310 {
			h.pass(2 * time.Second)
			if versionOf(h.pods()[0].Spec) == "v2" {
				h.touch(h.pods()[0], exit(1))
			}
		}
		h.wantPods("v1 Running")
	})
}

func TestTheAgentsAbsenceRollsNothingBack(t *testing.T) {
	onHost(t, func(h *host) {
		for _, version := range []string{"v1", "v2"} {
			h.apply(annotated(deploymentYAML("web", version, 1, probed, recreate, deadline), specs.AutoRollbackAnnotation))
		}
		id := h.running()[0]
		h.stop()
		h.Runtime.Change(id, turnReady)
		h.pass(time.Hour)
		h.start()
		h.pass(time.Minute)
		h.wantPods("v2 Running")
	}, onlyV1GetsReady)
}

func TestTheReleaseAfterARollbackInheritsNothing(t *testing.T) {
	onHost(t, func(h *host) {
		for _, release := range [][2]string{{"v1", "      env: [{name: DEBUG, value: x}]"}, {"v2", ""}, {"v3", ""}} {
			h.pass(time.Minute)
			h.apply(annotated(deploymentYAML("web", release[0], 1, probed, release[1], deadline), specs.AutoRollbackAnnotation))
		}
		h.wantEvent(h.deployment("web"), "RolledBack")
		equal(h, "variables", h.deployment("web").Spec.Template.Spec.Containers[0].Env, nil)
	}, onlyV1GetsReady)
}
