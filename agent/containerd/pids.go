package containerd

import (
	"io/fs"
	"os"

	"github.com/opencontainers/runtime-spec/specs-go"

	"berth/agent/internal/cgroupfs"
)

// DefaultPidsLimit returns a limit that leaves the host most of its processes: 4096, or a quarter of what the kernel
// allows if that is less. A host with 512 MiB has room for fewer than 4096 in all.
func DefaultPidsLimit() int64 { return defaultPidsLimit(os.DirFS("/proc/sys/kernel")) }

func defaultPidsLimit(kernel fs.FS) int64 {
	limit := int64(4096)
	for _, setting := range []string{"pid_max", "threads-max"} {
		if allowed, err := cgroupfs.ReadNumber(kernel, setting); err == nil {
			limit = min(limit, allowed/4)
		}
	}
	return limit
}

// pids returns a container's limit of processes. It is nil on a host without the pids controller, where runc would
// refuse to start a container that has one.
func (c cgroups) pids(limit int64) *specs.LinuxPids {
	if limit <= 0 || c.noPids {
		return nil
	}
	return &specs.LinuxPids{Limit: &limit}
}
