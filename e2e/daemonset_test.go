package e2e

import (
	"fmt"
	"strings"
	"testing"
)

func daemonSet(version, podSpec string) string {
	return fmt.Sprintf(`{apiVersion: apps/v1, kind: DaemonSet, metadata: {name: web}, spec: {
		selector: {matchLabels: {app: web}}, updateStrategy: {rollingUpdate: {maxSurge: 1, maxUnavailable: 0}},
		template: {metadata: {labels: {app: web}},
		spec: {containers: [{name: app, image: "localhost/demo:%s", %s}], %s}}}}`,
		version, httpProbe, podSpec)
}

func TestADaemonSetRollsOutAndBack(t *testing.T) {
	onHost(t, func(h *host) {
		h.deploy(daemonSet("v1", "nodeSelector: {kubernetes.io/os: linux}"))
		h.deploy(daemonSet("v2", ""))
		h.awaitPods("v2 Ready")
		h.berth("rollout", "undo", "ds/web")
		h.contains(h.berth("rollout", "status", "ds/web"), `daemon set "web" successfully rolled out`)
		h.awaitPods("v1 Ready")
		good := h.pods()[0]

		h.berth("annotate", "ds/web", "berth/auto-rollback=true", "berth/progress-deadline-seconds=2")
		broken := strings.Replace(daemonSet("v2", ""), "name: app,", `name: app, env: [{name: BROKEN, value: "1"}],`, 1)
		h.apply(broken)
		h.contains(h.refused("rollout", "status", "ds/web"), "Rolled back to revision 3")
		h.contains(h.berth("describe", "ds/web"), "Rollback:", "is not ready")
		h.awaitPods("v1 Ready")
		equal(h, "the container that served throughout", idOf(h.pods()[0]), idOf(good))

		h.deploy(daemonSet("v1", "nodeSelector: {kubernetes.io/os: windows}"))
		h.awaitNoLeaks(0)
	})
}
