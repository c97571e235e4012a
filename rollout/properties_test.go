package rollout_test

import (
	"flag"
	"fmt"
	"maps"
	"os"
	"runtime/debug"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"pgregory.net/rapid"

	"berth/rollout"
	"berth/specs"
)

// The histories are the same on every run. To search others: go test ./rollout -rapid.seed=0 -rapid.checks=10000
func TestMain(m *testing.M) {
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.checks": "200", "rapid.nofailfile": "true"} {
		if err := flag.Set(name, value); err != nil {
			panic(err)
		}
	}
	debug.SetGCPercent(1000) // the heap is so small that the collector would run all the time
	os.Exit(m.Run())
}

// externalEvents is what can happen to a workload's pods without the rules causing it.
func externalEvents(w *world) map[string]func(*rapid.T) {
	some := func(do func(*corev1.Pod), fits func(*corev1.Pod) bool) func(*rapid.T) {
		return func(t *rapid.T) {
			pods := slices.DeleteFunc(w.pods(), func(p *corev1.Pod) bool { return !fits(p) })
			if len(pods) == 0 {
				t.Skip()
			}
			do(pods[rapid.IntRange(0, len(pods)-1).Draw(t, "pod")])
			w.settle()
		}
	}
	alive := func(p *corev1.Pod) bool { return !specs.IsTerminal(p) }
	starting := func(p *corev1.Pod) bool { return p.Status.Phase == corev1.PodRunning && !specs.IsReady(p) }
	enter := func(phase corev1.PodPhase) func(*corev1.Pod) {
		return func(p *corev1.Pod) {
			change(w, p, func(p *corev1.Pod, _ *specs.Marks) { p.Status = corev1.PodStatus{Phase: phase} })
		}
	}
	ready := some(func(p *corev1.Pod) { w.setReady(true, p) }, starting)
	return map[string]func(*rapid.T){
		"ready": ready, "ready again": ready, "ready once more": ready,
		"unready": some(func(p *corev1.Pod) { w.setReady(false, p) }, specs.IsReady),
		"fail":    some(enter(corev1.PodFailed), alive),
		"hang":    some(enter(corev1.PodUnknown), alive),
		"finish":  some(func(p *corev1.Pod) { w.Remove(specs.KeyOf(p)) }, func(p *corev1.Pod) bool { return p.DeletionTimestamp != nil }),
		"delete": some(func(p *corev1.Pod) {
			rollout.Perform(w, rollout.Delete(w, w.records[specs.KeyOf(p)], rollout.Deletion{}, w.now))
		}, alive),
		"wait": func(t *rapid.T) { w.wait(time.Duration(rapid.IntRange(1, 700).Draw(t, "seconds")) * time.Second) },
	}
}

var versions = rapid.SampledFrom([]string{"v1", "v2", "v3", "v4"})

func TestMovesStayWithinSurgeAndUnavailable(t *testing.T) {
	limits := rapid.SampledFrom([]string{"0", "1", "2", "5", "10%", "25%", "50%", "100%"})
	rapid.Check(t, func(t *rapid.T) {
		replicas, minReady := rapid.IntRange(1, 12).Draw(t, "replicas"), rapid.SampledFrom([]int{0, 30}).Draw(t, "minReady")
		maxSurge := limits.Draw(t, "maxSurge")
		maxUnavailable := limits.Filter(func(s string) bool { return s != "0" || maxSurge != "0" }).Draw(t, "maxUnavailable")
		// The limits are worked out here by another route than in the rules.
		surge, _ := intstr.GetScaledValueFromIntOrPercent(new(intstr.Parse(maxSurge)), replicas, true)
		unavailable, _ := intstr.GetScaledValueFromIntOrPercent(new(intstr.Parse(maxUnavailable)), replicas, false)
		if surge == 0 {
			unavailable = max(unavailable, 1)
		}

		w := newWorld(t)
		isAvailable := func(r specs.Record) bool {
			return specs.IsReady(r.Object.(*corev1.Pod)) && r.Ready+time.Duration(minReady)*time.Second <= w.now.Elapsed
		}
		w.afterPass = func(key specs.Key, plan rollout.Plan) {
			active, available := 0, 0
			for _, r := range w.List(specs.Pods, "") {
				if pod := r.Object.(*corev1.Pod); pod.DeletionTimestamp == nil && !specs.IsTerminal(pod) {
					active++
					if isAvailable(r) {
						available++
					}
				}
			}
			// With minReadySeconds, Kubernetes' deletion order cannot tell an available pod from
			// one that is merely ready. The sets' sizes are bound all the same, as is checked below.
			for _, step := range plan.Steps {
				switch {
				case step.Event.Reason == "SuccessfulCreate" && active > replicas+surge:
					t.Fatalf("%d pods, with %d replicas and a surge of %d", active, replicas, surge)
				case step.Event.Reason == "SuccessfulDelete" && minReady == 0 && isAvailable(step.Record) && available < replicas-unavailable:
					t.Fatalf("an available pod was deleted, leaving %d of %d with %d allowed to be unavailable", available, replicas, unavailable)
				}
			}
			total, kept, had := 0, 0, 0
			for _, s := range w.sets() {
				total += int(*s.Spec.Replicas)
				kept += int(min(*s.Spec.Replicas, s.Status.AvailableReplicas))
				had += int(s.Status.AvailableReplicas)
			}
			if key.Kind == specs.Deployments && (total > replicas+surge || kept < min(had, replicas-unavailable)) {
				t.Fatalf("the sets %s keep %d of %d available pods, with the limits %d and %d", w.sizes(), kept, had, surge, unavailable)
			}
		}
		actions := externalEvents(w)
		actions["release"] = func(t *rapid.T) {
			w.deploy(versions.Draw(t, "version"), replicas, rolling(maxSurge, maxUnavailable), fmt.Sprint("minReadySeconds: ", minReady))
		}
		actions["release"](t)
		t.Repeat(actions)
	})
}

