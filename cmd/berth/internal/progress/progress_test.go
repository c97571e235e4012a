package progress

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"berth/cmd/berth/internal/clitest"
	"berth/cmd/berth/internal/terminal"
	"berth/rollout"
	"berth/specs"
)

func TestAStuckRolloutIsExplainedOnceAndDoesNotFailTheOthers(t *testing.T) {
	clitest.OnNode(t, func(t *testing.T, node clitest.Node) {
		good := node.Apply(strings.ReplaceAll(clitest.Web, "web", "good"))
		node.Apply(clitest.Web)
		stuck := node.Apply(strings.Replace(clitest.Web, `app:v1"`, `app:v2", readinessProbe: {exec: {command: [ready]}}`, 1))
		var steps, explanation []string
		waiter := Waiter{
			Agent:   node.Client,
			Step:    func(message string) { steps = append(steps, message) },
			Explain: func(line string) { explanation = append(explanation, line) },
		}
		ctx, cancel := context.WithTimeoutCause(t.Context(), time.Minute, ErrTimedOut)
		defer cancel()
		err := waiter.Wait(ctx, []specs.Object{stuck, good})

		clitest.Equal(t, fmt.Sprint(err), "deployment.apps/web: timed out waiting for the condition")
		clitest.Equal(t, strings.Join(steps, "\n"), `Waiting for deployment "web" rollout to finish: 1 out of 2 new replicas have been updated...
deployment "good" successfully rolled out`)
		_, text, _ := strings.Cut(strings.Join(explanation, "\n"), ": ") // after the pod's name
		clitest.Equal(t, text, `NotReady: container app runs, and is not ready
  Readiness probe failed: exit code 1 not ready
  The log of app ends:
    example.com/app:v2 started
    attempt 0
  To go back: berth rollout undo deployment/web`)
	})
}

func TestTheViewHasARowForEachReleaseWithPods(t *testing.T) {
	release := func(revision int64, name string) rollout.Release {
		r := rollout.Release{Revision: revision, Name: name}
		r.Template.Spec.Containers = []corev1.Container{{Image: "example.com/" + name}}
		return r
	}
	ready := clitest.Object(t, specs.Pods, `status: {conditions: [{type: Ready, status: "True"}]}`).(*corev1.Pod)
	stopping := clitest.Object(t, specs.Pods, `metadata: {deletionTimestamp: "2026-01-01T00:00:00Z"}`).(*corev1.Pod)
	view := rolloutView{
		history: []rollout.Release{release(1, "a"), release(2, "b"), release(3, "c")},
		pods:    map[string][]*corev1.Pod{"b": {ready, ready, stopping}, "c": {{}}},
	}
	var pipe *terminal.Screen
	got := "\n"
	for _, line := range view.lines(80) {
		got += pipe.Fit(line...) + "\n"
	}
	clitest.Equal(t, got, `
  REVISION  READY  STARTING  STOPPING  PODS          IMAGES
         3      0         1         0  +             c
         2      2         0         1  ##-           b
`)
}

func TestAnUndoIsOfferedOnlyToARevisionThatWorked(t *testing.T) {
	recreated := strings.Replace(clitest.Web, "replicas: 2,", "replicas: 2, strategy: {type: Recreate},", 1)
	broken := func(tag string) string {
		return strings.Replace(recreated, `v1"`, tag+`", readinessProbe: {exec: {command: [ready]}}`, 1)
	}
	for want, releases := range map[string][]string{
		"":                                  {broken("v1"), broken("v2")},
		"berth rollout undo deployment/web": {recreated, broken("v2")},
		"berth rollout undo deployment/web --to-revision=1": {recreated, broken("v2"), broken("v3")},
	} {
		clitest.OnNode(t, func(t *testing.T, node clitest.Node) {
			tracker := tracker{Waiter: Waiter{Agent: node.Client}}
			for _, release := range releases {
				tracker.obj = node.Apply(release)
			}
			tracker.poll(t.Context())
			clitest.Equal(t, len(tracker.view.history), len(releases))
			clitest.Equal(t, tracker.undoCommand(), want)
		})
	}
}
