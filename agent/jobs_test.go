package agent_test

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"

	"berth/specs"
)

// jobSpecYAML takes further members of the Job's spec.
func jobSpecYAML(version string, more ...string) string {
	return fmt.Sprintf(`{template: {spec: {restartPolicy: Never, containers: [{name: app, image: "example.com/app:%s"}]}}, %s}`,
		version, strings.Join(more, ", "))
}

func jobYAML(version string, more ...string) string {
	return "{apiVersion: batch/v1, kind: Job, metadata: {name: task}, spec: " + jobSpecYAML(version, more...) + "}"
}

func cronJobYAML(more string) string {
	return "{apiVersion: batch/v1, kind: CronJob, metadata: {name: tick}, spec: {jobTemplate: {spec: " + jobSpecYAML("v1") + "}, " + more + "}}"
}

// wantJob compares the only Job's state, successes and failures, and how many processes were ever started.
func (h *host) wantJob(want string, starts int) {
	h.t.Helper()
	var got []string
	for _, job := range all[*batchv1.Job](h, specs.Jobs) {
		got = append(got, specs.Milestone(job))
	}
	equal(h, "Jobs", strings.Join(got, ", "), want)
	equal(h, "processes ever started", h.starts(), starts)
}

// exitAll ends every container that runs, whether or not there is an agent.
func (h *host) exitAll(code int32) {
	for _, id := range h.running() {
		h.Runtime.Change(id, exit(code))
	}
	h.pass(0)
}

func (h *host) loseStoreAndCopy() {
	h.stop()
	h.must(errors.Join(os.Remove(h.StorePath()), os.RemoveAll(h.StorePath()+".copy")))
	h.start()
	h.pass(time.Second)
}

func TestAJobCountsEachPodOnceWheneverTheAgentIsKilled(t *testing.T) {
	t.Parallel()
	for at, reached := 1, true; reached; at++ {
		inBubble(t, func(h *host) {
			h.apply(jobYAML("v1", "completions: 2, parallelism: 2, podReplacementPolicy: Failed"))
			h.delete(h.pods()[0]) // it is judged by how it exits
			disarm := h.killAtCall(at)
			h.exitAll(0)
			reached = disarm()
			h.restart()
			h.pass(time.Minute)
			h.wantJob("Complete 2 0", 2)
			h.wantPods("v1 Completed")
		}, stubborn)
		if !reached && at < 4 {
			t.Fatalf("two pods' ends made only %d calls", at)
		}
	}
}

func TestAJobCountsWhatEndedWhileTheAgentWasDown(t *testing.T) {
	onHost(t, func(h *host) {
		h.apply(jobYAML("v1"))
		for _, code := range []int32{1, 0} {
			h.stop()
			h.exitAll(code)
			h.start()
			h.pass(time.Minute)
		}
		h.wantJob("Complete 1 1", 2)
		h.stop()
		h.Reboot()
		h.start()
		h.pass(time.Hour)
		h.wantJob("Complete 1 1", 2)
	})
}

func TestASuccessIsCountedThoughTheDeadlinePassedWhileTheAgentWasDown(t *testing.T) {
	onHost(t, func(h *host) {
		h.apply(jobYAML("v1", "activeDeadlineSeconds: 60"))
		h.stop()
		h.exitAll(0)
		h.pass(time.Hour)
		h.start()
		h.pass(time.Minute)
		h.wantJob("Failed 1 0", 1) // as on a cluster whose controller was down
	})
}

func TestAFinishedJobDoesNotRunAgainWithoutTheStore(t *testing.T) {
	for name, lose := range map[string]func(h *host, earlier []byte){
		"a stale copy": (*host).fallBackTo,
		"no copy": func(h *host, _ []byte) {
			h.loseStoreAndCopy()
			h.apply(jobYAML("v1"))
		},
	} {
		t.Run(name, func(t *testing.T) {
			onHost(t, func(h *host) {
				h.apply(jobYAML("v1"))
				earlier := h.snapshot()
				h.exitAll(1)
				h.pass(time.Minute)
				h.exitAll(0)
				lose(h, earlier)
				h.pass(time.Hour)
				h.wantJob("Complete 1 1", 2)
				h.wantPods("v1 Completed", "v1 Error")
				h.delete(h.get(specs.Jobs, "task"))
				h.wantNoLeaks(0)
			})
		})
	}
}

func TestTheFolderGivesARunningJobItsPodsBackAfterALostStore(t *testing.T) {
	onHost(t, func(h *host) {
		h.file("job.yaml", jobYAML("v1", "completionMode: Indexed, completions: 2, parallelism: 2"))
		before := h.running()
		h.loseStoreAndCopy()
		h.pass(time.Minute)
		equal(h, "containers", h.running(), before)
		h.exitAll(0)
		h.wantJob("Complete 2 0", 2)
	}, withFolder)
}

