package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"berth/specs"
)

const httpServer = "image: 'localhost/demo:v1', " + httpProbe

// processFields returns some lines of the status of a pod's first process.
func (h *host) processFields(pod string, names ...string) (values []string) {
	h.Helper()
	status := h.getFrom(h.pod(pod), "/read?/proc/self/status")
	for _, name := range names {
		values = append(values, strings.Join(strings.Fields(regexp.MustCompile(`(?m)^` + name + `:(.*)`).FindStringSubmatch(status)[1]), " "))
	}
	return values
}

func (h *host) denied(pod, path, why string) {
	h.Helper()
	_, err := tryGet(h.pod(pod).Status.PodIP + ":8080" + path)
	h.contains(fmt.Sprint(err), why)
}

func TestSecurityAndResources(t *testing.T) {
	onBareHost(t, func(h *host) {
		h.startContainerd()
		wrapper := h.write("wrapped-runc", "#!/bin/sh\ntouch \"$0.used\"\nexec runc \"$@\"\n")
		h.must(os.Chmod(wrapper, 0o755))
		h.startAgent("--runtime-class", "wrapped="+wrapper)
		h.importImages()
		h.write("state/seccomp/no-readlink.json", `{"defaultAction": "SCMP_ACT_ALLOW", "syscalls": [{"names": ["readlinkat"], "action": "SCMP_ACT_ERRNO"}]}`)
		device := filepath.Join(h.folder, "device")
		h.run("mknod", device, "c", "1", "11") // the kernel's log, which no container may open by default
		h.deploy(
			barePod("plain", httpServer+", volumeMounts: [{name: d, mountPath: /dev/d}]", "volumes: [{name: d, hostPath: {path: "+device+"}}]"),
			barePod("locked", httpServer+`, resources: {requests: {cpu: 250m, memory: 32Mi}, limits: {cpu: 500m, memory: 64Mi}},
				securityContext: {runAsGroup: 7, readOnlyRootFilesystem: true, allowPrivilegeEscalation: false, capabilities: {drop: [ALL], add: [NET_BIND_SERVICE]}}`,
				`securityContext: {runAsUser: 5, fsGroup: 8, supplementalGroups: [9], seccompProfile: {type: RuntimeDefault},
					sysctls: [{name: net.core.somaxconn, value: "77"}, {name: kernel.shm_rmid_forced, value: "1"}]}`),
			barePod("volume", "image: 'localhost/demo:volume', securityContext: {readOnlyRootFilesystem: true}, "+httpProbe),
			barePod("open", httpServer+", securityContext: {privileged: true}", "hostPID: true, hostIPC: true"),
			barePod("special", httpServer+", securityContext: {seccompProfile: {type: Localhost, localhostProfile: no-readlink.json}}",
				`runtimeClassName: wrapped, hostname: h, subdomain: s, setHostnameAsFQDN: true, hostAliases: [{ip: 192.0.2.1, hostnames: [a, b]}],
				dnsPolicy: None, dnsConfig: {nameservers: [127.0.0.9], searches: [x.test], options: [{name: ndots, value: "2"}]}`),
		)
		fields := []string{"Uid", "Gid", "Groups", "CapBnd", "NoNewPrivs"}
		equal(h, "plain", h.processFields("plain", fields...)[:4], []string{"0 0 0 0", "0 0 0 0", "0", "00000000a80425fb"})
		equal(h, "locked", h.processFields("locked", append(fields, "Seccomp")...), []string{"5 5 5 5", "7 7 7 7", "7 8 9", "0000000000000400", "1", "2"})
		h.deploy(barePod("same-user", httpServer, "securityContext: {runAsUser: 5, runAsGroup: 7}"))
		equal(h, "the groups of a later pod of that user", h.processFields("same-user", "Uid", "Groups"), []string{"5 5 5 5", "7"})
		h.denied("locked", "/touch?/tmp/x", "read-only file system")
		h.denied("volume", "/touch?/bin/x", "read-only file system")
		h.getFrom(h.pod("volume"), "/touch?/tmp/x")
		h.getFrom(h.pod("volume"), "/touch?/new/data/x")
		h.denied("plain", "/open?/dev/d", "operation not permitted")
		h.denied("special", "/link?/proc/self/exe", "operation not permitted")

		want := map[string]string{"cpu/cpu.shares": "256", "cpu/cpu.cfs_quota_us": "50000", "memory/memory.limit_in_bytes": "67108864"}
		if count("/sys/fs/cgroup/cgroup.controllers") > 0 {
			want = map[string]string{"cpu.max": "50000 100000", "memory.max": "67108864", "memory.oom.group": "1"}
		}
		want["../../../proc/sys/net/core/somaxconn"], want["../../../proc/sys/kernel/shm_rmid_forced"] = "77", "1"
		for file, value := range want {
			equal(h, file, h.getFrom(h.pod("locked"), "/read?"+filepath.Join("/sys/fs/cgroup", file)), value+"\n")
		}
		for _, name := range []string{"pid", "ipc"} {
			own, err := os.Readlink("/proc/self/ns/" + name)
			h.must(err)
			equal(h, "who shares the host's "+name, []bool{h.getFrom(h.pod("open"), "/link?/proc/self/ns/"+name) == own, h.getFrom(h.pod("plain"), "/link?/proc/self/ns/"+name) == own}, []bool{true, false})
		}
		equal(h, "a privileged container's capabilities", h.processFields("open", "CapEff")[0], strings.Fields(h.run("grep", "CapEff", "/proc/self/status"))[1])

		special := h.pod("special")
		equal(h, "host name", h.getFrom(special, "/"), "v1 h.s.default.svc.cluster.local\n")
		h.contains(h.getFrom(special, "/read?/etc/hosts"), "fe00::1\tip6-allnodes\n", "192.0.2.1\ta\tb\n", special.Status.PodIP+"\th.s.default.svc.cluster.local\th\n")
		equal(h, "resolv.conf", h.getFrom(special, "/read?/etc/resolv.conf"), "search x.test\nnameserver 127.0.0.9\noptions ndots:2\n")
		equal(h, "uses of the runtime class", count(wrapper+".used"), 1)

		h.deploy(barePod("device", httpServer+", volumeMounts: [{name: d, mountPath: /dev/d}]", "volumes: [{name: d, hostPath: {type: CharDevice, path: "+device+"}}]"))
		h.contains(h.ctr("containers", "info", idOf(h.pod("device"))), `"minor": 11`)
	})
}

