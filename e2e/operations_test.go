package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

const keptClaim = "{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Mi}}}}"

// claimUser has a claim mounted below its own volumes, where a careless removal would empty it.
// It ignores its stop signal.
var claimUser = barePod("claim-user", `image: "localhost/demo:custom", volumeMounts: [{name: data, mountPath: /data, subPath: sub}, {name: scratch, mountPath: /scratch}]`,
	"terminationGracePeriodSeconds: 1, volumes: [{name: data, persistentVolumeClaim: {claimName: data}}, {name: scratch, emptyDir: {}}]")

func (h *host) wantNothingLeft() {
	h.Helper()
	state := os.Getenv("BERTH_STATE_DIR")
	equal(h, "what is left", map[string]int{
		"shims": processes("containerd-shim"), "programs": processes("app"), "mounts": strings.Count(h.run("cat", "/proc/self/mounts"), " /run/berth/"),
		"bridges": strings.Count(h.run("ip", "-o", "link"), "berth0:"), "rules": len(h.run("nft", "list", "ruleset")),
		"files": count(state+"/logs/*") + count(state+"/volumes/*") + count(state+"/berth.db*") + count("/run/berth/pods/*"),
	}, map[string]int{"shims": 0, "programs": 0, "mounts": 0, "bridges": 0, "rules": 0, "files": 0})
}

func TestAResetKeepsClaimsAndCanBeUndone(t *testing.T) {
	onHost(t, func(h *host) {
		h.deploy(deployment("web", "v1", 2), keptClaim, claimUser)
		kept := h.write("state/claims/default/data/sub/file", "kept")
		notOurs := h.write("state/logs/notes/file", "not a pod's")
		running := h.running()
		h.contains(h.refused("reset", "--yes"), "an agent is running", "systemctl stop berth")
		h.kill(h.agent)
		for _, answer := range []string{"", "\n", "no\n"} {
			_, err := try(answer, berthPath(), "reset")
			h.contains(fmt.Sprint(err), "Go on? [y/N]", "nothing was changed")
		}
		h.kill(h.containerd)
		h.contains(h.refused("reset", "--yes"), "containerd does not answer")
		h.startContainerd()
		equal(h, "what runs", h.running(), running)

		output, err := try("y\n", berthPath(), "reset")
		h.must(err)
		aside := filepath.Join(os.Getenv("BERTH_STATE_DIR"), "reset-1")
		h.contains(output, "containers removed: 3", aside)
		equal(h, "files that stay", h.run("cat", kept, notOurs), "keptnot a pod's")
		h.must(os.RemoveAll(filepath.Dir(notOurs)))
		equal(h, "containers", h.ctr("containers", "ls", "-q"), "")
		eventually(h, "shims", func() int { return processes("containerd-shim") }, 0)
		h.wantNothingLeft()
		h.contains(h.berth("reset", "--yes"), "containers removed: 0")

		h.berth("restore", filepath.Join(aside, "berth.db"))
		h.startAgent()
		eventually(h, "running containers", func() int { return len(h.running()) }, 3)
		h.awaitPods("v1 Ready", "v1 Ready", "custom Ready")
	})
}

func TestAResetEndsAPrivateContainerd(t *testing.T) {
	onBareHost(t, func(h *host) {
		h.startAgent()
		h.importImages()
		h.deploy(deployment("web", "v1", 1))
		h.contains(h.berth("doctor"), "answers at /run/berth/containerd/containerd.sock")
		h.kill(h.agent)
		h.contains(h.berth("reset", "--yes"), "containers removed: 1")
		eventually(h, "containerd and its shims", func() int { return processes("containerd") }, 0)
		h.wantNothingLeft()
		h.startAgent()
		equal(h, "pods", h.summaries(), nil)
	})
}

