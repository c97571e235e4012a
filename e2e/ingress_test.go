package e2e

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"golang.org/x/net/http2/hpack"

	"berth/internal/h2test"
	"berth/internal/load"
)

// ingressFor is a Service for an app's pods, and an Ingress that leads there from APP.test.
func ingressFor(app string) string {
	return fmt.Sprintf(`{apiVersion: v1, kind: Service, metadata: {name: %[1]s},
  spec: {selector: {app: %[1]s}, ports: [{port: 80, targetPort: 8080}]}}
---
{apiVersion: networking.k8s.io/v1, kind: Ingress, metadata: {name: %[1]s}, spec: {rules: [{host: %[1]s.test,
  http: {paths: [{path: /, pathType: Prefix, backend: {service: {name: %[1]s, port: {number: 80}}}}]}}]}}`, app)
}

// viaIngress returns the first word of an answer, or the error.
func viaIngress(address, app string) string {
	conn, err := net.Dial("tcp", address)
	if err != nil {
		return "refused"
	}
	defer func() { _ = conn.Close() }()
	_ = conn.SetDeadline(time.Now().Add(waitTimeout))
	request, _ := http.NewRequest(http.MethodGet, "http://"+app+".test/", nil)
	body, err := load.RoundTrip(conn, request)
	if err != nil {
		return err.Error()
	}
	word, _, _ := strings.Cut(body, " ")
	return word
}

func (h *host) awaitIngress(app, want string) {
	h.Helper()
	eventually(h, "the answer for "+app, func() string { return viaIngress("127.0.0.1:80", app) }, want)
}

// ingresses lists the ingress's processes that have not ended.
func ingresses() (pids []int) {
	paths, _ := filepath.Glob("/proc/[0-9]*/stat")
	for _, path := range paths {
		stat, _ := os.ReadFile(path)
		if words := strings.Fields(string(stat)); len(words) > 2 && words[1] == "(berth-ingress)" && words[2] != "Z" {
			pid, _ := strconv.Atoi(words[0])
			pids = append(pids, pid)
		}
	}
	return pids
}

func (h *host) statusOf(pid int, field string) int {
	h.Helper()
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	h.must(err)
	value, err := strconv.Atoi(string(regexp.MustCompile(field + `:\s+(\d+)`).FindSubmatch(status)[1]))
	h.must(err)
	return value
}

// withoutLoss runs disturb beside POSTs that nobody repeats: on new connections and kept ones, quick and slow.
func (h *host) withoutLoss(what, app string, disturb func()) {
	h.Helper()
	fresh := load.StartAs(app+".test", "http://127.0.0.1/", 1, 10*time.Millisecond)
	var stop atomic.Bool
	var clients sync.WaitGroup
	for _, path := range []string{"/sleep?5ms", "/sleep?600ms"} { // the second outlasts the drain of the Services
		clients.Go(func() {
			client := &http.Client{Transport: &http.Transport{}, Timeout: waitTimeout}
			defer client.CloseIdleConnections()
			for !stop.Load() {
				request, _ := http.NewRequest(http.MethodPost, "http://127.0.0.1"+path, strings.NewReader("an order"))
				request.Host, request.GetBody = app+".test", nil
				response, err := client.Do(request)
				if err != nil {
					h.Errorf("%s: %v", what, err)
					return
				}
				body, err := io.ReadAll(response.Body)
				_ = response.Body.Close()
				if err != nil || response.StatusCode != http.StatusOK {
					h.Errorf("%s: %s %s %v", what, response.Status, body, err)
					return
				}
			}
		})
	}
	defer func() {
		stop.Store(true)
		clients.Wait()
		if sent, lost := fresh.Stop(); len(lost) > 0 {
			h.Errorf("%s: %d of %d requests were lost, first: %v", what, len(lost), sent, lost[0])
		}
	}()
	eventually(h, "requests are sent", func() bool { return fresh.Sent() > 2 }, true)
	disturb()
}

