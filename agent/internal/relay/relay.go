// Package relay is the process that serves pods whether or not the agent runs.
package relay

import (
	"context"

	"go.uber.org/zap"

	"berth/agent/internal/dns/zone"
	"berth/agent/internal/subprocess"
)

// Name is the relay's command, and its folder.
const Name = "relay"

// State is what the agent tells the relay.
type State struct {
	Zone zone.Folder `json:"zone"`
}

// Process is the agent's side of the relay.
type Process = subprocess.Process[State]

// Serve is the relay's main function.
func Serve(ctx context.Context, dir string, log *zap.Logger) error {
	dns := &dnsServer{log: log}
	defer dns.drain()
	server := subprocess.Server[State]{
		Update: dns.update,
		Listen: dns.listen,
		Log:    log,
	}
	return server.Serve(ctx, dir)
}
