// Package relay is the process that serves pods whether or not the agent runs.
package relay

import (
	"context"
	"runtime/debug"

	"go.uber.org/zap"

	"berth/agent/internal/dns/zone"
	"berth/agent/internal/stdio"
	"berth/agent/internal/subprocess"
)

// Name is the relay's command, and its folder.
const Name = "relay"

// heapGrowth is the percentage by which the heap grows between collections. Go's default would keep 4 MiB of garbage.
const heapGrowth = 40

// State is what the agent tells the relay.
type State struct {
	Zone zone.Folder `json:"zone"`
}

// Process is the agent's side of the relay.
type Process = subprocess.Process[State]

// Serve is the relay's main function.
func Serve(ctx context.Context, dir string, log *zap.Logger) error {
	debug.SetGCPercent(heapGrowth)
	dns := &dnsServer{log: log}
	defer dns.drain()
	logs := stdio.NewServer(dir, log)
	server := subprocess.Server[State]{
		Start:    logs.Start,
		Update:   dns.update,
		Listen:   dns.listen,
		Stop:     logs.Stop,
		Handlers: logs.Handlers(),
		Log:      log,

		ReleasesMemory: true,
	}
	return server.Serve(ctx, dir)
}
