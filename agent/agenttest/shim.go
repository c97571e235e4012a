package agenttest

import (
	"context"
	"errors"
	"time"

	"berth/agent/pod"
	"berth/internal/sleep"
)

// callTimeout is how long the real runtime waits for a shim's answer.
const callTimeout = 5 * time.Second

var errNoAnswer = errors.New("the shim does not answer")

func (r *Runtime) before(ctx context.Context, call string, c pod.Container) {
	var hook func(context.Context, string, pod.Container)
	r.Do(func(w *World) { hook = w.Before })
	if hook != nil {
		hook(ctx, call, c)
	}
}

// begin opens a call that goes to a container's shim. It returns false once a stopped shim has let that time out.
func (r *Runtime) begin(ctx context.Context, call, id string) bool {
	var found Container
	r.Do(func(w *World) {
		if c, ok := w.Containers[id]; ok {
			found = *c
		}
	})
	if found.Note != nil {
		r.before(ctx, call, found.Container)
	}
	if found.ShimStopped {
		sleep.For(ctx, callTimeout)
	}
	return !found.ShimStopped
}

// KillShim implements pod.ShimKiller.
func (r *Runtime) KillShim(ctx context.Context, id string) error {
	return r.write(ctx, id, func(w *World) error {
		if c, ok := w.Containers[id]; ok {
			c.State, c.ExitCode, c.ExitedAt = pod.Absent, 0, time.Time{}
			c.Hung, c.ShimStopped = false, false
		}
		return nil
	})
}
