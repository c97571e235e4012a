package rollout_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"pgregory.net/rapid"

	"berth/rollout"
	"berth/specs"
)

const jobTemplate = "template: {spec: {restartPolicy: Never, containers: [{name: app, image: v1}, {name: side, image: v1}]}}"

func (w *world) runJob(members ...string) {
	w.t.Helper()
	w.write(w.read("{apiVersion: batch/v1, kind: Job, metadata: {name: task}, spec: {" + strings.Join(append(members, jobTemplate), ", ") + "}}").Object)
	w.settle()
}

func (w *world) job() *batchv1.Job { return objects[*batchv1.Job](w, specs.Jobs)[0] }

func (w *world) unendedPods() []*corev1.Pod { return slices.DeleteFunc(w.pods(), specs.IsTerminal) }

// exitPod ends a pod with an exit code for each of its first containers.
func (w *world) exitPod(pod *corev1.Pod, codes ...int32) {
	change(w, pod, func(pod *corev1.Pod, marks *specs.Marks) {
		pod.Status, marks.Unready = corev1.PodStatus{Phase: corev1.PodSucceeded}, w.now.Elapsed
		for i, code := range codes {
			state := corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{ExitCode: code}}
			pod.Status.ContainerStatuses = append(pod.Status.ContainerStatuses, corev1.ContainerStatus{Name: pod.Spec.Containers[i].Name, State: state})
			if code != 0 {
				pod.Status.Phase = corev1.PodFailed
			}
		}
	})
	w.settle()
}

func TestAJobsBackoffDoublesUpToTenMinutesOfElapsedTime(t *testing.T) {
	w := newWorld(t)
	w.runJob("backoffLimit: 100")
	for _, seconds := range []time.Duration{10, 20, 40, 80, 160, 320, 600, 600} {
		w.exitPod(w.unendedPods()[0], 1)
		w.now.Wall = w.now.Wall.AddDate(1, 0, 0)
		w.wait((seconds - 1) * time.Second)
		equal(w, "pods during the back-off", len(w.unendedPods()), 0)
		w.wait(time.Second)
	}
	equal(w, "pods", len(w.unendedPods()), 1)
}

func TestAFailureRuleLooksAtTheContainerThatItNames(t *testing.T) {
	w := newWorld(t)
	w.runJob("podFailurePolicy: {rules: [{action: FailJob, onExitCodes: {containerName: side, operator: NotIn, values: [1]}}]}")
	w.exitPod(w.unendedPods()[0], 3, 0)
	message, done, err := rollout.Progress(w.job(), 0)
	equal(w, "progress", fmt.Sprint(message, done, err), `Waiting for job "task" to finish: 0 of 1 completions, 0 active, 1 failed...false <nil>`)
	w.wait(time.Minute)
	last := w.unendedPods()[0]
	w.exitPod(last, 0, 3)
	_, _, err = rollout.Progress(w.job(), 0)
	equal(w, "error", fmt.Sprint(err), `job "task" failed (PodFailurePolicy): Container side for pod default/`+last.Name+
		" failed with exit code 3 matching FailJob rule at index 0")
}

func TestAnIndexedPodKnowsItsIndex(t *testing.T) {
	w := newWorld(t)
	w.runJob("completionMode: Indexed, completions: 2, parallelism: 2")
	pod, uid := w.pods()[1], string(w.job().UID)
	equal(w, "labels", pod.Labels, map[string]string{
		"job-name": "task", batchv1.JobNameLabel: "task", "controller-uid": uid, batchv1.ControllerUidLabel: uid,
		batchv1.JobCompletionIndexAnnotation: "1",
	})
	variable := pod.Spec.Containers[1].Env[0]
	equal(w, "names", []string{pod.GenerateName, pod.Spec.Hostname, variable.Name, variable.ValueFrom.FieldRef.FieldPath},
		[]string{"task-1-", "task-1", "JOB_COMPLETION_INDEX", "metadata.labels['batch.kubernetes.io/job-completion-index']"})
}

func TestAJobWaitsForRoom(t *testing.T) {
	w := newWorld(t)
	w.maxPods = 1
	w.runJob("completions: 2, parallelism: 2")
	equal(w, "pods", len(w.pods()), 1)
	w.maxPods = 2
	w.wait(time.Second)
	equal(w, "pods", len(w.pods()), 2)
}

func TestAJobCountsEveryPodOnce(t *testing.T) {
	modes := rapid.SampledFrom([]string{"NonIndexed", "Indexed", "Indexed, backoffLimitPerIndex: 1000"})
	rapid.Check(t, func(t *rapid.T) {
		w := newWorld(t)
		completions, parallelism := rapid.IntRange(1, 6).Draw(t, "completions"), rapid.IntRange(1, 4).Draw(t, "parallelism")
		policy := rapid.SampledFrom([]string{"Failed", "TerminatingOrFailed"}).Draw(t, "replacement")
		w.runJob(fmt.Sprintf("completions: %d, parallelism: %d, backoffLimit: 1000, podReplacementPolicy: %s, completionMode: %s",
			completions, parallelism, policy, modes.Draw(t, "mode")))

		succeeded := map[types.UID]bool{} // the first outcome of each pod
		judge := func(pod *corev1.Pod, success bool) {
			if _, judged := succeeded[pod.UID]; !judged {
				succeeded[pod.UID] = success
			}
		}
		exit := func(pod *corev1.Pod, code int32) {
			judge(pod, code == 0)
			w.exitPod(pod, code)
		}
		for range rapid.IntRange(0, 30).Draw(t, "steps") {
			w.wait(time.Duration(rapid.IntRange(0, 100).Draw(t, "seconds")) * time.Second)
			live := w.unendedPods()
			if len(live) == 0 {
				continue
			}
			pod := live[rapid.IntRange(0, len(live)-1).Draw(t, "pod")]
			switch code := rapid.Int32Range(-1, 1).Draw(t, "exit code, or a deletion"); {
			case code < 0:
				if policy != "Failed" {
					judge(pod, false)
				}
				rollout.Perform(w, rollout.Delete(w, w.records[specs.KeyOf(pod)], rollout.Deletion{}, w.now))
				w.settle()
			case pod.DeletionTimestamp != nil && policy != "Failed":
				exit(pod, 1)
			default:
				exit(pod, code)
			}
			if active := int(w.job().Status.Active); active > parallelism {
				t.Fatalf("%d pods are active", active)
			}
		}
		for range completions + 1 {
			w.wait(time.Hour)
			for _, pod := range w.unendedPods() {
				if pod.DeletionTimestamp != nil {
					exit(pod, 1)
				}
			}
			w.wait(time.Hour)
			for _, pod := range w.unendedPods() {
				exit(pod, 0)
			}
		}
		equal(w, "outcome", specs.Milestone(w.job()), fmt.Sprint("Complete ", completions, " ", len(succeeded)-completions))
		equal(w, "pods", len(w.pods()), len(succeeded))
	})
}

func TestAJobAdoptsARecoveredPodThatHasItsAccountsPullSecrets(t *testing.T) {
	before := newWorld(t)
	before.runJob()
	pod := before.pods()[0].DeepCopy()
	pod.OwnerReferences = nil
	pod.Spec.ImagePullSecrets = []corev1.LocalObjectReference{{Name: "registry"}}

	w := newWorld(t)
	w.Create(specs.Record{Object: pod, Marks: specs.Marks{Recovered: true}})
	w.runJob()
	equal(w, "pods", len(w.pods()), 1)
	equal(w, "active", w.job().Status.Active, 1)
}