// The application closes its connections as soon as it gets SIGTERM.
func TestTheIngressLosesNoRequest(t *testing.T) {
	onHost(t, func(h *host) {
		web := func(version string) string { // no pod is stopped merely because its time is up
			return strings.Replace(deployment("web", version, 1), "containers:", "terminationGracePeriodSeconds: 3600, containers:", 1)
		}
		h.deploy(web("v1"), ingressFor("web"))
		h.awaitIngress("web", "v1")
		first := ingresses()
		equal(h, "the ingress's user", h.statusOf(first[0], "Uid"), 65534)
		equal(h, "its capabilities", h.statusOf(first[0], "CapEff"), 0)

		h.apply(`{apiVersion: gateway.networking.k8s.io/v1, kind: HTTPRoute, metadata: {name: shop}, spec: {
  parentRefs: [{name: absent}], hostnames: [shop.test], rules: [{backendRefs: [{name: web, port: 80}]}]}}`)
		h.awaitIngress("shop", "v1")
		eventually(h, "the HTTPRoute's conditions", func() string {
			return h.berth("get", "httproute", "shop", "-o", "jsonpath={.status.parents[0].conditions[*].status}")
		}, "True True")
		h.withoutLoss("a rolling update behind an HTTPRoute", "shop", func() {
			h.deploy(web("v2"))
			h.awaitPods("v2 Ready")
		})
		h.withoutLoss("the replacement of the only pod", "web", func() {
			h.berth("delete", "pod", h.pods()[0].Name)
			h.awaitPods("v2 Ready")
		})
		h.withoutLoss("a restart of the agent", "web", func() {
			h.kill(h.agent)
			h.awaitIngress("web", "v2")
			h.startAgent()
		})
		equal(h, "the ingress's process", ingresses(), first)

		// The old ingress keeps this connection through the upgrade and the rollout.
		kept, err := net.Dial("tcp", "127.0.0.1:80")
		h.must(err)
		defer func() { _ = kept.Close() }()
		request, _ := http.NewRequest(http.MethodPost, "http://web.test/", nil)
		_, err = load.RoundTrip(kept, request)
		h.must(err)
		h.withoutLoss("an upgrade", "web", func() {
			upgraded := filepath.Join(h.folder, "upgraded")
			h.run("cp", berthPath(), upgraded)
			h.kill(h.agent)
			h.agent = h.spawn(upgraded, "agent")
			eventually(h, "the ingress's processes", func() int { return len(ingresses()) }, 2)
			h.deploy(web("v3"))
			h.awaitPods("v3 Ready")
		})
		answer, err := load.RoundTrip(kept, request)
		h.must(err)
		h.contains(answer, "v3 ")
		eventually(h, "the ingress's processes", func() int { return len(ingresses()) }, 1)

		// A request that never ends holds its pod, until the ingress dies with it.
		endless, err := net.Dial("tcp", "127.0.0.1:80")
		h.must(err)
		defer func() { _ = endless.Close() }()
		_, err = io.WriteString(endless, "GET /sleep?1h HTTP/1.1\r\nHost: web.test\r\n\r\n")
		h.must(err)
		h.deploy(web("v1"))
		h.awaitPods("v1 Ready", "v3 Terminating")
		h.must(syscall.Kill(ingresses()[0], syscall.SIGKILL))
		h.awaitPods("v1 Ready")
		equal(h, "the answer after the ingress's death", viaIngress("127.0.0.1:80", "web"), "v1")
	})
}

func TestTheIngressTakesOnlyFreePortsAndOnlyWhileThereIsARoute(t *testing.T) {
	onBareHost(t, func(h *host) {
		h.startContainerd()
		h.startAgent("--metrics-address=127.0.0.1:9100", "--ingress-https=off", "--ingress-access-log")
		equal(h, "the answer with no route", viaIngress("127.0.0.1:80", "web"), "refused")
		holder, err := net.Listen("tcp", ":80")
		h.must(err)
		h.apply(ingressFor("web"))
		status := func() string { text, _ := try("", berthPath(), "status"); return text }
		named := fmt.Sprintf("(pid %d)", os.Getpid())
		eventually(h, "status names the holder", func() bool { return strings.Contains(status(), named) }, true)

		h.must(holder.Close())
		h.awaitIngress("web", "503 Service Unavailable")
		if probe, err := net.Listen("tcp6", "[::1]:0"); err == nil { // the kernel has IPv6
			h.must(probe.Close())
			equal(h, "the answer over IPv6", viaIngress("[::1]:80", "other"), "404 Not Found")
		}
		equal(h, "the answer on the port that is off", viaIngress("127.0.0.1:443", "web"), "refused")
		h.contains(h.get("127.0.0.1:9100/metrics"), "berth_ingress_up 1",
			`berth_ingress_requests_total{code="5xx",kind="Ingress",namespace="default",route="web"} `,
			`berth_ingress_request_duration_seconds_count{kind="Ingress",namespace="default",route="web"} `)
		eventually(h, "the request is logged", func() bool {
			log, _ := os.ReadFile(filepath.Join(os.Getenv("BERTH_STATE_DIR"), "ingress.log"))
			return strings.Contains(string(log), `"host":"web.test"`)
		}, true)

		h.berth("delete", "ingress", "web")
		eventually(h, "the ingress's processes", ingresses, nil)
		equal(h, "the answer after the last route", viaIngress("127.0.0.1:80", "web"), "refused")
	})
}

