package e2e

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"

	"berth/agent/client"
	"berth/agent/pod"
	"berth/specs"
)

// waitTimeout is far more than anything takes. It is reached only when a test fails.
const waitTimeout = 90 * time.Second

type host struct {
	*testing.T
	folder            string
	address           string
	agent, containerd *exec.Cmd
}

func (h *host) must(err error) {
	h.Helper()
	if err != nil {
		h.Fatal(err)
	}
}

func equal[T any](h *host, what string, got, want T) {
	h.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		h.Fatalf("%s (-want +got):\n%s", what, diff)
	}
}

func (h *host) contains(text string, parts ...string) {
	h.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			h.Fatalf("no %q in %q", part, text)
		}
	}
}

// eventually waits until observe returns want.
func eventually[T any](h *host, what string, observe func() T, want T) {
	h.Helper()
	for deadline := time.Now().Add(waitTimeout); time.Now().Before(deadline); time.Sleep(50 * time.Millisecond) {
		if cmp.Equal(observe(), want) {
			return
		}
	}
	equal(h, what, observe(), want)
}

func (h *host) logPath() string { return filepath.Join(h.folder, "daemons.log") }

func (h *host) showLogIfFailed() {
	if h.Failed() {
		log, _ := os.ReadFile(h.logPath())
		h.Logf("the daemons' log ends:\n%s", log[max(len(log)-4000, 0):])
	}
}

func (h *host) spawn(command ...string) *exec.Cmd {
	h.Helper()
	log, err := os.OpenFile(h.logPath(), os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o600)
	h.must(err)
	cmd := exec.Command(command[0], command[1:]...)
	cmd.Stdout, cmd.Stderr = log, log
	h.must(cmd.Start())
	h.must(log.Close())
	return cmd
}

func (h *host) kill(daemon *exec.Cmd) {
	h.Helper()
	h.must(daemon.Process.Kill())
	_ = daemon.Wait()
}

func (h *host) startContainerd() {
	h.Helper()
	config := filepath.Join(h.folder, "containerd.toml")
	h.must(os.WriteFile(config, fmt.Appendf(nil, `version = 2
root = %q
disabled_plugins = ["io.containerd.grpc.v1.cri", "io.containerd.internal.v1.opt"]
`, filepath.Join(h.folder, "containerd")), 0o600))
	h.containerd = h.spawn("containerd", "--config", config, "--log-level", "warn")
	eventually(h, "containerd answers", func() bool { _, err := try("", "ctr", "version"); return err == nil }, true)
}

func berthPath() string { return filepath.Join(buildDir, "berth") }

func (h *host) startAgent(flags ...string) {
	h.Helper()
	h.agent = h.spawn(append([]string{berthPath(), "agent"}, flags...)...)
	eventually(h, "the agent answers", func() bool { _, err := try("", berthPath(), "get", "pods"); return err == nil }, true)
}

func (h *host) importImages() {
	h.Helper()
	h.importArchive(filepath.Join(buildDir, "images.tar"))
}

func (h *host) importArchive(path string) {
	h.Helper()
	eventually(h, "the agent reaches containerd", func() bool { _, err := try("", berthPath(), "image", "ls"); return err == nil }, true)
	h.berth("image", "import", path)
}

// try returns a command's output, and an error that includes its standard error.
func try(input string, command ...string) (string, error) {
	cmd := exec.Command(command[0], command[1:]...)
	var stderr bytes.Buffer
	cmd.Stdin = strings.NewReader(input)
	cmd.Stderr = &stderr
	output, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("%s: %w: %s", strings.Join(command, " "), err, &stderr)
	}
	return string(output), err
}

func (h *host) run(command ...string) string {
	h.Helper()
	output, err := try("", command...)
	h.must(err)
	return output
}

func (h *host) berth(args ...string) string {
	h.Helper()
	return h.run(append([]string{berthPath()}, args...)...)
}

