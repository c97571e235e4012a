package agenttest

import (
	"context"
	"fmt"
	"time"

	"berth/agent/internal/freezer"
	"berth/agent/pod"
	"berth/internal/sleep"
)

// WhileFrozen implements pod.Freezer. The work takes the world's CopyTime.
func (r *Runtime) WhileFrozen(
	ctx context.Context, ids []string, limit time.Duration, work func(context.Context) error,
) (err error) {
	ctx, cancel := context.WithTimeoutCause(ctx, limit, freezer.ErrTimeout)
	defer cancel()
	var takes time.Duration
	r.Do(func(w *World) {
		takes = w.CopyTime
		w.Frozen = ids
		for _, id := range ids {
			if c := w.Containers[id]; c == nil || c.State != pod.Running {
				err = fmt.Errorf("freezing: %s has no cgroup", id)
			}
		}
	})
	defer r.Do(func(w *World) { w.Frozen = nil })
	if err != nil {
		return err
	}
	if !sleep.For(ctx, takes) {
		return context.Cause(ctx)
	}
	return work(ctx)
}
