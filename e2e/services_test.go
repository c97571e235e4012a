package e2e

import (
	"fmt"
	"net"
	"strings"
	"testing"
	"time"

	"berth/internal/load"
)

func service(name, spec string) string {
	return fmt.Sprintf("{apiVersion: v1, kind: Service, metadata: {name: %s}, spec: {selector: {app: web}, %s}}", name, spec)
}

const nodePort = "type: NodePort, ports: [{port: 80, targetPort: 8080, nodePort: 30080}]"

// The program in the pods drops all its connections the moment it gets SIGTERM.
// The drain is longer than by default, because the tests' host may stall for a while.
func TestNoRequestIsLost(t *testing.T) {
	onBareHost(t, func(h *host) {
		h.Setenv("BERTH_DRAIN", "2s")
		h.startContainerd()
		h.startAgent()
		h.importImages()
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
		for more(); flow.Sent() < 10_000; {
			more()
		}
		sent, lost := flow.Stop()
		if h.Logf("%d requests", sent); len(lost) > 0 {
			h.Fatalf("%d were lost, the first to: %v", len(lost), lost[0])
		}
	})
}

func TestServicesByNameAndByPort(t *testing.T) {
	onHost(t, func(h *host) {
		h.deploy(deployment("web", "v1", 1), barePod("client", served+", ports: [{containerPort: 8080, hostPort: 8081}]"))
		client, server := h.pod("client"), h.pods("-l", "app=web")[0]
		equal(h, "a host port", h.get("127.0.0.1:8081"), "v1 client\n")
		holder, err := net.Listen("tcp", "127.0.0.1:22")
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
		resolver := h.write("resolv.conf", "")
		h.run("mount", "--bind", resolver, "/etc/resolv.conf")
		h.startContainerd()
		h.startAgent()
		h.importImages()
		h.deploy(barePod("own", served), barePod("shared", served, "hostNetwork: true"), service("web", "type: LoadBalancer, ports: [{port: 80}]"))

		h.write("resolv.conf", "nameserver 192.0.2.53\n")
		h.run("sh", "-ec", "ip link add up0 type veth peer up1; ip link set up0 up; ip link set up1 up; ip addr add 192.0.2.7/24 dev up0; ip route add default dev up0")
		eventually(h, "resolv.conf", func() string { return h.ask(h.pod("own"), "/read?/etc/resolv.conf") }, "nameserver 192.0.2.53\n")
		eventually(h, "the pod's address", func() string { return h.pod("shared").Status.PodIP }, "192.0.2.7")
		eventually(h, "the LoadBalancer's", func() bool { return strings.Contains(h.berth("get", "services"), "192.0.2.7") }, true)
	})
}