func TestTheIngressStaysWithinAMemoryCap(t *testing.T) {
	onLimitedHost(t, func(h limitedHost) {
		const upload, limit = 2 * memoryLimit, memoryLimit >> 20
		h.importImages()
		h.deploy(deployment("web", "v1", 1), ingressFor("web"))
		h.awaitIngress("web", "v1")
		before := ingresses()

		// Twice as many clients as it takes each send the header that needs the most memory, and never end it.
		header := []byte("GET / HTTP/1.1\r\nHost: web.test\r\n")
		for i := 0; len(header) < 31<<10; i++ {
			header = fmt.Appendf(header, "%s:\r\n", strconv.FormatInt(int64(i), 36))
		}
		var conns []net.Conn
		for range 2 * limit {
			conn, err := net.Dial("tcp", "127.0.0.1:80")
			h.must(err)
			conns = append(conns, conn)
			_, _ = conn.Write(header)
		}
		answers := map[string]int{}
		for _, conn := range conns {
			_ = conn.SetDeadline(time.Now().Add(waitTimeout))
			_, _ = io.WriteString(conn, "\r\n")
			line, _ := bufio.NewReader(conn).ReadString('\n')
			answers[strings.TrimSpace(line)]++
			_ = conn.Close()
		}
		h.Log(answers)
		equal(h.host, "some headers were read", answers["HTTP/1.1 431 Request Header Fields Too Large"] > 0, true)
		equal(h.host, "some clients were turned away", answers["HTTP/1.1 503 Service Unavailable"] > 0, true)
		h.awaitIngress("web", "v1")

		// Over HTTP/2, each opens all the streams that it may, with a large header, and takes no response.
		cookies := slices.Repeat([]hpack.HeaderField{{Name: "cookie", Value: strings.Repeat("a", 3500)}}, 7) // sent once
		var clients []*h2test.Client
		clear(answers)
		for range limit / 3 {
			conn, err := net.Dial("tcp", "127.0.0.1:80")
			h.must(err)
			_ = conn.SetDeadline(time.Now().Add(waitTimeout))
			client := h2test.New(conn)
			clients = append(clients, client)
			for range 100 {
				client.Send("GET", "none.test", "/", cookies...)
			}
			for range 100 {
				answers[client.Receive()]++
			}
		}
		h.Log(answers)
		equal(h.host, "some streams were reset", answers["reset"] > 0, true)
		for _, client := range clients {
			_ = client.Close()
		}
		h.awaitIngress("web", "v1")

		zeros, err := os.Open("/dev/zero")
		h.must(err)
		defer func() { _ = zeros.Close() }()
		request, _ := http.NewRequest(http.MethodPut, "http://127.0.0.1/upload", io.LimitReader(zeros, upload))
		request.Host, request.ContentLength = "web.test", upload
		response, err := (&http.Transport{}).RoundTrip(request)
		h.must(err)
		defer func() { _ = response.Body.Close() }()
		size, _ := io.ReadAll(response.Body)
		equal(h.host, "the size of the upload", string(size), strconv.Itoa(upload))
		equal(h.host, "the ingress's process", ingresses(), before)
		h.Logf("its peak was %d MiB", h.statusOf(before[0], "VmHWM")>>10)
	})
}
