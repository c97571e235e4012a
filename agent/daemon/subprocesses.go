package daemon

import (
	"context"
	"maps"
	"slices"
	"time"

	"go.uber.org/zap"

	"berth/agent/internal/ingress/proxy"
	"berth/agent/internal/relay"
	"berth/internal/sleep"
	"berth/specs"
)

// relayLinger is how long the relay stays after the last pod, so that a pod's replacement finds it running.
const relayLinger = 3 * time.Second

// subprocesses has the main function of each process that the agent starts, by its command.
var subprocesses = map[string]func(ctx context.Context, dir string, log *zap.Logger) error{
	relay.Name: relay.Serve,
	proxy.Name: proxy.Main,
}

// Subprocesses lists the hidden commands that the agent runs the berth binary with.
func Subprocesses() []string { return slices.Sorted(maps.Keys(subprocesses)) }

// RunSubprocess is the main function of one of Subprocesses. dir is the command's argument.
func RunSubprocess(ctx context.Context, name, dir string, log *zap.Logger) error {
	return subprocesses[name](ctx, dir, log)
}

func (m maintenance) superviseRelay(ctx context.Context) {
	m.relay.Run(ctx, func(err error) { m.report("RelayDown", "Pods' logs and DNS are not served: ", err) })
}

// stopIdleRelay stops the relay whenever the node has had no pod for a while. A container's creation starts it.
func (m maintenance) stopIdleRelay(ctx context.Context) {
	idle := func() bool {
		pods, _ := m.api.Store.List(specs.Pods, "")
		return len(pods) == 0 && len(m.output.IDs()) == 0
	}
	if !idle() { // an earlier release may have started them
		_ = m.relay.Start(ctx) // superviseRelay reports a failure
	}
	for {
		_, changed, _ := m.api.Store.Since(0) // only for the channel
		if !sleep.For(ctx, relayLinger) {
			return
		}
		if err := m.relay.StopIf(ctx, idle); err != nil {
			m.log.Warn("cannot stop the relay", zap.Error(err))
		}
		select {
		case <-ctx.Done():
			return
		case <-changed:
		}
	}
}
