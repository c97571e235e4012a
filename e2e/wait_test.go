package e2e

import (
	"fmt"
	"testing"
)

func TestApplyExplainsAFailedJob(t *testing.T) {
	onHost(t, func(h *host) {
		failure := func(name, more string) string {
			job := fmt.Sprintf(`{apiVersion: batch/v1, kind: Job, metadata: {name: %s}, spec: {
				backoffLimit: 0, template: {spec: {restartPolicy: Never,
					containers: [{name: app, image: "localhost/demo:v1", args: [exit, "3"]}]}}, %s}}`, name, more)
			_, err := try(job, berthPath(), "apply", "-f", "-", "--wait", "--timeout", waitTimeout.String())
			return fmt.Sprint(err)
		}
		h.contains(failure("kept", ""), "exit status 1", "exited with code 3", "exiting with 3")
		// The log of this one may be deleted before the CLI has read it.
		h.contains(failure("removed", "ttlSecondsAfterFinished: 0"), "exit status 1", "exited with code 3")
	})
}
