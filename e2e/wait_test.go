package e2e

import (
	"fmt"
	"testing"
)

func TestApplyExplainsAJobThatIsRemovedAtOnce(t *testing.T) {
	onHost(t, func(h *host) {
		const job = `{apiVersion: batch/v1, kind: Job, metadata: {name: migrate}, spec: {
			backoffLimit: 0, ttlSecondsAfterFinished: 0, template: {spec: {restartPolicy: Never,
				containers: [{name: app, image: "localhost/demo:v1", args: [exit, "3"]}]}}}}`
		_, err := try(job, berthPath(), "apply", "-f", "-", "--wait", "--timeout", waitTimeout.String())
		h.contains(fmt.Sprint(err), "exit status 1", "exited with code 3", "exiting with 3")
	})
}
