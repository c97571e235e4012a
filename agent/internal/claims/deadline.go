package claims

import (
	"sync"
	"time"

	"berth/specs"
)

// postponingDeadline keeps a workload's progress deadline from passing during some work. If that succeeds,
// the new pod has the whole deadline.
func (c *Controller) postponingDeadline(workload specs.Object, work func() error) error {
	seconds, hasDeadline := specs.ProgressDeadlineOf(workload)
	if !hasDeadline {
		return work()
	}
	postpone := func() {
		now := c.store.Now().Elapsed
		_ = c.edit(workload, func(r *specs.Record) { r.Progressed = now }) // or else the copy counts
	}
	var postponing sync.WaitGroup
	defer postponing.Wait()
	done := make(chan struct{})
	defer close(done)
	postponing.Go(func() {
		for {
			select {
			case <-done:
				return
			case <-time.After(max(time.Duration(seconds)*time.Second/4, time.Second)):
				postpone()
			}
		}
	})
	err := work()
	if err == nil {
		postpone()
	}
	return err
}