// refused runs berth, which must fail, and returns the error's text.
func (h *host) refused(args ...string) string {
	h.Helper()
	output, err := try("", append([]string{berthPath()}, args...)...)
	if err == nil {
		h.Fatalf("berth %v succeeded: %s", args, output)
	}
	return err.Error()
}

func (h *host) ctr(args ...string) string {
	h.Helper()
	return h.run(append([]string{"ctr", "--address", h.address, "--namespace", "berth"}, args...)...)
}

func (h *host) apply(manifests ...string) {
	h.Helper()
	_, err := try(strings.Join(manifests, "\n---\n"), berthPath(), "apply", "-f", "-")
	h.must(err)
}

// deploy applies manifests and waits for them.
func (h *host) deploy(manifests ...string) {
	h.Helper()
	_, err := try(strings.Join(manifests, "\n---\n"), berthPath(), "apply", "-f", "-", "--wait", "--timeout", waitTimeout.String())
	h.must(err)
}

const httpProbe = "readinessProbe: {httpGet: {path: /ready, port: 8080}, periodSeconds: 1, timeoutSeconds: 20}"

func deployment(name, version string, replicas int, more ...string) string {
	return fmt.Sprintf(`{apiVersion: apps/v1, kind: Deployment, metadata: {name: %[1]s}, spec: {replicas: %[3]d, selector: {matchLabels: {app: %[1]s}},
		template: {metadata: {labels: {app: %[1]s}}, spec: {containers: [{name: app, image: "localhost/demo:%[2]s", %[4]s}]}}, %[5]s}}`,
		name, version, replicas, httpProbe, strings.Join(more, ", "))
}

func barePod(name, container string, more ...string) string {
	return fmt.Sprintf("{apiVersion: v1, kind: Pod, metadata: {name: %s}, spec: {containers: [{name: app, %s}], %s}}",
		name, container, strings.Join(more, ", "))
}

func (h *host) pods(args ...string) []corev1.Pod {
	h.Helper()
	var pods corev1.PodList
	h.must(json.Unmarshal([]byte(h.berth(append([]string{"get", "pods", "-o", "json"}, args...)...)), &pods))
	return pods.Items
}

func (h *host) pod(name string) corev1.Pod {
	h.Helper()
	return h.pods("--field-selector", "metadata.name="+name)[0]
}

// idOf returns the ID of the first container in a pod's spec.
func idOf(p corev1.Pod) string {
	isFirst := func(status corev1.ContainerStatus) bool { return status.Name == p.Spec.Containers[0].Name }
	return pod.IDOf(p.Status.ContainerStatuses[slices.IndexFunc(p.Status.ContainerStatuses, isFirst)].ContainerID)
}

// awaitPods waits for the pods' tags and summaries, as in "v1 Ready", in any order.
func (h *host) awaitPods(want ...string) {
	h.Helper()
	slices.Sort(want)
	eventually(h, "pods", h.summaries, want)
}

func (h *host) summaries() (lines []string) {
	for _, p := range list[*corev1.Pod](h, specs.Pods) {
		lines = append(lines, summaryOf(p))
	}
	slices.Sort(lines)
	return lines
}

func summaryOf(p *corev1.Pod) string {
	image, summary := p.Spec.Containers[0].Image, specs.PodSummary(p)
	if summary == "Running" && specs.IsReady(p) {
		summary = "Ready"
	}
	return image[strings.LastIndex(image, ":")+1:] + " " + summary
}

// list returns a kind's objects in the default namespace. It is for polling, where a process for each look would
// take the CPU from what is awaited.
func list[T specs.Object](h *host, kind *specs.Kind) (typed []T) {
	h.Helper()
	agent := client.AtSocket("/run/berth/berth.sock")
	defer agent.Close()
	objects, err := agent.List(h.Context(), client.Query{Kind: kind, Namespace: "default"})
	h.must(err)
	for _, obj := range objects {
		typed = append(typed, obj.(T))
	}
	return typed
}

// running maps each running container to its process, as containerd reports it.
func (h *host) running() map[string]int {
	h.Helper()
	pids := map[string]int{}
	for line := range strings.Lines(h.ctr("tasks", "ls")) {
		if words := strings.Fields(line); words[2] == "RUNNING" {
			pids[words[0]], _ = strconv.Atoi(words[1])
		}
	}
	return pids
}

