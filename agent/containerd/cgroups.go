package containerd

import (
	"bytes"
	"cmp"
	"os"
	"path"
	"regexp"
	"strings"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"
)

const cgroupRoot = "/sys/fs/cgroup"

// cgroups describes the host's cgroup layout.
type cgroups struct {
	parent string
	// systemd owns the hierarchy where it runs, so each container is a scope in a slice of berth's.
	systemd     bool
	unified     bool // cgroup v2
	swapCounted bool
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

func findCgroups(parent string) cgroups {
	c := cgroups{
		parent:  path.Join("/", parent),
		systemd: exists("/run/systemd/system"),
		unified: exists(cgroupRoot + "/cgroup.controllers"),
	}
	c.swapCounted = c.unified || exists(cgroupRoot+"/memory/memory.memsw.limit_in_bytes")
	return c
}

// slices returns the parent as systemd's slices, outermost first: /a/b is a.slice and a-b.slice.
func (c cgroups) slices() (slices []string) {
	name := ""
	for part := range strings.SplitSeq(cmp.Or(c.parent[1:], "berth"), "/") {
		name += strings.ReplaceAll(part, "-", "_")
		slices = append(slices, name+".slice")
		name += "-"
	}
	return slices
}

// name is a container's cgroup path in the OCI spec.
func (c cgroups) name(id string) string {
	if slices := c.slices(); c.systemd {
		return slices[len(slices)-1] + ":berth:" + id
	}
	return path.Join(c.parent, id)
}

// folder is a container's cgroup within each hierarchy.
func (c cgroups) folder(id string) string {
	if c.systemd {
		return path.Join("/", path.Join(c.slices()...), "berth-"+id+".scope")
	}
	return path.Join(c.parent, id)
}

var oomKills = regexp.MustCompile(`(?m)^oom_kill [1-9]`)

// sawOOM asks the kernel, because the OOM event may not have come yet, or may have come while the agent was down.
func (c cgroups) sawOOM(id string) bool {
	file := path.Join(cgroupRoot, "memory", c.folder(id), "memory.oom_control")
	if c.unified {
		file = path.Join(cgroupRoot, c.folder(id), "memory.events")
	}
	counters, err := os.ReadFile(file)
	if err != nil && c.systemd {
		// systemd removes the cgroup with its last process, on v2 often before the shim has read it. The kernel logs
		// "oom-kill:...,task_memcg=FOLDER,task=NAME".
		return bytes.Contains(kernelLog(), []byte(c.folder(id)+",task="))
	}
	return oomKills.Match(counters)
}

// kernelLog returns what dmesg would show, or nothing if it cannot be read.
func kernelLog() []byte {
	size, _ := unix.Klogctl(unix.SYSLOG_ACTION_SIZE_BUFFER, nil)
	log := make([]byte, max(size, 0))
	n, _ := unix.Klogctl(unix.SYSLOG_ACTION_READ_ALL, log)
	return log[:max(n, 0)]
}

// limit puts requests and limits in the kernel's terms, as the kubelet does:
// a core is 1,024 shares, or 100 ms in every 100 ms, and a memory limit cannot be dodged by swapping.
func (c cgroups) limit(to *specs.LinuxResources, wanted corev1.ResourceRequirements) {
	const period, maxCores = 100_000, 1 << 20
	shares := min(max(min(wanted.Requests.Cpu().MilliValue(), maxCores*1000)*1024/1000, 2), 1<<18)
	to.CPU = &specs.LinuxCPU{Shares: new(uint64(shares))}
	if millis := min(wanted.Limits.Cpu().MilliValue(), maxCores*1000); millis > 0 {
		to.CPU.Quota = new(max(millis*period/1000, 1000))
		to.CPU.Period = new(uint64(period))
	}
	if bytes := wanted.Limits.Memory().Value(); bytes > 0 {
		to.Memory = &specs.LinuxMemory{Limit: &bytes}
		if c.swapCounted {
			to.Memory.Swap = &bytes
		}
	}
	if c.unified {
		to.Unified = map[string]string{"memory.oom.group": "1"} // an OOM kill takes all of a container's processes
	}
}
