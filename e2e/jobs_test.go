package e2e

import (
	"fmt"
	"strings"
	"testing"
)

func jobSpec(container, more string) string {
	return fmt.Sprintf(`{template: {spec: {restartPolicy: Never, containers: [{name: app, image: "localhost/demo:v1", %s}]}}, %s}`, container, more)
}

func TestJobsAndCronJobs(t *testing.T) {
	onHost(t, func(h *host) {
		outcome := func() string {
			return strings.TrimSpace(h.berth("get", "jobs", "-o", "jsonpath={.items[*].status.conditions[*].type} {.items[*].status.succeeded}"))
		}
		h.apply("{apiVersion: batch/v1, kind: Job, metadata: {name: task}, spec: " +
			jobSpec(httpProbe, "completionMode: Indexed, completions: 2, parallelism: 2") + "}")
		eventually(h, "ready pods", func() string {
			return strings.TrimSpace(h.berth("get", "job", "task", "-o", "jsonpath={.status.ready}"))
		}, "2")

		// The pods end while the agent is down.
		pods := h.pods()
		h.kill(h.agent)
		for _, p := range pods {
			h.ctr("task", "kill", idOf(p))
		}
		eventually(h, "running containers", func() int { return len(h.running()) }, 0)
		h.startAgent()
		eventually(h, "the Job", outcome, "SuccessCriteriaMet Complete 2")
		equal(h, "pods", len(h.pods()), 2)
		h.berth("delete", "job", "task")
		h.awaitNoLeaks(0)

		h.apply("{apiVersion: batch/v1, kind: CronJob, metadata: {name: tick}, spec: {schedule: '@every 1s', timeZone: Asia/Tokyo, jobTemplate: {spec: " +
			jobSpec("command: [nothing]", "backoffLimit: 0") + "}}}")
		eventually(h, "the CronJob's Job", outcome, "FailureTarget Failed")
		h.berth("delete", "cronjob", "tick")
		h.awaitNoLeaks(0)
	})
}
