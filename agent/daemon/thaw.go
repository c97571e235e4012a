package daemon

import (
	"os"
	"time"

	"berth/agent/internal/freezer"
)

// ThawCommand is the hidden command that calls Thaw.
const ThawCommand = freezer.Command

// Thaw thaws the cgroups that a file lists, once the agent has died or the limit has passed.
func Thaw(file string, limit time.Duration) error {
	return freezer.Freezer(file).Watch(os.Stdin, limit)
}