func TestVolumesAndHooks(t *testing.T) {
	onHost(t, func(h *host) {
		const data = "{name: data, mountPath: /data}"
		write := func(line string) string { return "command: [/bin/app, write, /data/steps, " + line + "]" }
		settings := func(value string) string {
			return "{apiVersion: v1, kind: ConfigMap, metadata: {name: c}, data: {key: " + value + "}}"
		}
		h.deploy(settings("one"), "{apiVersion: v1, kind: Secret, metadata: {name: s}, stringData: {token: t}}",
			"{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}",
			barePod("p", httpServer+`, lifecycle: {postStart: {exec: {`+write("started")+`}}, preStop: {exec: {`+write("stopping")+`}}},
				volumeMounts: [`+data+`, {name: c, mountPath: /c}, {name: s, mountPath: /c/token, subPath: token}, {name: s, mountPath: /s},
					{name: m, mountPath: /m}, {name: data, mountPath: /part, subPath: a/b}]`,
				`initContainers: [{name: init, image: "localhost/demo:v1", `+write("initialized")+`, volumeMounts: [`+data+`]}], securityContext: {runAsUser: 5, fsGroup: 6}`,
				`volumes: [{name: data, persistentVolumeClaim: {claimName: data}}, {name: c, configMap: {name: c}},
					{name: s, secret: {secretName: s, defaultMode: 0400}}, {name: m, emptyDir: {medium: Memory, sizeLimit: 1Mi}}]`))
		p, claim := h.pod("p"), filepath.Join(os.Getenv("BERTH_STATE_DIR"), "claims/default/data")
		equal(h, "files", h.getFrom(p, "/read?/c/key")+h.getFrom(p, "/read?/c/token")+h.getFrom(p, "/read?/s/token"), "onett")
		h.contains(h.getFrom(p, "/read?/proc/mounts"), "tmpfs /s tmpfs ro", "tmpfs /m tmpfs rw,relatime,size=1024k")
		h.getFrom(p, "/touch?/part/file")
		if _, err := try("", "mount", "-t", "tmpfs", "-o", "noswap", "tmpfs", filepath.Dir(h.write("trial/file", ""))); err == nil { // since Linux 6.4
			equal(h, "volumes that cannot be swapped out", strings.Count(h.getFrom(p, "/read?/proc/mounts"), ",noswap"), 4)
		}
		h.apply(settings("two"))
		eventually(h, "the mounted ConfigMap", func() string { return h.getFrom(p, "/read?/c/key") }, "two")

		h.must(os.Symlink("/etc", filepath.Join(claim, "planted")))
		h.apply(barePod("q", httpServer+", volumeMounts: [{name: data, mountPath: /x, subPath: planted}]", "volumes: [{name: data, persistentVolumeClaim: {claimName: data}}]"))
		h.awaitPods("v1 Ready", "v1 CreateContainerConfigError")

		h.berth("delete", "pods", "--all")
		h.awaitNoLeaks(0)
		equal(h, "the claim", h.run("cat", claim+"/steps", claim+"/a/b/file"), "initialized\nstarted\nstopping\n")
		equal(h, "mounts of volumes", strings.Count(h.run("cat", "/proc/self/mounts"), "/run/berth/volumes"), 0)
		h.berth("delete", "pvc", "data")
		equal(h, "folders of the claim", count(claim), 0)
	})
}

