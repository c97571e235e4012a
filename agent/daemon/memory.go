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
	// These are GOGC. What survives a burst is scattered over the heap at its largest, and keeps those pages. At rest
	// only probes make garbage, so a lower value costs few collections.
	busyGrowth, quietGrowth = 50, 20
)

// maxStoreBytes is a third of the agent's memory. An apply or a diff of the largest size needs the rest.
func maxStoreBytes() int64 { return availableMemory() / 3 }

// availableMemory is the host's memory, or the limit of the agent's cgroup if that is lower.
func availableMemory() int64 {
	var host unix.Sysinfo_t
	_ = unix.Sysinfo(&host) // it fails only on a bad address
	return min(memlimit.OfCgroup(), int64(host.Totalram)*int64(host.Unit))
}

// tuneHeap keeps the agent small until ctx ends. On a small node it is the pods that need the memory.
func (m maintenance) tuneHeap(ctx context.Context) {
	growth := 0
	allow := func(percent int) {
		if percent != growth && os.Getenv("GOGC") == "" {
			growth = percent
			debug.SetGCPercent(percent)
		}
	}
	allow(busyGrowth)
	limit := memlimit.OfCgroup()
	for quiet := time.After(idleDelay); ; {
		_, changed, _ := m.api.Store.Since(0) // only for the channel
		select {
		case <-ctx.Done():
			return
		case <-changed:
			allow(busyGrowth)
			quiet = time.After(idleDelay)
		case <-quiet:
			m.api.Store.TrimJournal()
			allow(quietGrowth)
			memlimit.Release()
			limit = memlimit.OfCgroup()
		}
		memlimit.Set(limit)
	}
}
