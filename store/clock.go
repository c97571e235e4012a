package store

import (
	"time"

	"berth/specs"
)

// Boot says which boot of the host this is, and how long ago it began.
type Boot struct {
	ID     string        `json:"id"`
	Uptime time.Duration `json:"uptime"`
}

// reading ties the node's elapsed time to the host's uptime. Each commit saves one.
type reading struct {
	Boot    Boot          `json:"boot"`
	Elapsed time.Duration `json:"elapsed"`
}

// clock is elapsed time that goes on from one run of the agent to the next.
type clock struct {
	start   reading
	started time.Time // used for its monotonic part
}

// resumeClock goes on from the last saved reading. Within one boot, the time
// that the agent was down counts. Across a reboot nobody knows how long that was,
// so the clock picks up at the last commit: later than every stored mark, and sooner than any deadline.
func resumeClock(last reading, boot Boot) clock {
	start := reading{Boot: boot, Elapsed: last.Elapsed}
	if boot.ID == last.Boot.ID {
		start.Elapsed += max(boot.Uptime-last.Boot.Uptime, 0)
	}
	return clock{start: start, started: time.Now()}
}

func (c clock) now() specs.Now {
	wall := time.Now()
	return specs.Now{Wall: wall, Elapsed: c.start.Elapsed + wall.Sub(c.started), Awake: c.start.Elapsed}
}

func (c clock) readingAt(now specs.Now) reading {
	r := c.start
	r.Boot.Uptime += now.Elapsed - r.Elapsed
	r.Elapsed = now.Elapsed
	return r
}