func TestStreamsLogsAndTerminationMessages(t *testing.T) {
	onBareHost(t, func(h *host) {
		h.startContainerd()
		h.startAgent("--log-size", "64Ki")
		h.importImages()
		const image, lines = "image: 'localhost/demo:v1', ", 100_000
		h.apply(
			barePod("hog", image+"args: [hog], resources: {limits: {memory: 32Mi}}", "restartPolicy: Never"),
			barePod("words", image+"args: [write, /dev/termination-log, goodbye], securityContext: {runAsUser: 5}", "restartPolicy: Never"),
			barePod("input", image+"args: [cat], stdin: true", "restartPolicy: Never"),
			barePod("terminal", httpServer+", stdin: true, tty: true"),
			barePod("counter", image+fmt.Sprintf("args: [count, '%d']", lines)))
		h.awaitPods("v1 OOMKilled", "v1 Completed", "v1 Ready", "v1 Ready", "v1 Ready")
		equal(h, "message", h.pod("words").Status.ContainerStatuses[0].State.Terminated.Message, "goodbye\n")
		h.contains(h.getFrom(h.pod("terminal"), "/link?/proc/self/fd/0"), "/dev/pts/")
		eventually(h, "a terminal's log", func() string { return h.berth("logs", "terminal") }, "v1 started\n")

		eventually(h, "the log is capped", func() bool {
			log := h.berth("logs", "counter")
			return len(log) <= 64<<10 && strings.Contains(log, fmt.Sprintln(lines))
		}, true)
		// The one line of its other stream may have come at any point, and so may have been dropped.
		kept := strings.Fields(strings.Replace(h.berth("logs", "counter"), "sleeping\n", "", 1))
		for i, line := range kept {
			equal(h, "line", line, fmt.Sprint(lines-len(kept)+1+i))
		}

		large := strings.Repeat("0123456789abcde\n", 1<<16)
		echoed, err := try(large, berthPath(), "exec", "-i", "input", "--", "/bin/app", "cat")
		h.must(err)
		equal(h, "whether a megabyte comes back", echoed == large, true)
		h.contains(h.refused("exec", "input", "--", "/bin/app", "exit", "7"), "exit status 7", "exiting with 7")
		h.contains(strings.ToLower(h.refused("exec", "input", "--", "/none")), "no such file")
		sized, err := try("x\n\n", "script", "-qec", "stty cols 91 rows 17; "+berthPath()+" exec -it input -- /bin/app size", "/dev/null")
		h.must(err)
		h.contains(sized, "91x17")
		input := h.pod("input")
		equal(h, "a container whose input stays open", specs.PodSummary(&input), "Running")
	})
}
