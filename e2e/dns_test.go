package e2e

import (
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/miekg/dns"
	corev1 "k8s.io/api/core/v1"

	"berth/internal/ociimage"
)

const (
	clusterDNS, forwardingDNS = "10.86.0.0:53", "10.86.255.255:53"
	webName                   = "web.default.svc.cluster.local."
)

// useResolvConf gives the throwaway host a resolv.conf of its own.
func (h *host) useResolvConf(text string) {
	h.run("mount", "--bind", h.write("resolv.conf", text), "/etc/resolv.conf")
}

// serveNames answers for outside.test with an address, and says that no other name exists.
func (h *host) serveNames(network, listen, address string) {
	conn, err := net.ListenPacket(network, listen)
	h.must(err)
	h.Cleanup(func() { _ = conn.Close() })
	record, err := dns.NewRR("outside.test. 60 A " + address)
	h.must(err)
	go func() {
		_ = dns.ActivateAndServe(nil, conn, dns.HandlerFunc(func(w dns.ResponseWriter, request *dns.Msg) {
			reply := new(dns.Msg).SetRcode(request, dns.RcodeNameError)
			if request.Question[0].Name == record.Header().Name {
				reply.Rcode = dns.RcodeSuccess
				if request.Question[0].Qtype == dns.TypeA {
					reply.Answer = []dns.RR{record}
				}
			}
			_ = w.WriteMsg(reply)
		}))
	}()
}

// lookUp asks once, as a pod on the host's network does. It returns the last address, or else what went wrong.
func lookUp(network, server, name string) string {
	client := dns.Client{Net: network, Timeout: waitTimeout}
	answer, _, err := client.Exchange(new(dns.Msg).SetQuestion(name, dns.TypeA), server)
	switch {
	case err != nil:
		return err.Error()
	case len(answer.Answer) == 0:
		return dns.RcodeToString[answer.Rcode]
	}
	return dns.Field(answer.Answer[len(answer.Answer)-1], 1)
}

func (h *host) clusterIP(service string) string {
	return h.berth("get", "service", service, "-o", "jsonpath={.spec.clusterIP}")
}

// importNginx makes the image localhost/nginx:v1 of this machine's nginx and its libraries.
func (h *host) importNginx() {
	program, err := exec.LookPath("nginx")
	if err != nil {
		h.Fatal("this test needs nginx; 'make test' fetches it")
	}
	libraries, archive := filepath.Join(h.folder, "libraries.tar"), filepath.Join(h.folder, "nginx.tar")
	h.run(append([]string{"tar", "-chf", libraries}, regexp.MustCompile(`/\S+`).FindAllString(h.run("ldd", program), -1)...)...)
	layer, err := tarball.LayerFromFile(libraries, tarball.WithCompressedCaching)
	h.must(err)
	base, err := ociimage.Base(program)
	h.must(err)
	base, err = mutate.AppendLayers(base, layer)
	h.must(err)
	h.must(ociimage.WriteArchive(archive, base, map[string]v1.Config{"localhost/nginx:v1": {User: "app"}}))
	h.berth("image", "import", archive)
}

// nginxManifests proxy a request for /NAME to that Service. With a variable in proxy_pass, nginx asks DNS itself.
const nginxManifests = `
apiVersion: v1
kind: ConfigMap
metadata: {name: nginx}
data:
  nginx.conf: |
    daemon off; master_process off; pid /tmp/pid;
    events {}
    http {
      access_log off;
      client_body_temp_path /tmp; proxy_temp_path /tmp; fastcgi_temp_path /tmp; uwsgi_temp_path /tmp; scgi_temp_path /tmp;
      resolver kube-dns.kube-system.svc.cluster.local;
      server {
        listen 8080;
        location ~ ^/(.+) { proxy_pass http://$1.default.svc.cluster.local/; }
      }
    }
---
apiVersion: v1
kind: Pod
metadata: {name: nginx}
spec:
  volumes: [{name: config, configMap: {name: nginx}}]
  containers:
  - name: nginx
    image: localhost/nginx:v1
    args: [-e, stderr, -c, /config/nginx.conf]
    volumeMounts: [{name: config, mountPath: /config}]
    readinessProbe: {tcpSocket: {port: 8080}, periodSeconds: 1}`

