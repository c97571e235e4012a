package daemon

import (
	"context"
	"os"
	"runtime/debug"
	"time"

	"golang.org/x/sys/unix"

	"berth/internal/memlimit"
)

const (
	// idleDelay is how long the store must be idle for a burst of work to count as over.
	idleDelay = 3 * time.Second
	// heapGrowth is GOGC. What survives a burst is scattered over the heap at its largest, and keeps those pages.
	heapGrowth = 50
)

// maxStoreBytes is a third of the agent's memory. An apply or a diff of the largest size needs the rest.
func maxStoreBytes() int64 { return availableMemory() / 3 }

// availableMemory is the host's memory, or the limit of the agent's cgroup if that is lower.
func availableMemory() int64 {
	var host unix.Sysinfo_t
	_ = unix.Sysinfo(&host) // it fails only on a bad address
	return min(memlimit.OfCgroup(), int64(host.Totalram)*int64(host.Unit))
}

// tuneHeap keeps the agent small until ctx ends. Go holds on to a burst's memory for
// minutes, and on a small node it is the pods that need it.
func (m maintenance) tuneHeap(ctx context.Context) {
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(heapGrowth)
	}
	limit := memlimit.OfCgroup()
	for quiet := time.After(idleDelay); ; {
		_, changed, _ := m.api.Store.Since(0) // only for the channel
		select {
		case <-ctx.Done():
			return
		case <-changed:
			quiet = time.After(idleDelay)
		case <-quiet:
			m.api.Store.TrimJournal()
			debug.FreeOSMemory()
			limit = memlimit.OfCgroup()
		}
		memlimit.Set(limit)
	}
}
