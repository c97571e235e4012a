package main

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/watch"

	"berth/agent/agenttest"
	"berth/agent/client"
	"berth/cmd/berth/internal/human"
	"berth/cmd/berth/internal/workload"
	"berth/specs"
)

func jobManifest(name, restartPolicy, spec string) string {
	return fmt.Sprintf(`{apiVersion: batch/v1, kind: Job, metadata: {name: %s}, spec: {
  template: {spec: {restartPolicy: %s, containers: [{name: app, image: %q}]}}, %s}}`, name, restartPolicy, oldImage, spec)
}

// exitAll ends every container that runs.
func (s *sample) exitAll(code int32) {
	var ids []string
	s.node.Runtime.Do(func(w *agenttest.World) { ids = slices.Collect(maps.Keys(w.Containers)) })
	for _, id := range ids {
		s.node.Runtime.Change(id, func(c *agenttest.Container) { c.Exit(code) })
	}
}

func TestApplyWaitsForAJob(t *testing.T) {
	const exited, log = "container app exited with code 7", "  The log of app ends:\n    " + oldImage + " started\n"
	for name, c := range map[string]struct {
		restartPolicy, spec string
		exits               []int32
		// failure is the parts of the error, if there is one.
		failure []string
	}{
		"success":           {"Never", "", []int32{0}, nil},
		"success by retry":  {"Never", "", []int32{7, 0}, nil},
		"success and TTL":   {"Never", "ttlSecondsAfterFinished: 0", []int32{0}, nil},
		"failure":           {"Never", "backoffLimit: 1", []int32{3, 7}, []string{"BackoffLimitExceeded", exited}},
		"failure and TTL":   {"Never", "backoffLimit: 0, ttlSecondsAfterFinished: 0", []int32{7}, []string{exited}},
		"restarts in place": {"OnFailure", "backoffLimit: 1", []int32{7}, []string{"BackoffLimitExceeded", exited}},
		"deadline": {
			"Never", "activeDeadlineSeconds: 20, ttlSecondsAfterFinished: 0", nil, []string{"DeadlineExceeded"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			onSample(t, specs.ConfigMaps, func(s *sample) {
				for i, code := range c.exits {
					s.after(time.Duration(i+1)*time.Minute+time.Second/3, func() { s.exitAll(code) })
				}
				// The second Job ends, and may be gone, while the first is waited for.
				file := s.file(jobManifest("a", c.restartPolicy, c.spec) + "\n---\n" + jobManifest("b", c.restartPolicy, c.spec))
				stdout, stderr, err := s.try("apply", "-f", file, "--wait", "--timeout=10m")
				if c.failure == nil {
					must(s.t, err)
					s.contains(stdout, `job "a" completed`)
					s.contains(stdout, `job "b" completed`)
					return
				}
				for _, part := range c.failure {
					equal(s, fmt.Sprintf("how often %q is in %q", part, err), strings.Count(fmt.Sprint(err), part), 2)
				}
				_, second, _ := strings.Cut(stderr, "pod/b-")
				s.contains(second, log)
			})
		})
	}
}

// kubectl wait does not look at the object in a deletion's event, so the end must come as a change of its own.
func TestAWatchSeesAJobEndBeforeItsTTLRemovesIt(t *testing.T) {
	onSample(t, specs.ConfigMaps, func(s *sample) {
		job := s.node.Apply(jobManifest("a", "Never", "ttlSecondsAfterFinished: 0"))
		s.after(time.Second, func() { s.exitAll(0) })
		var last specs.Object
		for changes, err := range s.node.Client.Follow(s.t.Context(), client.Named(specs.KeyOf(job))) {
			must(s.t, err)
			if changes[0].Type == watch.Deleted {
				break
			}
			last = changes[0].Object
		}
		equal(s, "whether it was seen to complete", workload.Condition(last, "Complete") != nil, true)
	})
}

func TestApplyDoesNotWaitForWhatRunsLater(t *testing.T) {
	onSample(t, specs.ConfigMaps, func(s *sample) {
		suspended := s.file(jobManifest("a", "Never", "suspend: true"))
		s.takes(0, func() { s.berth("apply", "--wait", "--timeout=1h", "-f", suspended, "-f", samplePath(specs.CronJobs)) })
	})
}

func TestStatusAndLogsOfAJob(t *testing.T) {
	onSample(t, specs.ConfigMaps, func(s *sample) {
		s.key, s.ref = specs.KeyOf(s.node.Apply(jobManifest("sample", "Never", ""))), "job/sample"
		failed := s.pods()[0].Name
		s.exitAll(7)
		settle()
		s.prints("Pods: 1 of 1 ready", "status", "--exit-code") // a retry is no problem
		s.exitAll(0)
		settle()
		status := human.OneLine(s.berth("status", "--exit-code"))
		s.contains(status, "Pods: 0 of 0 ready")
		s.contains(status, "job/sample 0/0 (complete)")
		s.contains(human.OneLine(s.berth("describe", s.ref)), "0 Active (0 Ready) / 1 Succeeded / 1 Failed")
		log := s.berth("logs", s.ref, "--prefix")
		s.contains(log, " started")
		equal(s, "whether logs shows the earlier pod", strings.Contains(log, failed), false)

		s.node.Apply(jobManifest("bad", "Never", "backoffLimit: 0"))
		s.exitAll(7)
		settle()
		status = s.berth("status")
		s.contains(status, "job/bad: failed (BackoffLimitExceeded)")
		equal(s, "the mentions of the exit code", strings.Count(status, "exited with code 7"), 1)
	})
}

func TestStatusOfACronJob(t *testing.T) {
	for limits, problem := range map[string]string{
		"":                              "cronjob/hourly: its last Job, hourly-",
		"successfulJobsHistoryLimit: 0": "cronjob/hourly: its last Job, hourly-",
		"failedJobsHistoryLimit: 0":     "cronjob/hourly: its last Job did not succeed",
	} {
		onSample(t, specs.ConfigMaps, func(s *sample) {
			s.node.Apply(fmt.Sprintf(`{apiVersion: batch/v1, kind: CronJob, metadata: {name: hourly}, spec: {
  schedule: "@hourly", jobTemplate: {spec: {backoffLimit: 0,
    template: {spec: {restartPolicy: Never, containers: [{name: app, image: %q}]}}}}, %s}}`, oldImage, limits))
			run := func(code int32) {
				time.Sleep(time.Hour)
				s.contains(human.OneLine(s.berth("describe", "cronjob/hourly")), "Active Jobs: hourly-")
				s.exitAll(code)
				settle()
			}
			s.contains(human.OneLine(s.berth("status", "--exit-code")), "cj/hourly 0/0 (scheduled)")
			run(7)
			s.prints(problem, "status")
			run(0)
			s.berth("status", "--exit-code")
			run(7)
			s.prints(problem, "status")
		})
	}
}

func TestTheAPIKeepsTheJobsPodsByDefault(t *testing.T) {
	onSample(t, specs.Jobs, func(s *sample) {
		pod := s.pods()[0].Name
		s.request("DELETE", s.path("v1"), "")
		settle()
		equal(s, "what is left", s.berth("get", "all", "-o", "name"), "pod/"+pod+"\n")
	})
}
