// Package relay is the process that serves pods whether or not the agent runs.
package relay

import (
	"context"

	"go.uber.org/zap"

	"berth/agent/internal/subprocess"
)

// Name is the relay's command, and its folder.
const Name = "relay"

// State is what the agent tells the relay.
type State struct{}

// Process is the agent's side of the relay.
type Process = subprocess.Process[State]

// Serve is the relay's main function.
func Serve(ctx context.Context, dir string, log *zap.Logger) error {
	server := subprocess.Server[State]{
		Log: log,
	}
	return server.Serve(ctx, dir)
}
