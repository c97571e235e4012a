package rollout_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"berth/rollout"
	"berth/specs"
)

// The recordings of Kubernetes are replayed in package agent. These tests have what those leave out.

func TestUnavailableReplicasIsDesiredSizesLessAvailable(t *testing.T) {
	w := newWorld(t)
	w.maxPods = 3
	w.deploy("v1", 3, rolling("2", "0"))
	w.finish()
	w.deploy("v2", 3, rolling("2", "0"))
	equal(w, "pods", len(w.pods()), 3)
	equal(w, "unavailable, of pods that do not exist", w.web().Status.UnavailableReplicas, 2)

	// A set that has been cut but has not yet acted has more available pods than its size.
	for _, s := range w.sets() {
		change(w, s, func(s *appsv1.ReplicaSet, _ *specs.Marks) { s.Spec.Replicas = new(int32(0)) })
	}
	change(w, w.web(), func(d *appsv1.Deployment, _ *specs.Marks) { d.Spec.Replicas = new(int32(0)) })
	rollout.Perform(w, rollout.Next(w, specs.KeyOf(w.web()), w.maxPods, w.now).Steps)
	equal(w, "available and unavailable", []int32{w.web().Status.AvailableReplicas, w.web().Status.UnavailableReplicas}, []int32{3, 0})
}

func TestAPodThatTwoSelectorsMatchIsCountedOnce(t *testing.T) {
	w := newWorld(t)
	w.deploy("v1", 2, rolling("1", "0"))
	w.finish()
	w.deploy("v2", 2, rolling("1", "0"))
	for _, s := range w.sets() {
		change(w, s, func(s *appsv1.ReplicaSet, _ *specs.Marks) { delete(s.Spec.Selector.MatchLabels, "pod-template-hash") })
	}
	w.settle()
	s := w.web().Status
	equal(w, "replicas, available, unavailable", []int32{s.Replicas, s.AvailableReplicas, s.UnavailableReplicas}, []int32{3, 2, 1})
}

func TestRecreateWaitsForLivePodsButNotForEndedOnes(t *testing.T) {
	for phase, want := range map[corev1.PodPhase]string{
		corev1.PodPending: "v1=0", corev1.PodRunning: "v1=0", corev1.PodUnknown: "v1=0",
		corev1.PodFailed: "v1=0 v2=1", corev1.PodSucceeded: "v1=0 v2=1",
	} {
		w := newWorld(t)
		w.deploy("v1", 1, recreate)
		w.deploy("v2", 1, recreate)
		// The pod's record stays, as it does when its clean-up keeps failing.
		change(w, w.pods()[0], func(pod *corev1.Pod, _ *specs.Marks) { pod.Status.Phase = phase })
		w.wait(time.Hour)
		equal(w, "sets beside a terminating pod that is "+string(phase), w.sizes(), want)
	}
}

func TestRecreateIsWokenByAPodThatNoSetCounts(t *testing.T) {
	w := newWorld(t)
	w.deploy("v1", 1, recreate)
	w.deploy("v2", 1, recreate)
	change(w, w.pods()[0], func(pod *corev1.Pod, _ *specs.Marks) { delete(pod.Labels, "pod-template-hash") })
	w.settle()
	equal(w, "sets", w.sizes(), "v1=0")
	w.Remove(specs.KeyOf(w.pods()[0]))
	w.settle()
	equal(w, "sets", w.sizes(), "v1=0 v2=1")
}

func TestConditionsHaveKubernetesMessagesAndOrder(t *testing.T) {
	w := newWorld(t)
	w.maxPods = 1
	w.deploy("v1", 1)
	first := fmt.Sprintf("ReplicaSet %q", w.sets()[0].Name)
	equal(w, "conditions", w.conditions(), []string{
		"Available False MinimumReplicasUnavailable: Deployment does not have minimum availability.",
		"Progressing True ReplicaSetUpdated: " + first + " is progressing.",
	})
	began := w.now.Timestamp()
	w.wait(time.Minute)
	w.finish()
	available := "Available True MinimumReplicasAvailable: Deployment has minimum availability."
	equal(w, "conditions", w.conditions(), []string{available, "Progressing True NewReplicaSetAvailable: " + first + " has successfully progressed."})
	c := w.web().Status.Conditions[1]
	equal(w, "transition and update", []metav1.Time{c.LastTransitionTime, c.LastUpdateTime}, []metav1.Time{began, w.now.Timestamp()})

	w.deploy("v2", 1)
	full := "ReplicaFailure True FailedCreate: the node holds as many pods as it may (the agent's --max-pods)"
	equal(w, "conditions", w.conditions(), []string{available, fmt.Sprintf("Progressing True NewReplicaSetCreated: Created new replica set %q", w.sets()[1].Name), full})
	w.wait(601 * time.Second)
	equal(w, "conditions", w.conditions(), []string{
		available, full, fmt.Sprintf("Progressing False ProgressDeadlineExceeded: ReplicaSet %q has timed out progressing.", w.sets()[1].Name),
	})
}

func TestTheWallClockDecidesNothing(t *testing.T) {
	w := newWorld(t)
	w.deploy("v1", 1, "minReadySeconds: 10")
	w.setReady(true, w.pods()...)
	w.now.Wall = w.now.Wall.AddDate(30, 0, 0)
	w.queue.Add(specs.KeyOf(w.web()), specs.KeyOf(w.sets()[0]))
	w.wait(time.Second)
	_, _, err := rollout.Progress(w.web(), 0)
	equal(w, "available and the error, after a jump ahead", fmt.Sprint(w.web().Status.AvailableReplicas, err), "0 <nil>")
	w.now.Wall = time.Unix(0, 0)
	w.wait(9 * time.Second)
	equal(w, "available, after a jump back", w.web().Status.AvailableReplicas, 1)
}