// The host has a name server of its own on every address, and a firewall that lets nothing new in from pods but HTTP.
func TestDNS(t *testing.T) {
	onBareHost(t, func(h *host) {
		h.useResolvConf("search lan\nnameserver 127.0.0.1\n")
		h.serveNames("udp4", "0.0.0.0:53", "192.0.2.1")
		h.run("sh", "-ec", `ip netns add lan; ip link add lan type veth peer name eth0 netns lan
			ip address add 192.0.2.1/24 dev lan; ip link set lan up
			ip -n lan address add 192.0.2.2/24 dev eth0; ip -n lan link set eth0 up; ip -n lan route add default via 192.0.2.1
			nft 'add table ip own; add chain ip own input { type filter hook input priority 0; }'
			nft add rule ip own input tcp dport 80 accept; nft add rule ip own input iifname berth0 ct state new drop`)
		outside, err := net.Listen("tcp", "192.0.2.1:80")
		h.must(err)
		go func() {
			_ = http.Serve(outside, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = fmt.Fprint(w, "outside") }))
		}()
		h.startContainerd()
		h.startAgent()
		h.importImages()
		h.importNginx()
		h.deploy(nginxManifests, deployment("web", "v1", 1), service("web", "ports: [{port: 80, targetPort: 8080}]"),
			service("balancer", "type: LoadBalancer, ports: [{port: 53, targetPort: 8080}]"),
			barePod("plain", httpServer, "dnsPolicy: Default"),
			barePod("shared", httpServer, "hostNetwork: true, dnsPolicy: ClusterFirstWithHostNet"),
			"{apiVersion: v1, kind: Service, metadata: {name: alias}, spec: {type: ExternalName, externalName: outside.test}}",
			"{apiVersion: v1, kind: Service, metadata: {name: listed}, spec: {ports: [{port: 80}]}}",
			"{apiVersion: v1, kind: Endpoints, metadata: {name: listed}, subsets: [{addresses: [{ip: 192.0.2.1}], ports: [{port: 80}]}]}")
		web, nginx, plain, shared := h.pods("-l", "app=web")[0], h.pod("nginx"), h.pod("plain"), h.pod("shared")
		address, page := h.clusterIP("web"), "v1 "+web.Name+"\n"
		h.contains(h.berth("get", "services", "-n", "kube-system"), "kube-dns", "10.86.0.0")
		if hosts := h.getFrom(web, "/read?/etc/hosts"); strings.Contains(hosts, address) {
			h.Fatalf("the hosts file has a Service:\n%s", hosts)
		}
		equal(h, "whether the export has it", strings.Contains(h.berth("export"), "name: kube-"), false)

		h.kill(h.agent)
		equal(h, "through nginx", []string{h.getFrom(nginx, "/web"), h.getFrom(nginx, "/alias")}, []string{page, "outside"})
		fetches := func(p corev1.Pod, url, want string) {
			h.Helper()
			eventually(h, url, func() string { body, _ := tryGet(p.Status.PodIP + ":8080/fetch?" + url); return body }, want)
		}
		fetches(web, "listed", "outside")
		fetches(shared, "web", page)
		fetches(plain, "outside.test", "outside")
		equal(h, "a Service under the policy Default", lookUp("udp", forwardingDNS, webName), "NXDOMAIN")
		equal(h, "over TCP", lookUp("tcp", clusterDNS, webName), address)
		equal(h, "the LoadBalancer on port 53", h.get("192.0.2.1:53"), page)

		h.serveNames("udp6", "[::1]:53", "192.0.2.6")
		h.write("resolv.conf", "nameserver ::1\n")
		equal(h, "by the host's new server", lookUp("udp", clusterDNS, "outside.test."), "192.0.2.6")
		h.write("resolv.conf", "nameserver 198.51.100.1\n")
		equal(h, "with no route to it", lookUp("udp", clusterDNS, "outside.test."), "SERVFAIL")
		fetches(web, "web.default.svc.cluster.local", page)

		h.run("nft", "flush", "ruleset")
		_, err = try("", "ip", "netns", "exec", "lan", "timeout", "0.5", "bash", "-c", ": </dev/tcp/10.86.0.0/53")
		h.contains(fmt.Sprint("another machine got: ", err), "exit status 124")
	})
}

