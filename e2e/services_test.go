package e2e

import (
	"fmt"
	"net"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"berth/agent/traffic"
	"berth/internal/load"
)

func service(name, spec string) string {
	return fmt.Sprintf("{apiVersion: v1, kind: Service, metadata: {name: %s}, spec: {selector: {app: web}, %s}}", name, spec)
}

const nodePort = "type: NodePort, ports: [{port: 80, targetPort: 8080, nodePort: 30080}]"

// The program in the pods drops all its connections the moment it gets SIGTERM, so only the drain protects a request.
// A request takes about a millisecond. If a busy machine delays one for longer than the drain, the application should
// have finished it. Any other lost request is berth's fault.
func TestNoRequestIsLost(t *testing.T) {
	onHost(t, func(h *host) {
		h.deploy(service("web", nodePort), deployment("web", "v1", 4))
		flow := load.Start("http://127.0.0.1:30080/", 4, time.Millisecond)
		more := func() {
			goal := flow.Sent() + 500
			eventually(h, "requests flow", func() bool { return flow.Sent() >= goal }, true)
		}
		more()
		h.deploy(deployment("web", "v2", 4))
		h.apply(deployment("web", "v3", 4))
		h.kill(h.agent)
		more()
		h.startAgent()
		h.awaitPods("v3 Ready", "v3 Ready", "v3 Ready", "v3 Ready")
		h.berth("delete", "pod", h.pods()[0].Name)
		h.berth("scale", "deployment/web", "--replicas", "1")
		h.awaitPods("v3 Ready")
		more()
		for flow.Sent() < 10_000 {
			more()
		}
		sent, lost := flow.Stop()
		h.Logf("%d requests, of which these failed: %v", sent, lost[:min(len(lost), 20)])
		lost = slices.DeleteFunc(lost, func(l load.Loss) bool { return l.ClosedAfter(traffic.DefaultDrain) })
		if len(lost) > 0 {
			h.Fatalf("%d were lost, the first to: %v", len(lost), lost[0])
		}
	})
}

func TestAKeptAliveConnectionEndsWithItsPod(t *testing.T) {
	onHost(t, func(h *host) {
		h.deploy(service("web", nodePort), deployment("web", "v1", 1))
		old := h.pods()[0]
		dial := func() net.Conn {
			conn, err := net.Dial("tcp", "127.0.0.1:30080")
			h.must(err)
			h.Cleanup(func() { _ = conn.Close() })
			h.must(conn.SetDeadline(time.Now().Add(3 * waitTimeout)))
			return conn
		}
		wantAnswer := func(conn net.Conn, want string) {
			h.Helper()
			got, err := post(conn)
			h.must(err)
			equal(h, "the answer", got, want)
		}
		kept := dial()
		wantAnswer(kept, "v1 "+old.Name+"\n")

		// Without its hash the pod is still in the Service, but the rollout no longer stops it.
		h.berth("label", "pod", old.Name, "pod-template-hash-")
		h.deploy(deployment("web", "v2", 1))
		h.berth("label", "pod", old.Name, "app-")
		h.awaitPods("v1 Ready", "v2 Ready")
		next := h.pods("-l", "app=web")[0]
		eventually(h, "the endpoints", func() string {
			return h.berth("get", "endpoints", "web", "-o", "jsonpath={.subsets[*].addresses[*].ip}")
		}, next.Status.PodIP)
		wantAnswer(dial(), "v2 "+next.Name+"\n")
		wantAnswer(kept, "v1 "+old.Name+"\n")

		h.berth("delete", "pod", old.Name)
		h.awaitPods("v2 Ready")
		if got, err := post(kept); !(load.Loss{Err: err}).ClosedAfter(0) {
			h.Fatalf("a POST on the old pod's connection got %q, %v; want the connection closed", got, err)
		}
		kept = dial()
		wantAnswer(kept, "v2 "+next.Name+"\n")

		// A pod that is still in the Service keeps its connections for the drain. A slow host can only add to that.
		began := time.Now()
		h.berth("delete", "pod", next.Name, "--wait=false")
		_, err := kept.Read(make([]byte, 1))
		if loss := (load.Loss{Err: err, After: time.Since(began)}); !loss.ClosedAfter(traffic.DefaultDrain) {
			h.Fatalf("got %v; want the connection closed after the drain", loss)
		}
	})
}

// post sends one request on a connection, and leaves it open.
func post(conn net.Conn) (string, error) {
	request, err := http.NewRequest(http.MethodPost, "http://web/", strings.NewReader("an order"))
	if err != nil {
		return "", err
	}
	return load.RoundTrip(conn, request)
}

func TestServicesByNameAndByPort(t *testing.T) {
	onHost(t, func(h *host) {
		h.deploy(deployment("web", "v1", 1), barePod("client", httpServer+", ports: [{containerPort: 8080, hostPort: 8081}]"))
		client, server := h.pod("client"), h.pods("-l", "app=web")[0]
		equal(h, "a host port", h.get("127.0.0.1:8081"), "v1 client\n")
		holder, err := net.Listen("tcp", ":22")
		h.must(err)
		h.apply(service("web", nodePort), service("all", "clusterIP: None"))
		warning, _ := try(service("ssh", "type: LoadBalancer, ports: [{port: 22, targetPort: 8080}]"), "sh", "-c", berthPath()+" apply -f - 2>&1")
		h.contains(warning, "22/TCP is held by e2e.test")
		eventually(h, "the event", func() bool { return strings.Contains(h.berth("get", "events"), "22/TCP is held by e2e.test") }, true)
		eventually(h, "Services with endpoints", func() int { return strings.Count(h.berth("get", "services"), server.Status.PodIP) }, 3)
		h.contains(h.berth("get", "services"), "<pending>")
		h.contains(h.berth("describe", "service", "web"), server.Status.PodIP+":8080")

		answer := "v1 " + server.Name + "\n"
		answers := func(url string) {
			h.Helper()
			eventually(h, url, func() string { body, _ := tryGet(url); return body }, answer)
		}
		h.must(holder.Close())
		answers("127.0.0.1:22")
		h.run("nft", "flush", "ruleset")
		answers("127.0.0.1:30080")

		h.kill(h.agent)
		for _, name := range []string{"web", "web.default", "web.default.svc", "web.default.svc.cluster.local", "all:8080"} {
			answers(client.Status.PodIP + ":8080/fetch?" + name)
			answers(server.Status.PodIP + ":8080/fetch?" + name)
		}
	})
}

func TestPodsFollowTheHostsNetwork(t *testing.T) {
	onBareHost(t, func(h *host) {
		h.useResolvConf("")
		h.startContainerd()
		h.startAgent()
		h.importImages()
		h.deploy(barePod("own", httpServer, "dnsPolicy: Default"), barePod("shared", httpServer, "hostNetwork: true"), service("web", "type: LoadBalancer, ports: [{port: 80}]"))

		h.write("resolv.conf", "nameserver 192.0.2.53\n")
		h.run("sh", "-ec", "ip link add up0 type veth peer up1; ip link set up0 up; ip link set up1 up; ip addr add 192.0.2.7/24 dev up0; ip route add default dev up0")
		eventually(h, "resolv.conf", func() string { return h.getFrom(h.pod("own"), "/read?/etc/resolv.conf") }, "nameserver 192.0.2.53\n")
		eventually(h, "the pod's address", func() string { return h.pod("shared").Status.PodIP }, "192.0.2.7")
		eventually(h, "the LoadBalancer's", func() bool { return strings.Contains(h.berth("get", "services"), "192.0.2.7") }, true)
	})
}
