package agenttest

import (
	"context"
	"time"

	"berth/agent/pod"
)

// Usage implements api.Runtime. A running container takes a quarter of a core and 10 MiB.
func (r *Runtime) Usage(id string) (cpu time.Duration, memory int64, err error) {
	r.Do(func(w *World) {
		if c, ok := w.Containers[id]; ok && c.State == pod.Running && c.Note.Started != nil {
			cpu, memory = time.Since(*c.Note.Started)/4, 10<<20
		} else {
			err = pod.ErrNotFound
		}
	})
	return cpu, memory, err
}

// LayerUsage implements pod.LayerMeter.
func (r *Runtime) LayerUsage(ctx context.Context, id string) (used int64, err error) {
	r.before(ctx, "LayerUsage", pod.Container{ID: id})
	err = r.read(ctx, func(w *World) error {
		c, ok := w.Containers[id]
		if !ok {
			return pod.ErrNotFound
		}
		used = c.LayerBytes
		return nil
	})
	return used, err
}

// Pulls implements api.Runtime. The fake registry sends no bytes, so there is no progress to report.
func (r *Runtime) Pulls(func(name string, done, total int64)) {}
