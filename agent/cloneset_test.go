package agent_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"berth/agent/agenttest"
	"berth/agent/registry"
	"berth/rollout"
	"berth/specs"
	"berth/specs/kruise"
)

func (h *host) cloneSet() *kruise.CloneSet {
	h.t.Helper()
	return h.get(specs.CloneSets, "web").(*kruise.CloneSet)
}

// inPlaceYAML has a second container, whose image never changes.
func inPlaceYAML(version string, replicas, graceSeconds int) string {
	return fmt.Sprintf(`{apiVersion: apps.kruise.io/v1alpha1, kind: CloneSet, metadata: {name: web}, spec: {replicas: %d,
		updateStrategy: {type: InPlaceOnly, inPlaceUpdateStrategy: {gracePeriodSeconds: %d}}, selector: {matchLabels: {app: web}},
		template: {metadata: {labels: {app: web}}, spec: {containers: [{name: app, image: "example.com/app:%s"}, {name: side, image: "example.com/side:v1"}]}}}}`,
		replicas, graceSeconds, version)
}

// release applies a CloneSet, and lets it hear of the pods that turn ready.
func (h *host) release(manifest string) {
	h.apply(manifest)
	h.pass(500 * time.Millisecond)
}

func restarts(p *corev1.Pod) (counts []int32) {
	for _, c := range p.Status.ContainerStatuses {
		counts = append(counts, c.RestartCount)
	}
	return counts
}

// wantUpdatedInPlace checks that the pods are those that there were, each with one restart of one container.
func (h *host) wantUpdatedInPlace(before []*corev1.Pod) {
	h.t.Helper()
	set := h.cloneSet()
	equal(h, "updated and available", int(set.Status.UpdatedAvailableReplicas), len(before))
	for _, was := range before {
		is := h.pod(was.Name)
		equal(h, "identity", []string{string(is.UID), is.Status.PodIP, is.Status.ContainerStatuses[1].ContainerID},
			[]string{string(was.UID), was.Status.PodIP, was.Status.ContainerStatuses[1].ContainerID})
		equal(h, "restarts", restarts(is), []int32{1, 0})
		equal(h, "image", h.container(is).Config.Image, "example.com/app:v2")
	}
	h.Runtime.Do(func(w *agenttest.World) {
		equal(h, "containers", len(w.Containers), 2*len(before))
		for _, c := range w.Containers {
			equal(h, "container's labels", []string{c.Labels[kruise.RevisionLabel], c.Labels[kruise.StateLabel]}, []string{set.Status.UpdateRevision, "Normal"})
		}
	})
}

func TestInPlaceThePodIsUnreadyThroughItsGracePeriod(t *testing.T) {
	onHost(t, func(h *host) {
		h.release(inPlaceYAML("v1", 1, 10))
		before, running := h.pods(), h.running()
		h.release(inPlaceYAML("v2", 1, 10))
		h.pass(9400 * time.Millisecond)
		h.restart()
		p := h.pods()[0]
		equal(h, "gate and readiness", []corev1.ConditionStatus{specs.PodCondition(p, kruise.InPlaceGate).Status, specs.PodCondition(p, corev1.PodReady).Status},
			[]corev1.ConditionStatus{"False", "False"})
		equal(h, "containers", h.running(), running)
		equal(h, "updated", h.cloneSet().Status.UpdatedReplicas, 1)
		h.pass(time.Second)
		h.wantUpdatedInPlace(before)
	})
}

func TestInPlaceTheOldContainerRunsUntilTheImageIsThere(t *testing.T) {
	onHost(t, func(h *host) {
		h.release(inPlaceYAML("v1", 2, 0))
		running := h.running()
		h.Runtime.Do(func(w *agenttest.World) {
			w.Registry = func(context.Context, string, registry.Keyring) error { return errors.New("manifest unknown") }
		})
		h.release(inPlaceYAML("typo", 2, 0))
		h.pass(time.Minute)
		h.wantPods("v1 Running", "typo ImagePullBackOff")
		equal(h, "containers", h.running(), running)

		h.release(inPlaceYAML("v1", 2, 0))
		h.wantPods("v1 Running", "v1 Running")
		equal(h, "available", h.cloneSet().Status.UpdatedAvailableReplicas, 2)
		equal(h, "containers after the rollback", h.running(), running)
	})
}

func TestInPlaceOnlyARestartAmongMetadataChangesRestartsContainers(t *testing.T) {
	onHost(t, func(h *host) {
		h.release(inPlaceYAML("v1", 1, 0))
		h.pass(time.Minute)
		h.edit(h.cloneSet(), func(obj specs.Object) {
			spec := &obj.(*kruise.CloneSet).Spec
			spec.Template.Labels["tier"], spec.MinReadySeconds = "front", 5
		})
		equal(h, "label", h.container(h.pods()[0]).Labels["tier"], "front")
		equal(h, "restarts", restarts(h.pods()[0]), []int32{0, 0})
		equal(h, "available before minReadySeconds have passed again", h.cloneSet().Status.AvailableReplicas, 0)
		h.pass(6 * time.Second)
		equal(h, "available", h.cloneSet().Status.AvailableReplicas, 1)

		_, _, err := h.api.Edit(h.t.Context(), key(specs.CloneSets, "web"), func(obj specs.Object) (specs.Object, error) { return rollout.Restart(obj, time.Now()) })
		h.must(err)
		h.pass(6 * time.Second)
		equal(h, "restarts", restarts(h.pods()[0]), []int32{1, 1})
		equal(h, "available", h.cloneSet().Status.UpdatedAvailableReplicas, 1)
	})
}

func TestInPlaceAnAgentKilledAtAnyCallFinishesTheJob(t *testing.T) {
	t.Parallel()
	for at, reached := 1, true; reached; at++ {
		inBubble(t, func(h *host) {
			h.release(inPlaceYAML("v1", 2, 1))
			before, calls := h.pods(), 0
			h.Runtime.Do(func(w *agenttest.World) {
				w.Checkpoint = func() {
					calls++
					if calls == at {
						h.Kill()
					}
				}
			})
			h.release(inPlaceYAML("v2", 2, 1))
			h.pass(5 * time.Second)
			h.Runtime.Do(func(w *agenttest.World) { reached, w.Checkpoint = calls >= at, func() {} })
			h.restart()
			h.pass(5 * time.Second)
			h.wantUpdatedInPlace(before)
		})
		if t.Failed() {
			t.Fatalf("killed at call %d", at)
		}
	}
}

func TestACloneSetAdoptsItsPodsAfterTheStoreIsLost(t *testing.T) {
	onHost(t, func(h *host) {
		h.release(inPlaceYAML("v1", 2, 0))
		h.release(inPlaceYAML("v2", 2, 0))
		running := h.running()
		h.stop()
		h.must(os.Remove(h.StorePath()))
		h.start()
		h.release(inPlaceYAML("v2", 2, 0))
		equal(h, "updated and available", h.cloneSet().Status.UpdatedAvailableReplicas, 2)
		equal(h, "containers", h.running(), running)
		equal(h, "ownerless pods", slices.IndexFunc(h.pods(), func(p *corev1.Pod) bool { return len(p.OwnerReferences) == 0 }), -1)
	})
}
