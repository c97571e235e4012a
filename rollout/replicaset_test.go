package rollout_test

import (
	"slices"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"berth/rollout"
	"berth/specs"
)

func TestALabelChangeWakesOldAndNewOwner(t *testing.T) {
	for name, test := range map[string]struct {
		terminating bool
		app         string
		want        []string
	}{
		"to nothing":        {false, "nothing", []string{"a"}},
		"to another set":    {false, "b", []string{"a", "b"}},
		"while terminating": {true, "b", []string{"a"}},
	} {
		w := newWorld(t)
		for _, set := range []string{"a", "b", "c"} {
			w.apply(specs.ReplicaSets, set, "v1", 1)
		}
		pod := w.pods()[0]
		if test.terminating {
			rollout.Perform(w, rollout.Delete(w, w.records[specs.KeyOf(pod)], rollout.Deletion{}, w.now))
			w.settle()
		}
		var woken []string
		w.afterPass = func(key specs.Key, _ rollout.Plan) {
			if !slices.Contains(woken, key.Name) {
				woken = append(woken, key.Name)
			}
		}
		change(w, pod, func(pod *corev1.Pod, _ *specs.Marks) { pod.Labels["app"] = test.app })
		w.settle()
		equal(w, name+": woken", woken, test.want)
		equal(w, name+": owner", len(w.records[specs.KeyOf(pod)].Object.GetOwnerReferences()) > 0, test.app == "b")
		equal(w, name+": terminating in a", *w.sets()[0].Status.TerminatingReplicas, 0)
	}
}

func TestDeletionOrder(t *testing.T) {
	type edit = func(*corev1.Pod, *specs.Marks)
	phase := func(phase corev1.PodPhase) edit {
		return func(p *corev1.Pod, _ *specs.Marks) { p.Status.Phase = phase }
	}
	cost := func(p *corev1.Pod, _ *specs.Marks) { p.Annotations = map[string]string{corev1.PodDeletionCost: "-1"} }
	unready := func(p *corev1.Pod, _ *specs.Marks) { p.Status.Conditions = nil }
	// Each of these criteria outranks all those after it.
	ranks := []edit{
		func(p *corev1.Pod, _ *specs.Marks) { p.Spec.NodeName = "" },
		phase(corev1.PodPending), phase(corev1.PodUnknown), unready, cost,
		func(_ *corev1.Pod, m *specs.Marks) { m.Ready += 59 * time.Minute },
		func(p *corev1.Pod, _ *specs.Marks) {
			p.Status.ContainerStatuses = []corev1.ContainerStatus{{}, {RestartCount: 2}}
		},
		func(_ *corev1.Pod, m *specs.Marks) { m.Created += 59 * time.Minute },
		func(*corev1.Pod, *specs.Marks) {},
	}
	w := newWorld(t)
	w.apply(specs.ReplicaSets, "web", "v1", len(ranks))
	w.setReady(true, w.pods()...)
	w.wait(time.Hour)
	pods := w.pods()
	for i, mark := range ranks {
		change(w, pods[i], mark)
	}
	for gone := 1; gone < len(ranks); gone++ {
		w.apply(specs.ReplicaSets, "web", "v1", len(ranks)-gone)
		equal(w, "the first pod that stays", slices.IndexFunc(w.pods(), func(p *corev1.Pod) bool { return p.DeletionTimestamp == nil }), gone)
	}
}

func TestAPassCreatesAtMost500Pods(t *testing.T) {
	w := newWorld(t)
	w.apply(specs.ReplicaSets, "web", "v1", 0)
	set := specs.Copy(w.sets()[0])
	*set.(*appsv1.ReplicaSet).Spec.Replicas = 600
	w.write(set)
	steps := rollout.Next(w, specs.KeyOf(set), w.maxPods, w.now).Steps
	equal(w, "creations", len(slices.DeleteFunc(steps, func(s rollout.Step) bool { return s.Verb != rollout.Create })), 500)
}

func TestFullyLabeledReplicas(t *testing.T) {
	w := newWorld(t)
	w.apply(specs.ReplicaSets, "web", "v1", 2)
	set := specs.Copy(w.sets()[0])
	spec := &set.(*appsv1.ReplicaSet).Spec
	spec.Template.Labels["tier"], *spec.Replicas = "front", 3
	w.write(set)
	w.settle()
	equal(w, "replicas and fully labelled", []int32{w.sets()[0].Status.Replicas, w.sets()[0].Status.FullyLabeledReplicas}, []int32{3, 1})
}
