package rollout_test

import (
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"pgregory.net/rapid"

	"berth/specs"
)

// settleWithout ends the terminating pods, and turns ready all that are not of a bad version, until none is left.
func (w *world) settleWithout(bad ...string) {
	for range 1000 {
		pods := w.pods()
		i := slices.IndexFunc(pods, func(p *corev1.Pod) bool {
			return p.DeletionTimestamp != nil || !specs.IsReady(p) && !slices.Contains(bad, versionOf(p.Spec))
		})
		switch {
		case i < 0:
			return
		case pods[i].DeletionTimestamp != nil:
			w.Remove(specs.KeyOf(pods[i]))
			w.settle()
		default:
			w.setReady(true, pods[i])
		}
	}
	w.t.Fatalf("pods are replaced without end")
}

// Bad pods turn ready now and then, as crashing ones do, but never for minReadySeconds.
func TestAnyHistoryOfBadReleasesEndsOnTheGoodOne(t *testing.T) {
	strategies := map[*specs.Kind][]string{
		specs.CloneSets: {
			"", "updateStrategy: {rollingUpdate: {partition: 1}}", "updateStrategy: {rollingUpdate: {maxSurge: 2}}",
		},
		specs.StatefulSets: {
			"", "updateStrategy: {rollingUpdate: {partition: 1}}", "updateStrategy: {type: RollingUpdate}",
			"podManagementPolicy: Parallel",
		},
	}
	for kind, choices := range strategies {
		t.Run(kind.Kind, rapid.MakeCheck(func(t *rapid.T) {
			w := newWorld(t)
			replicas := rapid.IntRange(2, 4).Draw(t, "replicas")
			strategy := rapid.SampledFrom(choices).Draw(t, "strategy")
			bad := []string{"v2", "v3"}
			release := func(version string) {
				w.apply(kind, "web", version, replicas, "minReadySeconds: 5, revisionHistoryLimit: 0", strategy)
			}
			run := func(rounds int, each time.Duration) {
				for range rounds {
					w.settleWithout(bad...)
					w.wait(each)
				}
			}
			release("v1")
			run(5, 6*time.Second)
			change(w, w.List(kind, "")[0].Object, func(obj specs.Object, _ *specs.Marks) {
				obj.SetAnnotations(map[string]string{specs.AutoRollbackAnnotation: "true"})
			})
			t.Repeat(map[string]func(*rapid.T){
				"release": func(t *rapid.T) { release(rapid.SampledFrom(bad).Draw(t, "version")) },
				"run": func(t *rapid.T) {
					run(1, time.Duration(rapid.IntRange(1, 700).Draw(t, "seconds"))*time.Second)
				},
				"delete": externalEvents(w)["delete"],
				"flap": func(*rapid.T) {
					unready := slices.DeleteFunc(w.pods(), specs.IsReady)
					w.setReady(true, unready...)
					w.setReady(false, unready...)
				},
			})
			run(8, 601*time.Second)

			var got []string
			for _, p := range w.pods() {
				got = append(got, versionOf(p.Spec))
			}
			equal(w, "pods", got, slices.Repeat([]string{"v1"}, replicas))
		}))
	}
}
