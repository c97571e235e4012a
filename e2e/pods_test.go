package e2e

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func TestWhatAPodsContainersSee(t *testing.T) {
	onHost(t, func(h *host) {
		data := filepath.Join(h.folder, "a folder, with: 100% odd (name)")
		h.deploy(fmt.Sprintf(`
apiVersion: v1
kind: Pod
metadata: {name: a--b}
spec:
  hostname: inside
  volumes: [{name: data, hostPath: {path: %q, type: DirectoryOrCreate}}]
  containers:
  - name: main
    image: localhost/demo:v1
    workingDir: /work
    env: [{name: GREETING, value: "grüß $(HOME)"}, {name: VERSION, value: mine}]
    ports: [{name: http, containerPort: 8080}]
    readinessProbe: {httpGet: {path: /ready, port: http}}
    volumeMounts: [{name: data, mountPath: /data}]
  - name: side
    image: localhost/demo:custom
    command: [app]
    env: [{name: PORT, value: "80"}]
    readinessProbe: {tcpSocket: {port: 80}}
    volumeMounts: [{name: data, mountPath: /data, readOnly: true}]
`, data))
		p := h.pod("a--b")
		side := p.Status.PodIP + ":80"
		equal(h, "the side's answer over loopback", h.getFrom(p, "/fetch?localhost:80"), "custom inside\n")
		equal(h, "the answer by host name", h.getFrom(p, "/fetch?inside:8080"), "mine inside\n")
		for kind, shared := range map[string]bool{"net": true, "ipc": true, "uts": true, "pid": false, "mnt": false} {
			own, _ := os.Readlink("/proc/self/ns/" + kind)
			main := h.getFrom(p, "/link?/proc/self/ns/"+kind)
			equal(h, kind+": the side's and the host's", []bool{main == h.get(side+"/link?/proc/self/ns/"+kind), main == own}, []bool{shared, false})
		}
		equal(h, "working folder", h.getFrom(p, "/link?/proc/self/cwd"), "/work")
		equal(h, "/etc/hostname", h.get(side+"/read?/etc/hostname"), "inside\n")
		equal(h, "OOM score", h.getFrom(p, "/read?/proc/self/oom_score_adj"), "1000\n")
		h.contains(h.getFrom(p, "/read?/proc/self/environ"), "GREETING=grüß $(HOME)\x00", "HOSTNAME=inside\x00", "PATH=/usr/local/sbin:")
		h.contains(h.get(side+"/read?/proc/self/status"), "Uid:\t1000\t", "NoNewPrivs:\t0")
		h.contains(h.get(side+"/read?/etc/resolv.conf"), "nameserver 10.86.0.0\n")

		for _, path := range []string{"/data/note", "/dev/shm/note"} {
			h.getFrom(p, "/touch?"+path)
			h.get(side + "/read?" + path)
		}
		_, err := os.Stat(filepath.Join(data, "note"))
		h.must(err)
		_, err = tryGet(side + "/touch?/data/other")
		h.contains(fmt.Sprint(err), "read-only file system")
		equal(h, "the side's log", h.berth("logs", "a--b", "-c", "side"), "custom started\n")
	})
}

func TestExecProbes(t *testing.T) {
	onHost(t, func(h *host) {
		probe := func(command string, timeout int) string {
			return fmt.Sprintf(`image: "localhost/demo:v1", readinessProbe: {periodSeconds: 1, timeoutSeconds: %d, exec: {command: [%s]}}`, timeout, command)
		}
		h.apply(barePod("file", probe("app, exists, /tmp/up", 30)), barePod("slow", probe("app, sleep", 1)), barePod("absent", probe("nothing", 30)))
		for name, message := range map[string]string{
			"file": "stat /tmp/up: no such file", "slow": `command "app sleep" timed out`, "absent": "not found in $PATH",
		} {
			eventually(h, name+"'s events", func() bool { return strings.Contains(h.berth("describe", "pod", name), message) }, true)
		}
		h.getFrom(h.pod("file"), "/touch?/tmp/up")
		h.awaitPods("v1 Ready", "v1 Running", "v1 Running")
		h.berth("delete", "pods", "--all")
		h.awaitNoLeaks(0)
		eventually(h, "pipes", func() int { pipes, _ := os.ReadDir("/run/berth/pipes"); return len(pipes) }, 0)
	})
}

