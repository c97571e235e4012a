package containerd

import (
	"errors"
	"io/fs"
	"os"
	"time"

	"berth/agent/internal/cgroupfs"
)

// Usage implements api.Runtime.
func (r *Runtime) Usage(id string) (cpu time.Duration, memory int64, err error) {
	stats, err := r.Stats(id)
	if stats.Memory != nil {
		memory = stats.Memory.WorkingSet
	}
	return stats.CPU.Used, memory, err
}

// Stats returns what a container takes. It asks the kernel, so it works while containerd is unavailable.
func (r *Runtime) Stats(id string) (cgroupfs.Stats, error) {
	return r.cgroups.stats(os.DirFS(cgroupRoot), id)
}

func (c cgroups) stats(root fs.FS, id string) (cgroupfs.Stats, error) {
	cgroup := cgroupfs.Cgroup{Root: root, Unified: c.unified, Path: c.folder(id)}
	cpu, err := cgroup.CPU()
	stats := cgroupfs.Stats{Path: cgroup.Path, CPU: cpu}
	stats.Threads, _ = cgroup.Threads() // the host may lack that controller
	if c.noMemory {
		return stats, err
	}
	memory, memoryErr := cgroup.Memory()
	stats.Memory = &memory
	return stats, errors.Join(err, memoryErr)
}