func TestAChangedJobDoesNotTakeTheLostOnesPods(t *testing.T) {
	onHost(t, func(h *host) {
		h.apply(jobYAML("v1"))
		h.exitAll(0)
		h.loseStoreAndCopy()
		h.apply(jobYAML("v2"))
		h.wantJob("Running 0 0", 2)
	})
}

func TestTheFolderRunsEachManifestOfAJobOnce(t *testing.T) {
	onHost(t, func(h *host) {
		const ttl = "ttlSecondsAfterFinished: 5"
		h.file("job.yaml", jobYAML("v1", ttl))
		h.exitAll(0)
		h.pass(time.Minute)
		h.wantJob("", 1)
		h.stop()
		h.Reboot()
		h.start()
		h.removeFile("job.yaml")
		h.file("job.yaml", jobYAML("v1", ttl))
		h.pass(time.Minute)
		h.wantJob("", 1)

		h.file("job.yaml", jobYAML("v2", ttl))
		h.wantJob("Running 0 0", 2)
		h.file("job.yaml", jobYAML("v2", "backoffLimit: 1")) // this may change in place
		h.pass(time.Minute)
		h.wantJob("Running 0 0", 2)

		h.file("job.yaml", jobYAML("v1", ttl))
		h.pass(20 * time.Second)
		h.wantPods("v2 Terminating") // the two runs do not overlap
		h.pass(time.Minute)
		h.wantPods("v1 Running")
		h.wantJob("Running 0 0", 3)
	}, withFolder, stubborn)
}

func TestARefusedEditInTheFolderLeavesAJobAlone(t *testing.T) {
	for name, edited := range map[string]string{
		"invalid":        strings.Replace(jobYAML("v1"), "Never", "never", 1),
		"too large":      jobYAML("v1", "completions: 5000, parallelism: 5000"),
		"over the quota": strings.Replace(jobYAML("v2", "completions: 9, parallelism: 9"), "image:", "args: ["+strings.Repeat("x", 120_000)+"], image:", 1),
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(h *host) {
				h.file("job.yaml", jobYAML("v1"))
				h.file("job.yaml", edited)
				h.pass(time.Minute)
				h.wantJob("Running 0 0", 1)
				h.file("job.yaml", jobYAML("v1"))
				h.wantJob("Running 0 0", 1)
			}, withFolder, smallStore)
		})
	}
}

func TestAShutdownCanBeIgnoredByAFailurePolicy(t *testing.T) {
	onHost(t, func(h *host) {
		h.apply(jobYAML("v1", "backoffLimit: 0, podFailurePolicy: {rules: [{action: Ignore, onPodConditions: [{type: DisruptionTarget}]}]}"))
		h.must(h.Agent.StopPods(h.t.Context()))
		h.stop()
		h.Reboot()
		h.start()
		h.pass(time.Minute)
		h.wantJob("Running 0 0", 2)
	}, stubborn)
}

func TestAPodEndsAtItsActiveDeadline(t *testing.T) {
	onHost(t, func(h *host) {
		const container = "image: example.com/app:v1"
		h.apply(podYAML("once", container, "activeDeadlineSeconds: 100"))
		if err := h.tryApply(podYAML("once", container, "activeDeadlineSeconds: 101")); err == nil {
			t.Error("the deadline was raised")
		}
		h.apply(podYAML("once", container, "activeDeadlineSeconds: 60"))
		h.pass(30 * time.Second)
		h.restart()
		h.pass(29 * time.Second)
		h.wantPods("v1 Running")
		h.pass(5 * time.Second)
		h.wantPods("v1 DeadlineExceeded")
		equal(h, "phase", h.pod("once").Status.Phase, corev1.PodFailed)
		equal(h, "processes ever started", h.starts(), 1)
	})
}

func TestACronJobGetsItsJobsBackFromAStaleCopy(t *testing.T) {
	onHost(t, func(h *host) {
		h.apply(cronJobYAML(`schedule: "0 * * * *", concurrencyPolicy: Forbid`))
		earlier := h.snapshot()
		h.pass(time.Hour)
		h.exitAll(0)
		h.pass(time.Hour)
		h.fallBackTo(earlier)
		h.pass(time.Hour) // this run is forbidden
		equal(h, "processes ever started", h.starts(), 2)
		equal(h, "Jobs", len(h.namesOf(specs.Jobs)), 2)
		equal(h, "active Jobs", len(h.get(specs.CronJobs, "tick").(*batchv1.CronJob).Status.Active), 1)
	})
}

func TestACronJobWritesNothingBetweenItsRuns(t *testing.T) {
	onHost(t, func(h *host) {
		h.apply(cronJobYAML(`schedule: "0 3 * * *", timeZone: UTC`))
		_, before := h.Store.List(specs.CronJobs, "")
		h.pass(2 * time.Hour)
		_, after := h.Store.List(specs.CronJobs, "")
		equal(h, "the store's version", after, before)
		h.pass(time.Hour)
		h.wantJob("Running 0 0", 1)
	})
}
