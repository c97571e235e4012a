package ingress

import (
	"context"
	"errors"
	"time"

	"berth/agent/internal/ingress/proxy"
	"berth/agent/internal/subprocess"
)

// predecessorTimeout bounds the update of a process that an upgrade has replaced.
const predecessorTimeout = 5 * time.Second

const (
	// pingTimeout is how long the process may take to answer before it is suspected of hanging.
	pingTimeout = 5 * time.Second
	// hangTimeout is how long one that has been replaced may take before it is killed.
	hangTimeout = 30 * time.Second
)

// Subprocess is the real Process. It also speaks to those that an upgrade has replaced, and that still have clients.
type Subprocess struct {
	*subprocess.Process[proxy.State]
}

// NewSubprocess starts nothing.
func NewSubprocess(host subprocess.Host) Subprocess {
	process := subprocess.New[proxy.State](host, proxy.Name)
	process.ListenConfig.SetMultipathTCP(false) // the search for a port's holder knows only TCP
	return Subprocess{process}
}

// Set implements Process.
func (s Subprocess) Set(ctx context.Context, state proxy.State) error {
	return errors.Join(s.Process.Set(ctx, state), s.updatePredecessors(ctx, state))
}

// Patch implements Process.
func (s Subprocess) Patch(ctx context.Context, state, patch proxy.State) error {
	return errors.Join(s.Process.Patch(ctx, state, patch), s.updatePredecessors(ctx, state))
}

func (s Subprocess) updatePredecessors(ctx context.Context, state proxy.State) error {
	ctx, cancel := context.WithTimeout(ctx, predecessorTimeout)
	defer cancel()
	return proxy.Update.CallPredecessors(ctx, s.Process, state)
}

// KillHung implements Process. The question takes the lock that every request needs.
func (s Subprocess) KillHung(ctx context.Context) (running bool) {
	const question = "no such pod"
	limited, cancel := context.WithTimeout(ctx, pingTimeout)
	defer cancel()
	if _, err := proxy.AwaitDrained.Call(limited, s.Process, question); errors.Is(err, context.DeadlineExceeded) {
		s.Recheck()
	}
	// One that cannot be killed is tried again by the next call.
	hasPredecessors, _ := proxy.AwaitDrained.KillHungPredecessors(ctx, s.Process, question, hangTimeout)
	return hasPredecessors || s.Started()
}

// AwaitDrained implements Process. The current process is asked first, since it may become a predecessor meanwhile.
func (s Subprocess) AwaitDrained(ctx context.Context, pod string) error {
	_, err := proxy.AwaitDrained.Call(ctx, s.Process, pod)
	if errors.Is(err, subprocess.ErrNotRunning) {
		err = nil
	}
	return errors.Join(err, proxy.AwaitDrained.CallPredecessors(ctx, s.Process, pod))
}
