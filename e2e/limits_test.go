package e2e

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"berth/agent/pod"
)

// sample returns the value of the series whose name and labels match a pattern.
func (h *host) sample(scrape, pattern string) float64 {
	h.Helper()
	match := regexp.MustCompile(`(?m)^` + pattern + `.*\} (.*)$`).FindStringSubmatch(scrape)
	if match == nil {
		h.Fatalf("no series matches %s", pattern)
	}
	value, err := strconv.ParseFloat(match[1], 64)
	h.must(err)
	return value
}

// addEphemeral does what kubectl debug does.
func (h *host) addEphemeral(name, container string) {
	h.Helper()
	url := "http://berth/api/v1/namespaces/default/pods/" + name + "/ephemeralcontainers"
	request, err := http.NewRequest(http.MethodPatch, url, strings.NewReader(`{"spec": {"ephemeralContainers": [`+container+`]}}`))
	h.must(err)
	request.Header.Set("Content-Type", "application/strategic-merge-patch+json")
	dial := func(context.Context, string, string) (net.Conn, error) {
		return net.Dial("unix", cmp.Or(os.Getenv("BERTH_SOCKET"), "/run/berth/berth.sock"))
	}
	response, err := (&http.Transport{DialContext: dial}).RoundTrip(request)
	h.must(err)
	h.must(response.Body.Close())
	equal(h, "the answer", response.StatusCode, http.StatusOK)
}

func TestACommandThatTimesOutLeavesNoProcessNorZombie(t *testing.T) {
	onBareHost(t, func(h *host) {
		r := h.startWithImages()
		h.create(r, "c")
		h.must(r.Start(h.Context(), "c"))
		for timeout := time.Second; ; timeout *= 2 { // until the command had the time to start its children
			before := processes("app")
			ctx, cancel := context.WithTimeout(h.Context(), timeout)
			output, err := os.Create(h.folder + "/output")
			h.must(err)
			_, err = r.Exec(ctx, "c", pod.Process{Command: []string{"app", "nest", "2"}, Stderr: output})
			cancel()
			h.must(output.Close())
			if before > 0 && strings.Contains(h.run("cat", output.Name()), "sleeping") {
				equal(h, "whether it timed out", errors.Is(err, context.DeadlineExceeded), true)
				eventually(h, "processes", func() int { return processes("app") }, before)
				return
			}
			if timeout > waitTimeout {
				h.Fatalf("the command never started its children: %v", err)
			}
		}
	})
}

func TestLimitsMetricsAndDebugging(t *testing.T) {
	onBareHost(t, func(h *host) {
		const metricsAddress = "127.0.0.1:9999"
		h.startContainerd()
		h.startAgent("--pids-limit=200", "--metrics-address="+metricsAddress)
		h.importImages()
		const fills, limited = "image: 'localhost/demo:v1', args: [fill, /tmp/file]", ", resources: {limits: {ephemeral-storage: %s}}"
		h.apply(
			barePod("layer", fills+fmt.Sprintf(limited, "1Mi")),
			barePod("log", "image: 'localhost/demo:v1', args: [count, '10000']"+fmt.Sprintf(limited, "200Ki")),
			barePod("volume", fills+", volumeMounts: [{name: v, mountPath: /tmp}]", "volumes: [{name: v, emptyDir: {sizeLimit: 1Mi}}]"),
		)
		h.deploy(
			"{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}",
			barePod("within", fills+fmt.Sprintf(limited, "1Mi, cpu: 500m, memory: 64Mi")+", volumeMounts: [{name: v, mountPath: /tmp}], "+httpProbe,
				"volumes: [{name: v, persistentVolumeClaim: {claimName: data}}]"),
		)
		within := h.pod("within")
		pids := "/sys/fs/cgroup/pids/pids.max"
		if count("/sys/fs/cgroup/cgroup.controllers") > 0 {
			pids = "/sys/fs/cgroup/pids.max"
		}
		equal(h, "the limit of processes", h.getFrom(within, "/read?"+pids), "200\n")

		scrape := h.get(metricsAddress + "/metrics")
		labels := `\{container="app",.*image="localhost/demo:v1",name="` + idOf(within) + `",namespace="default",pod="within"`
		claim := `\{namespace="default",persistentvolumeclaim="data"`
		equal(h, "the CPU quota", h.sample(scrape, "container_spec_cpu_quota"+labels), 50000)
		equal(h, "the claim's MiB", int(h.sample(scrape, "kubelet_volume_stats_used_bytes"+claim))>>20, 2)
		for _, series := range []string{
			"container_cpu_usage_seconds_total" + labels, "container_memory_working_set_bytes" + labels,
			"container_memory_rss" + labels, "container_threads" + labels, "kubelet_volume_stats_available_bytes" + claim,
		} {
			equal(h, "whether this is above 0: "+series, h.sample(scrape, series) > 0, true)
		}

		h.addEphemeral("within", `{"name": "debug", "image": "localhost/demo:v2", "args": ["count", "1"], "targetContainerName": "app"}`)
		eventually(h, "the ephemeral container's log", func() []string {
			log, _ := try("", berthPath(), "logs", "within", "-c", "debug")
			return slices.Sorted(strings.Lines(log)) // its two streams have no order between them
		}, []string{"1\n", "sleeping\n"})
		h.berth("exec", "within", "-c", "debug", "--", "app", "exists", "/proc/1/root/tmp/file")
		h.contains(h.berth("describe", "pod", "within"), "Ephemeral Containers:")

		for _, name := range []string{"layer", "log", "volume"} {
			eventually(h, "the reason of "+name, func() string { return h.pod(name).Status.Reason }, "Evicted")
		}
		h.contains(h.pod("layer").Status.Message, "total limit of containers 1Mi")
		equal(h, "the phase of the pod within its limit", h.pod("within").Status.Phase, corev1.PodRunning)
	})
}

func TestAPodThatFillsTheWholeDiskIsEvictedFromIt(t *testing.T) {
	onBareHost(t, func(h *host) {
		containerdRoot := filepath.Join(h.folder, "containerd")
		h.must(errors.Join(os.Mkdir(statePath(""), 0o700), os.Mkdir(containerdRoot, 0o700)))
		h.run("mount", "-t", "tmpfs", "-o", "size=128m", "small", statePath(""))
		h.must(os.Mkdir(statePath("shared"), 0o700))
		h.run("mount", "--bind", statePath("shared"), containerdRoot)
		h.startContainerd()
		h.startAgent()
		h.importImages()
		h.deploy(barePod("p", httpServer+", volumeMounts: [{name: v, mountPath: /v}]", "volumes: [{name: v, emptyDir: {sizeLimit: 1Mi}}]"))
		file := statePath("volumes/" + string(h.pod("p").UID) + "/v/file")
		h.contains(fmt.Sprint(os.WriteFile(file, make([]byte, 128<<20), 0o600)), "no space")
		eventually(h, "the reason", func() string { return h.pod("p").Status.Reason }, "Evicted")
		eventually(h, "the pod's files", func() int { return count(file) }, 0)
	})
}