func TestATakenNameCountsAsACollision(t *testing.T) {
	w := newWorld(t)
	w.deploy("v1", 1)
	taken := w.sets()[0].Name
	change(w, w.sets()[0], func(s *appsv1.ReplicaSet, _ *specs.Marks) { s.Labels["app"] = "other" })
	w.settle()
	equal(w, "owners of the released set", len(w.sets()[0].OwnerReferences), 0)
	equal(w, "collisions", *w.web().Status.CollisionCount, 1)
	equal(w, "names", []string{w.sets()[0].Name, w.sets()[1].Name}, []string{taken, "web-" + specs.TemplateHash(&w.web().Spec.Template, 1)})
}

func TestLongNames(t *testing.T) {
	w := newWorld(t)
	w.apply(specs.Deployments, strings.Repeat("a", 253), "v1", 0)
	equal(w, "length", len(w.sets()[0].Name), 253)

	w = newWorld(t) // cut just after the dot, this name is no longer valid
	w.apply(specs.Deployments, strings.Repeat("a", 241)+".bcdefghijkl", "v1", 0)
	equal(w, "sets", w.sizes(), "")
	equal(w, "condition", w.conditions()[0][:71], "Progressing False ReplicaSetCreateError: Failed to create new replica s")
}

func TestUndoRenumbersASetAndBringsBackItsAnnotations(t *testing.T) {
	w := newWorld(t)
	release := func(version string) {
		w.deploy(version, 1)
		change(w, w.web(), func(d *appsv1.Deployment, _ *specs.Marks) {
			d.Annotations["kubernetes.io/change-cause"], d.Annotations[specs.LastAppliedAnnotation] = "to "+version, version
		})
		w.settle()
		w.finish()
	}
	release("v1")
	release("v2")
	history := rollout.History(w.web(), objects[specs.Object](w, specs.ReplicaSets))
	if _, err := rollout.Undo(w.web(), history[1]); !errors.Is(err, rollout.ErrAlreadyAtRevision) {
		t.Errorf("an undo to the current revision gave %v", err)
	}
	previous, err := rollout.FindRelease(history, 0)
	undone, undoErr := rollout.Undo(w.web(), previous)
	equal(w, "errors", errors.Join(err, undoErr), nil)
	w.write(undone)
	w.settle()
	equal(w, "the Deployment's annotations", w.web().Annotations, map[string]string{
		specs.RevisionAnnotation: "3", "kubernetes.io/change-cause": "to v1", specs.LastAppliedAnnotation: "v2",
	})
	equal(w, "the set's annotations", w.sets()[0].Annotations, map[string]string{
		specs.RevisionAnnotation: "3", "deployment.kubernetes.io/revision-history": "1", "kubernetes.io/change-cause": "to v1",
		"deployment.kubernetes.io/desired-replicas": "1", "deployment.kubernetes.io/max-replicas": "2",
	})
}

func TestEachRestartMakesARevision(t *testing.T) {
	w := newWorld(t)
	w.deploy("v1", 0)
	for i := range 3 {
		restarted, err := rollout.Restart(w.web(), w.now.Wall.Add(time.Duration(i)))
		equal(w, "error", err, nil)
		w.write(restarted)
		w.settle()
	}
	equal(w, "sets", len(w.sets()), 4)
}

func TestAPausedDeploymentCanDeleteTheSetThatItRevives(t *testing.T) {
	w := newWorld(t)
	w.deploy("v1", 0)
	w.deploy("v2", 1, "paused: true", "revisionHistoryLimit: 0")
	equal(w, "sets", w.sizes(), "")
}

func TestAnEnormousSurgeDoesNotOverflow(t *testing.T) {
	w := newWorld(t)
	w.deploy("v1", 3, rolling("2147483647", "0"))
	w.finish()
	w.deploy("v2", 3, rolling("2147483647", "0"))
	equal(w, "sets", w.sizes(), "v1=3 v2=3")
}

func TestProgressHasKubectlsMessages(t *testing.T) {
	w := newWorld(t)
	want := func(revision int64, line string) {
		t.Helper()
		message, done, err := rollout.Progress(w.web(), revision)
		equal(w, "progress", fmt.Sprint(message, " ", done, " ", err), line)
	}
	const waiting = `Waiting for deployment "web" rollout to finish: `
	w.deploy("v1", 2)
	want(0, waiting+"0 of 2 updated replicas are available... false <nil>")
	w.finish()
	want(1, `deployment "web" successfully rolled out true <nil>`)
	w.deploy("v2", 2)
	want(0, waiting+"1 out of 2 new replicas have been updated... false <nil>")
	want(1, " false desired revision (1) is different from the running revision (2)")
	w.setReady(true, w.pods()[2])
	want(0, waiting+"1 old replicas are pending termination... false <nil>")
	w.wait(time.Hour)
	want(0, ` false deployment "web" exceeded its progress deadline`)
	change(w, w.web(), func(d *appsv1.Deployment, _ *specs.Marks) { d.Generation++ })
	want(0, "Waiting for deployment spec update to be observed... false <nil>")
}
