package agent_test

import (
	"context"
	"crypto/rand"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"berth/agent/agenttest"
	"berth/agent/pod"
	"berth/specs"
)

const mountsScratch = v1 + ", volumeMounts: [{name: scratch, mountPath: /scratch}]"

func storageLimit(size string) string {
	return ", resources: {limits: {ephemeral-storage: " + size + "}}"
}

func (h *host) fill(path string, kibibytes int) {
	data := make([]byte, kibibytes<<10)
	_, _ = rand.Read(data) // which no file system compresses
	h.must(os.WriteFile(path, data, 0o600))
}

func (h *host) fillScratch(p *corev1.Pod, kibibytes int) {
	h.fill(h.Volumes().EmptyDirPath(p.UID, "scratch")+"/file", kibibytes)
}

func (h *host) fillLayer(name string, kibibytes int) {
	h.touchNamed(name, func(c *agenttest.Container) { c.LayerBytes = int64(kibibytes) << 10 })
}

func TestAPodOverALimitOnDiskSpaceIsEvicted(t *testing.T) {
	const podMessage = "Pod ephemeral local storage usage exceeds the total limit of containers "
	inScratch := func(h *host, kibibytes int) { h.fillScratch(h.pod("p"), kibibytes) }
	inLayer := func(h *host, kibibytes int) { h.fillLayer("app", kibibytes) }
	for name, test := range map[string]struct {
		manifest string
		fill     func(h *host, kibibytes int)
		message  string
	}{
		"an emptyDir": {
			podYAML("p", mountsScratch, "volumes: [{name: scratch, emptyDir: {sizeLimit: 200Ki}}]"), inScratch,
			`Usage of EmptyDir volume "scratch" exceeds the limit "200Ki". `,
		},
		"an emptyDir counts toward the pod": {
			podYAML("p", mountsScratch+storageLimit("200Ki"), "volumes: [{name: scratch}]"), inScratch, podMessage + "200Ki. ",
		},
		"a writable layer": {
			podYAML("p", v1+storageLimit("200k")+"}, {name: other, "+v1+storageLimit("1Gi")), inLayer,
			`Container app exceeded its local ephemeral storage limit "200k". `,
		},
		"a log": {
			podYAML("p", v1+storageLimit("200Ki")),
			func(h *host, kibibytes int) { h.fill(h.Logs().Path(idOf(h.pod("p"))), kibibytes) }, podMessage + "200Ki. ",
		},
		"a sidecar's limit adds to the pod's": {
			podYAML("p", v1, "initContainers: [{name: a, restartPolicy: Always, "+v1+storageLimit("100Ki")+
				"}, {name: b, restartPolicy: Always, "+v1+storageLimit("100Ki")+"}]"), inLayer, podMessage + "200Ki. ",
		},
	} {
		t.Run(name, func(t *testing.T) {
			onHost(t, func(h *host) {
				h.apply(test.manifest)
				test.fill(h, 128)
				h.wantNoWrites(2 * time.Minute)
				h.wantPods("v1 Running")
				h.restart()
				test.fill(h, 256)
				h.pass(20 * time.Second)
				p := h.pod("p")
				equal(h, "status", []string{string(p.Status.Phase), p.Status.Reason, p.Status.Message},
					[]string{"Failed", "Evicted", test.message})
				equal(h, "a Job's policy sees no disruption", specs.PodCondition(p, corev1.DisruptionTarget).Type, "")
				h.wantEvent(p, "Evicted")
				volumes, _ := pod.Folders(h.Volumes().Disk)
				equal(h, "volumes left", len(volumes), 0)
			}, stubborn)
		})
	}
}

func TestAnUpgradeEvictsNoRunningPod(t *testing.T) {
	onHost(t, func(h *host) {
		h.apply(podYAML("p", mountsScratch, "volumes: [{name: scratch, emptyDir: {sizeLimit: 200Ki}}]"))
		h.touchNamed("app", func(c *agenttest.Container) { c.Note.Evictable = false })
		h.restart()
		h.fillScratch(h.pod("p"), 256)
		h.pass(2 * time.Minute)
		h.wantPods("v1 Running")

		h.touchNamed("app", exit(1))
		h.pass(time.Minute)
		equal(h, "the reason after a restart", h.pod("p").Status.Reason, "Evicted")
	})
}

func TestOnlyWhatIsLimitedIsMeasured(t *testing.T) {
	onHost(t, func(h *host) {
		var measured atomic.Int32
		h.Runtime.Do(func(w *agenttest.World) {
			w.Before = func(_ context.Context, call string, _ pod.Container) {
				if call == "LayerUsage" {
					measured.Add(1)
				}
			}
		})
		h.apply(podYAML("none", mountsScratch, "volumes: [{name: scratch}]"), podYAML("zero", v1+storageLimit("0")),
			podYAML("volume", mountsScratch, "volumes: [{name: scratch, emptyDir: {sizeLimit: 1Mi}}]"))
		h.fillScratch(h.pod("none"), 256)
		h.pass(time.Minute)
		equal(h, "layers measured", measured.Load(), 0)
		h.apply(podYAML("limited", v1+storageLimit("1Mi")))
		h.pass(time.Minute)
		equal(h, "layers measured", measured.Load(), 6)
		h.wantPods("v1 Running", "v1 Running", "v1 Running", "v1 Running")
	})
}

func TestAWorkloadKeepsOnlyItsLatestEvictedPods(t *testing.T) {
	onHost(t, func(h *host) {
		h.Runtime.Do(func(w *agenttest.World) { w.Prepare = func(c *agenttest.Container) { c.LayerBytes = 2 << 20 } })
		h.apply(deploymentYAML("web", "v1", 1, "      resources: {limits: {ephemeral-storage: 1Mi}}"))
		h.pass(2*time.Minute + 5*time.Second)
		h.wantPods(strings.Split(strings.Repeat("v1 Evicted,", 5)+"v1 Running", ",")...)
		equal(h, "pods started", h.starts(), 13)
	})
}
