package daemon

import (
	"context"
	"os"
	"runtime/debug"
	"time"
)

// lull is how long the store must stand still for a burst of work to count as over.
const lull = 3 * time.Second

// shedMemory keeps the agent small until ctx ends. Go holds on to a burst's memory for
// minutes, and on a small node it is the pods that need it.
func (c chores) shedMemory(ctx context.Context) {
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(50)
	}
	for quiet := time.After(lull); ; {
		_, changed, _ := c.api.Store.Since(0) // only for the channel
		select {
		case <-ctx.Done():
			return
		case <-changed:
			quiet = time.After(lull)
		case <-quiet:
			debug.FreeOSMemory()
		}
	}
}