func TestExitsAndRestarts(t *testing.T) {
	onHost(t, func(h *host) {
		h.apply(
			barePod("crashing", `image: "localhost/demo:v1", args: [exit, "3"]`),
			barePod("done", `image: "localhost/demo:v2", args: [exit, "0"]`, "restartPolicy: OnFailure"),
			barePod("absent", `image: "localhost/demo:v3", command: [nothing]`, "restartPolicy: Never"),
		)
		h.awaitPods("v1 CrashLoopBackOff", "v2 Completed", "v3 StartError")
		equal(h, "exit code", h.pod("crashing").Status.ContainerStatuses[0].LastTerminationState.Terminated.ExitCode, 3)
		eventually(h, "log", func() string { return h.berth("logs", "crashing", "--previous") }, "exiting with 3\n")
		h.berth("delete", "pods", "--all")
		h.awaitNoLeaks(0)
	})
}

func TestStopSignalThenKill(t *testing.T) {
	onHost(t, func(h *host) {
		h.deploy(barePod("p", `image: "localhost/demo:custom"`, "terminationGracePeriodSeconds: 600"))
		follow := exec.Command(berthPath(), "logs", "-f", "p")
		log, err := follow.StdoutPipe()
		h.must(err)
		h.must(follow.Start())
		awaitLine := func(want string) {
			got := make([]byte, len(want))
			_, err := io.ReadFull(log, got)
			equal(h, "the followed log", fmt.Sprint(string(got), err), want+"<nil>")
		}
		awaitLine("sleeping\n")
		h.berth("delete", "pod", "p", "--wait=false")
		awaitLine("got user defined signal 1\n")
		equal(h, "pods", h.summaries(), []string{"custom Terminating"})
		h.berth("delete", "pod", "p", "--grace-period=1")
		h.must(follow.Wait())
		h.awaitNoLeaks(0)
	})
}

func TestPodsHaveEgressAndNoIngressFromOutside(t *testing.T) {
	onHost(t, func(h *host) {
		for command := range strings.Lines(`netns add lan
			link add uplink type veth peer name eth0 netns lan
			address add 192.0.2.1/24 dev uplink
			link set uplink up
			-n lan address add 192.0.2.2/24 dev eth0
			-n lan link set eth0 up
			route add default via 192.0.2.2`) {
			h.run(append([]string{"ip"}, strings.Fields(command)...)...)
		}
		h.spawn("ip", "netns", "exec", "lan", "env", "VERSION=neighbour", filepath.Join(buildDir, "app"))
		h.deploy(deployment("web", "v1", 2))
		a, b := h.pods()[0], h.pods()[1]
		equal(h, "the host's address", a.Status.HostIP, "192.0.2.1")
		fetch := func(address string) func() string {
			return func() string { body, _ := tryGet(a.Status.PodIP + ":8080/fetch?" + address + ":8080"); return body }
		}
		eventually(h, "the other pod's answer", fetch(b.Status.PodIP), "v1 "+b.Name+"\n")
		// The neighbour has no route to the pods, so its answer arrives only through NAT.
		eventually(h, "the neighbour's answer", fetch("192.0.2.2"), "neighbour throwaway\n")

		h.run("ip", "-n", "lan", "route", "add", "default", "via", "192.0.2.1")
		_, err := tryGet("192.0.2.2:8080/fetch?" + a.Status.PodIP + ":8080")
		h.contains(fmt.Sprint(err), "Timeout")

		h.apply(service("web", "type: LoadBalancer, ports: [{port: 80, targetPort: 8080}]"))
		published := func() string {
			return h.berth("get", "service", "web", "-o", "jsonpath={.status.loadBalancer.ingress[*].ip}")
		}
		eventually(h, "a LoadBalancer's address", published, "192.0.2.1")
		h.run("sh", "-ec", "ip address flush dev uplink; ip address add 192.0.2.9/24 dev uplink; ip route add default via 192.0.2.2")
		eventually(h, "the host's new address", published, "192.0.2.9")
	})
}

func TestTheLastLogLineOfAProgramIsNeverLost(t *testing.T) {
	onHost(t, func(h *host) {
		var pods []string
		for i := range 20 {
			pods = append(pods, barePod(fmt.Sprint("p", i), `image: "localhost/demo:v1", args: [exit, "0"]`, "restartPolicy: Never"))
		}
		h.deploy(pods...)
		h.awaitPods(slices.Repeat([]string{"v1 Completed"}, 20)...)
		eventually(h, "containers", func() string { return h.ctr("containers", "ls", "-q") }, "")
		for i := range 20 {
			equal(h, "log", h.berth("logs", fmt.Sprint("p", i)), "exiting with 0\n")
		}
	})
}
