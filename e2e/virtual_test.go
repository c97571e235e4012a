//go:build virtual

// These tests need the kernel and the programs of the machine that "make test-cgroup2" boots. Some change what the
// whole kernel shares, so they run nowhere else.

package e2e

import "testing"

func TestAppArmor(t *testing.T) {
	onHost(t, func(h *host) {
		h.run("apparmor_parser", "--replace", h.write("profile", "profile own flags=(attach_disconnected) { file, network, signal, unix, }"))
		for _, test := range []struct{ name, manifest, want string }{
			{"plain", barePod("plain", httpServer), "berth-default (enforce)"},
			{"own", barePod("own", httpServer, "securityContext: {appArmorProfile: {type: Localhost, localhostProfile: own}}"), "own (enforce)"},
			{"free", barePod("free, annotations: {container.apparmor.security.beta.kubernetes.io/app: unconfined}", httpServer), "unconfined"},
		} {
			h.deploy(test.manifest)
			equal(h, "the profile of "+test.name, h.getFrom(h.pod(test.name), "/read?/proc/self/attr/current"), test.want+"\n")
		}
		eventually(h, "a command runs under the profile", func() bool { // an emulated containerd may answer too late
			_, err := try("", berthPath(), "exec", "plain", "--", "/bin/app", "exists", "/")
			return err == nil
		}, true)
		h.berth("delete", "pods", "--all")
		h.awaitNoLeaks(0)
	})
}

func TestAPrivilegedPodLeavesTheOptionsOfCgroups(t *testing.T) {
	onHost(t, func(h *host) {
		const options = "nsdelegate,memory_recursiveprot"
		h.run("mount", "-o", "remount,"+options, "/sys/fs/cgroup")
		h.deploy(barePod("p", httpServer+", securityContext: {privileged: true}"))
		h.contains(h.run("grep", "cgroup2", "/proc/self/mounts"), options)
	})
}
