package e2e

import (
	"fmt"
	"os"
	"strings"
	"testing"
)

// underSetpriv makes a program that is started by its name lose capabilities, until the returned function is called.
func (h *host) underSetpriv(program, dropped string) (restore func()) {
	h.Helper()
	script := fmt.Sprintf("#!/bin/sh\nexec setpriv --bounding-set %s %s \"$@\"\n",
		dropped, strings.TrimSpace(h.run("which", program)))
	wrapper := h.write("wrappers/"+program, script)
	h.must(os.Chmod(wrapper, 0o755))
	h.Setenv("PATH", h.folder+"/wrappers:"+os.Getenv("PATH"))
	return func() { h.must(os.Remove(wrapper)) }
}

func TestContainerdAndNotTheAgentBoundsPrivileges(t *testing.T) {
	onBareHost(t, func(h *host) {
		restore := h.underSetpriv("containerd", "-sys_resource")
		h.startContainerd()
		restore()
		h.agent = h.spawn("setpriv", "--bounding-set", "-sys_module,-sys_time", berthPath(), "agent")
		h.importImages()
		h.deploy(
			barePod("guaranteed", httpServer+", resources: {limits: {cpu: 1, memory: 64Mi}}, "+
				"securityContext: {capabilities: {add: [ALL]}}"),
			barePod("privileged", httpServer+", securityContext: {privileged: true}"))

		proc := fmt.Sprint("/proc/", h.containerd.Process.Pid)
		score := func(pod string) string { return h.getFrom(h.pod(pod), "/read?/proc/self/oom_score_adj") }
		lowest := h.run("cat", proc+"/oom_score_adj")
		if lowest == "0\n" && *withCrun { // crun takes 0 for none, which leaves the shim's
			lowest = "1\n"
		}
		equal(h, "a Guaranteed pod's OOM score", score("guaranteed"), lowest)
		equal(h, "a BestEffort pod's", score("privileged"), "1000\n")
		all := strings.Fields(h.run("grep", "CapBnd", proc+"/status"))[1:]
		equal(h, "a privileged container's capabilities", h.processFields("privileged", "CapEff"), all)
		equal(h, "those of one that adds ALL", h.processFields("guaranteed", "CapEff"), all)
	})
}
