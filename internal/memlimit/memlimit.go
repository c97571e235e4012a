// Package memlimit tells Go's garbage collector how much memory the process may take. Left alone, it lets the heap
// double between collections, whatever the limit of its cgroup.
package memlimit

import (
	"io/fs"
	"math"
	"os"
	"path"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"strconv"
	"strings"
)

// baseLimit is the soft limit while the live heap is well below it. It leaves room for the store's mapped files.
const baseLimit = 160 << 20

// Set gives the runtime a soft limit that suits the live heap and a cap, unless GOMEMLIMIT has given it one.
func Set(limit int64) {
	if os.Getenv("GOMEMLIMIT") != "" {
		return
	}
	live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	metrics.Read(live)
	debug.SetMemoryLimit(softLimit(limit, int64(live[0].Value.Uint64())))
}

// Release returns all unused memory to the kernel. Go would keep that of a burst for minutes.
func Release() {
	runtime.GC() // a sync.Pool keeps its buffers through one collection
	debug.FreeOSMemory()
}

// softLimit leaves a third of the cap for the program's code, the files that it maps, and the collector's overshoot.
func softLimit(limit, live int64) int64 { return min(limit/3*2, max(baseLimit, live+live/2)) }

// OfCgroup returns the lowest limit on the memory of the process's cgroup and those above it, or math.MaxInt64.
func OfCgroup() int64 { return ofCgroup(os.DirFS("/")) }

func ofCgroup(root fs.FS) int64 {
	lowest := int64(math.MaxInt64)
	memberships, _ := fs.ReadFile(root, "proc/self/cgroup")
	for line := range strings.Lines(string(memberships)) {
		_, rest, _ := strings.Cut(strings.TrimSpace(line), ":")
		controller, group, _ := strings.Cut(rest, ":")
		file, ok := map[string]string{"": "memory.max", "memory": "memory.limit_in_bytes"}[controller] // v2, v1
		for group = path.Join("/", group); ok; group = path.Dir(group) {
			text, _ := fs.ReadFile(root, path.Join("sys/fs/cgroup", controller, group, file))
			if limit, err := strconv.ParseInt(strings.TrimSpace(string(text)), 10, 64); err == nil {
				lowest = min(lowest, limit)
			}
			ok = group != "/"
		}
	}
	return lowest
}
