package rollout_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"pgregory.net/rapid"

	"berth/rollout"
	"berth/specs"
)

const (
	daemonSurge    = "updateStrategy: {rollingUpdate: {maxSurge: 10%, maxUnavailable: 0}}"
	daemonOnDelete = "updateStrategy: {type: OnDelete}"
)

// applyDaemonSet takes further members of its metadata and of its spec, in YAML.
func (w *world) applyDaemonSet(version, metadata, spec string) {
	w.t.Helper()
	w.write(w.read(fmt.Sprintf(`{apiVersion: apps/v1, kind: DaemonSet, metadata: {name: web, namespace: default, %s},
		spec: {selector: {matchLabels: {app: web}},
		template: {metadata: {labels: {app: web}}, spec: {containers: [{name: app, image: %q}]}}, %s}}`,
		metadata, version, spec)).Object)
	w.settle()
}

func (w *world) daemonSet() *appsv1.DaemonSet {
	return objects[*appsv1.DaemonSet](w, specs.DaemonSets)[0]
}

func (w *world) livePods() []*corev1.Pod { return slices.DeleteFunc(w.pods(), specs.IsTerminal) }

func (w *world) endPod(phase corev1.PodPhase) {
	change(w, w.livePods()[0], func(p *corev1.Pod, _ *specs.Marks) { p.Status = corev1.PodStatus{Phase: phase} })
	w.settle()
}

func TestFailedDaemonPodsAreReplacedWithABackoff(t *testing.T) {
	w := newWorld(t)
	w.applyDaemonSet("v1", "", "")
	secondsUntilReplaced := func(phase corev1.PodPhase) (n int) {
		w.endPod(phase)
		for ; len(w.livePods()) == 0 && n < 1000; n++ {
			w.wait(time.Second)
		}
		return n
	}
	for _, want := range []int{0, 1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 900, 900} {
		equal(w, "the wait", secondsUntilReplaced(corev1.PodFailed), want)
	}
	equal(w, "the wait for a pod that has succeeded", secondsUntilReplaced(corev1.PodSucceeded), 0)
	w.wait(31 * time.Minute)
	for _, want := range []int{0, 1} {
		equal(w, "the wait after a quiet time", secondsUntilReplaced(corev1.PodFailed), want)
	}
}

func TestTheDefaultDeadlineOfAnAutomaticRollback(t *testing.T) {
	w := newWorld(t)
	const annotations = `annotations: {berth/auto-rollback: "true"}`
	w.applyDaemonSet("v1", "", "")
	w.finish()
	w.applyDaemonSet("v2", annotations, daemonSurge)
	w.wait(600 * time.Second)
	equal(w, "the template at the deadline", versionOf(w.daemonSet().Spec.Template.Spec), "v2")
	w.wait(time.Second)
	equal(w, "the template after it", versionOf(w.daemonSet().Spec.Template.Spec), "v1")

	w.applyDaemonSet("v3", annotations, daemonOnDelete)
	w.wait(time.Hour)
	equal(w, "the template under OnDelete", versionOf(w.daemonSet().Spec.Template.Spec), "v3")
}

func TestUnderOnDeleteImagesAreOnlyFetchedAhead(t *testing.T) {
	w := newWorld(t)
	for _, version := range []string{"v1", "v2"} {
		w.applyDaemonSet(version, `annotations: {berth/pull-first: "true"}`, daemonOnDelete)
		w.finish()
	}
	_, waiting := rollout.AwaitedImages(w.records[specs.KeyOf(w.daemonSet())])
	equal(w, "whether the images are asked for", waiting, true)
	w.endPod(corev1.PodFailed)
	equal(w, "the next pod", versionOf(w.livePods()[0].Spec), "v2")
}

func TestADaemonSetWithoutSurgeNeverRunsTwoPods(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w := newWorld(t)
		w.afterPass = func(specs.Key, rollout.Plan) {
			if live := w.livePods(); len(live) > 1 {
				t.Fatalf("%d pods may run", len(live))
			}
		}
		actions := externalEvents(w)
		actions["release"] = func(t *rapid.T) {
			strategy := rapid.SampledFrom([]string{"", daemonOnDelete}).Draw(t, "strategy")
			w.applyDaemonSet(versions.Draw(t, "version"), "", strategy)
		}
		actions["release"](t)
		t.Repeat(actions)
	})
}

func TestASurgingDaemonSetNeverDeletesItsLastAvailablePod(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w := newWorld(t)
		isAvailable := func(r specs.Record) bool {
			return specs.IsReady(r.Object.(*corev1.Pod)) && r.Ready+30*time.Second <= w.now.Elapsed
		}
		w.afterPass = func(_ specs.Key, plan rollout.Plan) {
			staying := slices.DeleteFunc(w.List(specs.Pods, ""), func(r specs.Record) bool {
				return r.Object.GetDeletionTimestamp() != nil
			})
			for _, step := range plan.Steps {
				deletesAvailable := step.Event.Reason == "SuccessfulDelete" && isAvailable(step.Record)
				if deletesAvailable && !slices.ContainsFunc(staying, isAvailable) {
					t.Fatalf("the last available pod was deleted")
				}
			}
		}
		actions := externalEvents(w)
		actions["release"] = func(t *rapid.T) {
			w.applyDaemonSet(versions.Draw(t, "version"), "", daemonSurge+", minReadySeconds: 30")
		}
		actions["release"](t)
		t.Repeat(actions)
	})
}

func TestADaemonSetSettlesOnOnePodOfItsTemplate(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w := newWorld(t)
		metadata := rapid.SampledFrom([]string{"", `annotations: {berth/auto-rollback: "true"}`}).Draw(t, "metadata")
		specMembers := rapid.SampledFrom([]string{"", daemonSurge, "revisionHistoryLimit: 0"})
		actions := externalEvents(w)
		actions["release"] = func(t *rapid.T) {
			w.applyDaemonSet(versions.Draw(t, "version"), metadata, specMembers.Draw(t, "spec"))
		}
		actions[""] = func(t *rapid.T) {
			before := w.daemonSet().DeepCopy()
			plan := rollout.Next(w, specs.KeyOf(before), w.maxPods, w.now)
			if len(plan.Steps) > 0 || plan.Recheck != 0 && plan.Recheck <= w.now.Elapsed {
				t.Fatalf("it has come to rest, yet plans %+v", plan)
			}
			equal(w, "the stored object", w.daemonSet(), before)
			if metadata == "" {
				equal(w, "conditions", before.Status.Conditions, nil)
			}
		}
		actions["release"](t)
		t.Repeat(actions)

		inBackoff := func(p *corev1.Pod) bool { return specs.IsTerminal(p) && p.DeletionTimestamp == nil }
		for slices.ContainsFunc(w.pods(), inBackoff) {
			w.wait(15 * time.Minute)
		}
		w.finish()
		equal(w, "pods", len(w.pods()), 1)
		equal(w, "its version", versionOf(w.pods()[0].Spec), versionOf(w.daemonSet().Spec.Template.Spec))
		equal(w, "available", w.daemonSet().Status.NumberAvailable, 1)
	})
}
