package containerd

import (
	"bytes"
	"cmp"
	"os"
	"path"
	"regexp"
	"strings"

	"golang.org/x/sys/unix"

	"berth/agent/internal/cgroupfs"
)

const cgroupRoot = "/sys/fs/cgroup"

// cgroups describes the host's cgroup layout.
type cgroups struct {
	parent string
	// systemd owns the hierarchy where it runs, so each container is a scope in a slice of berth's.
	systemd     bool
	unified     bool // cgroup v2
	swapCounted bool
	// A kernel may lack these controllers, or have them turned off, as a Raspberry Pi's does with memory.
	noCPU, noMemory, noPids bool
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

func findCgroups(parent string) cgroups {
	mounted := cgroupfs.Controllers(os.DirFS(cgroupRoot))
	c := cgroups{
		parent:   path.Join("/", parent),
		systemd:  exists("/run/systemd/system"),
		unified:  mounted.Unified,
		noCPU:    !mounted.Has("cpu"),
		noMemory: !mounted.Has("memory"),
		noPids:   !mounted.Has("pids"),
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
		// "oom-kill:...,task_memcg=FOLDER,task=NAME". crun keeps the processes one cgroup further down.
		log := kernelLog()
		logged := func(folder string) bool { return bytes.Contains(log, []byte(folder+",task=")) }
		return logged(c.folder(id)) || logged(c.folder(id)+"/container")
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