func tryGet(url string) (string, error) {
	response, err := (&http.Client{Transport: &http.Transport{DisableKeepAlives: true}, Timeout: waitTimeout}).Get("http://" + url)
	if err != nil {
		return "", err
	}
	defer func() { _ = response.Body.Close() }()
	body, err := io.ReadAll(response.Body)
	if response.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s: %s", response.Status, body)
	}
	return string(body), err
}

func (h *host) get(url string) string {
	h.Helper()
	body, err := tryGet(url)
	h.must(err)
	return body
}

// getFrom sends a GET to the program in a pod's first container.
func (h *host) getFrom(p corev1.Pod, path string) string {
	h.Helper()
	return h.get(p.Status.PodIP + ":8080" + path)
}

// dnsLinks is how many ports of the bridge the DNS server has.
const dnsLinks = 2

// awaitNoLeaks waits until the host has exactly the resources of this many single-container pods.
func (h *host) awaitNoLeaks(pods int) {
	h.Helper()
	h.awaitResources(pods, 0)
}

// awaitResources is awaitNoLeaks where some of the pods run two containers.
func (h *host) awaitResources(pods, withTwo int) {
	h.Helper()
	containers := pods + withTwo
	eventually(h, "what is on the host", func() map[string]int {
		mounts, err := os.ReadFile("/proc/self/mounts")
		h.must(err)
		return map[string]int{
			"links":          strings.Count(h.run("ip", "-o", "link", "show", "master", "berth0"), "\n"),
			"sandbox mounts": strings.Count(string(mounts), " /run/berth/pods/"),
			"root mounts":    strings.Count(string(mounts), "/rootfs "),
			"log folders":    count(os.Getenv("BERTH_STATE_DIR") + "/logs/*"),
			"shims":          processes("containerd-shim"),
			"cgroups":        max(count("/sys/fs/cgroup/cpu"+os.Getenv("BERTH_CGROUP_PARENT")+"/*-*"), count("/sys/fs/cgroup"+os.Getenv("BERTH_CGROUP_PARENT")+"/*-*")),
			"runc's records": count("/run/containerd/runc/berth/*"),
			"runcs":          processes("runc") + processes("crun"),
		}
	}, map[string]int{
		"links": pods + dnsLinks, "sandbox mounts": 4*pods + withTwo, "root mounts": containers, "log folders": pods,
		"shims": pods, "cgroups": containers, "runc's records": containers, "runcs": 0,
	})
	eventually(h, "what is in containerd", func() map[string]int {
		return map[string]int{
			"containers": len(strings.Fields(h.ctr("containers", "ls", "-q"))),
			"tasks":      len(strings.Fields(h.ctr("tasks", "ls", "-q"))),
			"snapshots":  strings.Count(h.ctr("snapshots", "ls"), "Active"),
			"leases":     len(strings.Fields(h.ctr("leases", "ls", "-q"))),
		}
	}, map[string]int{"containers": containers, "tasks": containers, "snapshots": containers, "leases": 0})
}

// shimOf returns the parent of a container's process.
func shimOf(pid int) (int, error) {
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	if err != nil {
		return 0, err
	}
	return strconv.Atoi(strings.Fields(string(stat))[3])
}

func count(pattern string) int {
	paths, _ := filepath.Glob(pattern)
	return len(paths)
}

func processes(prefix string) int { return len(pidsOf(prefix)) }

// pidsOf lists the processes whose name, with a newline after it, begins with a prefix.
func pidsOf(prefix string) (pids []int) {
	paths, _ := filepath.Glob("/proc/[0-9]*/comm")
	for _, path := range paths {
		if name, _ := os.ReadFile(path); bytes.HasPrefix(name, []byte(prefix)) {
			pid, _ := strconv.Atoi(filepath.Base(filepath.Dir(path)))
			pids = append(pids, pid)
		}
	}
	return pids
}
