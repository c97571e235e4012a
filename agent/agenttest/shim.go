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

// joinShim puts a new container under the shim of a running one of its pod, if that answers.
func (w *World) joinShim(c *Container) {
	if !c.Config.ShareShim {
		return
	}
	c.ShimGroup = c.ID
	for _, other := range w.Containers {
		answers := !other.Hung && !other.ShimStopped
		if other.ShimGroup != "" && other.Note.Pod.UID == c.Note.Pod.UID && other.State == pod.Running && answers {
			c.ShimGroup = other.ShimGroup
		}
	}
}

// UnderShimOf returns a container and those that share its shim.
func (w *World) UnderShimOf(id string) (group []*Container) {
	c, ok := w.Containers[id]
	for _, other := range w.Containers {
		if other == c || ok && c.ShimGroup != "" && other.ShimGroup == c.ShimGroup {
			group = append(group, other)
		}
	}
	return group
}

// KillShim implements pod.ShimKiller.
func (r *Runtime) KillShim(ctx context.Context, id string) error {
	return r.write(ctx, id, func(w *World) error {
		for _, c := range w.UnderShimOf(id) {
			c.State, c.ExitCode, c.ExitedAt = pod.Absent, 0, time.Time{}
			c.Hung, c.ShimStopped = false, false
		}
		return nil
	})
}