func TestDNSAcrossAnUpgrade(t *testing.T) {
	onBareHost(t, func(h *host) {
		h.useResolvConf("nameserver 127.0.0.1\n")
		h.startContainerd()
		h.startAgent()
		h.importImages()
		h.deploy(deployment("web", "v1", 1), service("web", "ports: [{port: 80, targetPort: 8080}]"))
		web, address, running := h.pods()[0], h.clusterIP("web"), h.running()
		relay := func() string { return h.run("sh", "-c", "grep -sl berth-relay /proc/[0-9]*/comm || true") }
		oldRelay := relay()

		var asking sync.WaitGroup
		var over atomic.Bool
		for _, network := range []string{"udp", "tcp"} {
			asking.Go(func() {
				for ; !over.Load(); time.Sleep(2 * time.Millisecond) {
					if got := lookUp(network, clusterDNS, webName); got != address {
						h.Errorf("a query over %s got %s", network, got)
						return
					}
				}
			})
		}
		defer asking.Wait()
		defer over.Store(true)

		// The pod's sandbox becomes what a release without DNS made, and the agent another binary.
		h.kill(h.agent)
		sandbox := filepath.Join("/run/berth/pods", string(web.UID))
		h.must(os.Remove(filepath.Join(sandbox, "dns")))
		h.run("cp", "/etc/resolv.conf", filepath.Join(sandbox, "resolv.conf"))
		h.run("cp", "/etc/resolv.conf", filepath.Join(sandbox, "resolv.given"))
		h.run("cp", berthPath(), h.folder)
		h.run("nft", "add table ip wall; add chain ip wall c { type filter hook forward priority 0; policy drop; }")
		h.agent = h.spawn(filepath.Join(h.folder, "berth"), "agent")
		eventually(h, "the relay is replaced", func() bool { return relay() != "" && !strings.Contains(relay(), oldRelay) }, true)
		has := func(path, text string) func() bool {
			return func() bool { return strings.Contains(h.getFrom(web, "/read?"+path), text) }
		}
		eventually(h, "the firewall is reported", func() bool {
			return strings.Contains(h.berth("get", "events", "-A"), "pods cannot reach each other or DNS")
		}, true)
		equal(h, "behind it, the old pod keeps its server", has("/etc/resolv.conf", "nameserver 127.0.0.1")(), true)
		h.run("nft", "delete table ip wall")
		eventually(h, "the old pod is given DNS", has("/etc/resolv.conf", "nameserver 10.86.0.0"), true)
		eventually(h, "and keeps its hosts lines", has("/etc/hosts", address+"\tweb."), true)
		equal(h, "processes", h.running(), running)

		// This agent has taken the sockets over, and has never had their namespaces.
		over.Store(true)
		asking.Wait()
		h.run("ip", "link", "delete", "berth0a560000")
		eventually(h, "the server's link is back", func() bool {
			return strings.Contains(h.run("ip", "-br", "link", "show", "up"), "berth0a560000")
		}, true)
		eventually(h, "a name", func() string { body, _ := tryGet(web.Status.PodIP + ":8080/fetch?web.default.svc"); return body },
			"v1 "+web.Name+"\n")
	})
}