func TestTheDoctorFindsProblemsAndChangesNothing(t *testing.T) {
	onBareHost(t, func(h *host) {
		wantProblem := func(want string, flags ...string) {
			h.Helper()
			output, err := try("", append([]string{berthPath(), "doctor"}, flags...)...)
			h.contains(strings.Join(strings.Fields(output), " "), "FAULT "+want, "to fix it: ")
			h.contains(fmt.Sprint(err), "exit status 1", "faults found: 1")
		}
		snapshot := func() string {
			return h.run("ip", "link") + h.run("nft", "list", "ruleset") + h.run("find", "/run", h.folder) + h.run("cat", "/proc/sys/net/ipv4/ip_forward")
		}
		before := snapshot()
		h.contains(h.berth("doctor"), "none is running", "the agent will start a private one", "passed a trial", "veth pairs and NAT")
		equal(h, "the host", snapshot(), before)

		wantProblem("containerd nothing answers at /run/none", "--settings", h.write("settings", "BERTH_CONTAINERD_ADDRESS=/run/none\n"))
		small := h.TempDir()
		h.run("mount", "-t", "tmpfs", "-o", "size=1m", "small", small)
		wantProblem("disk "+small+"/berth has 1MiB free", "--state-dir", small+"/berth")
		h.run("umount", small)

		layers := h.TempDir()
		h.run("mount", "-t", "tmpfs", "-o", "size=256m", "layers", layers)
		h.run("sh", "-c", `cd "$0" && mkdir low up work all && mount -t overlay -o lowerdir=low,upperdir=up,workdir=work overlay all`, layers)
		wantProblem("containerd none is running, so the agent will start a private one, but a container's root cannot be mounted",
			"--state-dir", layers+"/all/berth")
		h.contains(h.berth("doctor", "--state-dir", layers+"/all/berth", "--snapshotter", "native"), "passed a trial")
		h.run("umount", "--recursive", layers)

		broken := h.write("hosts/registry.test/hosts.toml", "server = https://registry.test\n")
		wantProblem("registries reading "+broken, "--hosts-dir", h.folder+"/hosts")

		h.run("nft", "add table inet wall; add chain inet wall forward { type filter hook forward priority 0; policy drop; }")
		output, err := try("", berthPath(), "doctor")
		h.contains(output+fmt.Sprint(err), "inet wall forward drops pods' traffic; allow it with: nft insert", "faults found: 1")
		h.run("nft", "delete table inet wall")
		h.contains(h.refused("doctor", "--pod-cidr", "10.86.0.0/16"), "faults found: 1")

		h.startContainerd()
		h.startAgent()
		h.contains(h.berth("doctor"), "is running", "answers at "+h.address)
		if namespaces := h.ctr("namespaces", "list"); strings.Contains(namespaces, "doctor") {
			h.Errorf("the trial has left something in containerd:\n%s", namespaces)
		}
		wantProblem("containerd the snapshotter none cannot be used", "--snapshotter", "none")
		h.kill(h.containerd)
		wantProblem("containerd the one that the agent uses does not answer")
	})
}

func TestPodsDoNotWaitForTheAgentsAddresses(t *testing.T) {
	onBareHost(t, func(h *host) {
		h.contains(h.refused("agent", "--listen", "6443", "--metrics-address", ":99999"), "--listen must be HOST:PORT", "--metrics-address must be HOST:PORT")
		h.startContainerd()
		h.startAgent("--listen", "192.0.2.7:6443", "--metrics-address", "192.0.2.7:9100")
		h.importImages()
		h.deploy(deployment("web", "v1", 1))
		eventually(h, "warnings", func() int { return strings.Count(h.berth("status"), "FailedListen") }, 2)

		h.run("ip", "address", "add", "192.0.2.7/32", "dev", "lo")
		eventually(h, "whether both are served", func() bool {
			_, metricsErr := tryGet("192.0.2.7:9100/metrics")
			config, _ := try("", berthPath(), "kubeconfig")
			return metricsErr == nil && strings.Contains(config, "https://192.0.2.7:6443")
		}, true)
	})
}

func TestTheLogLevelSaysWhatIsLogged(t *testing.T) {
	onHost(t, func(h *host) {
		logged := func(level, name string) string {
			h.stopAgent()
			before := len(h.run("cat", h.logPath()))
			h.startAgent("--log-level", level)
			h.deploy(deployment(name, "v1", 1))
			return h.run("cat", h.logPath())[before:]
		}
		h.contains(logged("debug", "loud"), "INFO\tserving", "DEBUG\tstep", `"verb": "create", "object": "replicasets/default/loud-`)
		quiet := logged("warn", "quiet")
		equal(h, "lines below the level", strings.Count(quiet, "INFO\t")+strings.Count(quiet, "DEBUG\t"), 0)
	})
}