func TestRecreateNeverStartsANewRevisionBesideALiveOldOne(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w := newWorld(t)
		w.afterPass = func(specs.Key, rollout.Plan) {
			live := map[string]bool{}
			for _, pod := range w.pods() {
				if !specs.IsTerminal(pod) {
					live[versionOf(pod.Spec)] = true
				}
			}
			if len(live) > 1 {
				t.Fatalf("live together: %v", slices.Sorted(maps.Keys(live)))
			}
		}
		replicas := rapid.IntRange(1, 4).Draw(t, "replicas")
		actions := externalEvents(w)
		actions["release"] = func(t *rapid.T) { w.deploy(versions.Draw(t, "version"), replicas, recreate) }
		actions["release"](t)
		t.Repeat(actions)
	})
}

// This also shows that Woken misses nobody, and that a pass leaves what it reads unchanged.
func TestASettledWorkloadPlansNothing(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w := newWorld(t)
		w.maxPods = rapid.SampledFrom([]int{6, 1000}).Draw(t, "maxPods")
		seen := map[specs.Object]specs.Object{}
		actions := externalEvents(w)
		actions["apply"] = func(t *rapid.T) {
			w.deploy(versions.Draw(t, "version"), rapid.IntRange(0, 6).Draw(t, "replicas"),
				rapid.SampledFrom([]string{recreate, rolling("25%", "25%"), rolling("3", "0"), rolling("0", "1")}).Draw(t, "strategy"),
				rapid.SampledFrom([]string{"paused: true", "minReadySeconds: 30", "revisionHistoryLimit: 0", "progressDeadlineSeconds: 2147483647"}).Draw(t, "more"))
		}
		actions["relabel"] = func(t *rapid.T) {
			if pods := w.pods(); len(pods) > 0 {
				change(w, pods[rapid.IntRange(0, len(pods)-1).Draw(t, "pod")], func(p *corev1.Pod, _ *specs.Marks) {
					p.Labels["app"] = rapid.SampledFrom([]string{"web", "other"}).Draw(t, "app")
				})
				w.settle()
			}
		}
		actions[""] = func(t *rapid.T) {
			w.wait(time.Second) // a full node is looked at again after that
			for key, record := range w.records {
				if plan := rollout.Next(w, key, w.maxPods, w.now); len(plan.Steps) > 0 || plan.Recheck != 0 && plan.Recheck <= w.now.Elapsed {
					t.Fatalf("%s has settled, yet plans %+v", key, plan)
				}
				if _, isPod := record.Object.(*corev1.Pod); !isPod && seen[record.Object] == nil {
					seen[record.Object] = specs.Copy(record.Object)
				}
			}
		}
		actions["apply"](t)
		t.Repeat(actions)
		for obj, copied := range seen {
			if !specs.Equal(obj, copied) {
				t.Fatalf("%s was changed in place", specs.Ref(obj))
			}
		}
	})
}
