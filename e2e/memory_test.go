package e2e

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"testing"
)

const (
	memoryLimit = 300 << 20
	configMaps  = "/api/v1/namespaces/default/configmaps"
)

// inLimitedCgroup makes a cgroup with the memory limit and no swap, and returns the start of a command line that runs in it.
func (h *host) inLimitedCgroup(name string) []string {
	h.Helper()
	root, limits := "/sys/fs/cgroup", map[string]int{"memory.max": memoryLimit, "memory.swap.max": 0}
	if count("/sys/fs/cgroup/memory/memory.limit_in_bytes") > 0 {
		root, limits = "/sys/fs/cgroup/memory", map[string]int{"memory.limit_in_bytes": memoryLimit, "memory.swappiness": 0}
	}
	parent := root + os.Getenv("BERTH_CGROUP_PARENT")
	group := filepath.Join(parent, name)
	h.must(os.MkdirAll(group, 0o755))
	if root == "/sys/fs/cgroup" {
		h.must(os.WriteFile(parent+"/cgroup.subtree_control", []byte("+memory"), 0))
	}
	for file, value := range limits {
		if path := filepath.Join(group, file); count(path) > 0 || value > 0 { // a kernel may have no swap
			h.must(os.WriteFile(path, []byte(strconv.Itoa(value)), 0))
		}
	}
	return []string{"sh", "-c", `echo $$ >"$0/cgroup.procs" && exec "$@"`, group, berthPath()}
}

// limitedHost has an agent and a CLI with a memory limit each. The kernel kills one that needs more.
type limitedHost struct {
	*host
	cli []string
}

func onLimitedHost(t *testing.T, test func(limitedHost)) {
	t.Helper()
	onBareHost(t, func(h *host) {
		h.startContainerd()
		h.agent = h.spawn(append(h.inLimitedCgroup("agent"), "agent")...)
		answers := func() bool { _, err := try("", berthPath(), "get", "pods"); return err == nil }
		eventually(h, "the agent answers", answers, true)
		test(limitedHost{h, h.inLimitedCgroup("cli")})
		h.berth("get", "pods")
	})
}

func (h limitedHost) agentMiB(field string) int {
	h.Helper()
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", h.agent.Process.Pid))
	h.must(err)
	match := regexp.MustCompile(field + `:\s+(\d+)`).FindSubmatch(status)
	if match == nil {
		h.Fatal("the agent has died")
	}
	kib, _ := strconv.Atoi(string(match[1]))
	return kib >> 10
}

// exits runs the CLI, which must exit with a code, and returns all that it prints.
func (h limitedHost) exits(code int, input string, args ...string) string {
	h.Helper()
	cmd := exec.Command(h.cli[0], append(h.cli[1:], args...)...)
	cmd.Stdin = strings.NewReader(input)
	output, err := cmd.CombinedOutput()
	if cmd.ProcessState.ExitCode() != code {
		h.Fatalf("berth %v: %v, want exit code %d: %.500s", args, err, code, output)
	}
	return string(output)
}

func dialAgent(context.Context, string, string) (net.Conn, error) {
	return net.Dial("unix", "/run/berth/berth.sock")
}

// request fails unless the answer has a code.
func request(code int, method, path, contentType, body string) error {
	sent, err := http.NewRequest(method, "http://berth"+path, strings.NewReader(body))
	if err != nil {
		return err
	}
	sent.Header.Set("Content-Type", contentType)
	response, err := (&http.Transport{DialContext: dialAgent, DisableKeepAlives: true}).RoundTrip(sent)
	if err != nil {
		return err
	}
	answer, err := io.ReadAll(response.Body)
	if response.StatusCode != code {
		err = fmt.Errorf("%s %s: got %s, want %d: %.300s", method, path, response.Status, code, answer)
	}
	return cmp.Or(err, response.Body.Close())
}

func megabyteMap(name string, version int) string {
	return fmt.Sprintf(`{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": %q}, "data": {"text": "%s%d"}}`,
		name, strings.Repeat("x", 1_040_000), version)
}

// largestApply is 31 MiB.
func largestApply(prefix string) string {
	var file strings.Builder
	for i := range 31 {
		file.WriteString("--- # as YAML\n" + megabyteMap(fmt.Sprint(prefix, i), 1) + "\n")
	}
	return file.String()
}

func TestTheLargestApplyFitsUnderAMemoryLimit(t *testing.T) {
	onLimitedHost(t, func(h limitedHost) {
		equal(h.host, "created", strings.Count(h.exits(0, largestApply("a"), "apply", "-f", "-"), "created"), 31)
		equal(h.host, "listed", strings.Count(h.exits(0, "", "get", "configmaps", "-o", "yaml"), "\n- apiVersion"), 31)
		equal(h.host, "exported", strings.Count(h.exits(0, "", "export"), "x1\n"), 31)
	})
}

func TestClientsCannotFillTheAgentsMemory(t *testing.T) {
	onLimitedHost(t, func(h limitedHost) {
		h.must(request(201, "POST", configMaps, "", megabyteMap("large", 0)))
		for n := range 200 { // each watcher stalls at another version
			watcher, err := dialAgent(h.Context(), "", "")
			h.must(err)
			defer func() { _ = watcher.Close() }()
			_, err = io.WriteString(watcher, "GET "+configMaps+"?watch=true HTTP/1.1\r\nHost: berth\r\n\r\n")
			h.must(err)
			h.must(request(200, "PUT", configMaps+"/large", "", megabyteMap("large", n+1)))
		}
		var writers sync.WaitGroup
		errs := make([]error, 60)
		for i := range errs {
			writers.Go(func() { errs[i] = request(200, "PUT", configMaps+"/large?dryRun=All", "", megabyteMap("large", i)) })
		}
		writers.Wait()
		h.must(errors.Join(errs...))
		eventually(h.host, "the heap is under 100 MiB", func() bool { return h.agentMiB("RssAnon") < 100 }, true)
	})
}

func TestWhatIsPastALimitIsRefusedUnderAMemoryLimit(t *testing.T) {
	onLimitedHost(t, func(h limitedHost) {
		for _, file := range []string{
			"kind: List\nitems: [" + strings.Repeat("a,", 900_000) + "]",
			"kind: List\nitems: [" + strings.Repeat("{},", 590_000) + "]", // the most that is parsed
			"kind: List\nitems:\n" + strings.Repeat("-\n", 15<<20),
			`{"kind": "List", "items": [` + strings.Repeat("{},", 10<<20) + "{}]}",
			strings.Repeat("---\n", 7<<20),
			strings.Repeat("\n", 33<<20),
		} {
			h.contains(h.exits(1, file, "apply", "-f", "-"), "too large")
			h.must(request(422, "POST", "/berth/v1/diff", "", file))
		}
	})
}
