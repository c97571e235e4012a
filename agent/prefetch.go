package agent

import (
	"context"
	"sync"

	corev1 "k8s.io/api/core/v1"

	"berth/rollout"
	"berth/specs"
	"berth/store"
)

// prefetches pulls the images that workloads wait for before they roll. It belongs to the loop's goroutine.
type prefetches struct {
	running sync.WaitGroup
	jobs    map[specs.Key]prefetch // by workload
}

type prefetch struct {
	set    specs.Key
	cancel context.CancelFunc
}

// syncPrefetch starts or ends the pull for a workload that has changed or gone.
func (l *loop) syncPrefetch(ctx context.Context, key specs.Key) {
	var set specs.Key
	record, waiting := l.Store.Get(key)
	if waiting {
		set, waiting = rollout.AwaitedImages(record)
	}
	job, running := l.prefetches.jobs[key]
	if running && waiting && job.set == set {
		return
	}
	if running {
		job.cancel()
		delete(l.prefetches.jobs, key)
	}
	stored, ok := l.Store.Get(set)
	if !waiting || !ok {
		return
	}
	ctx, cancel := context.WithCancel(ctx)
	l.prefetches.jobs[key] = prefetch{set, cancel}
	spec, _ := specs.KeptPodSpecOf(stored.Object)
	template := &corev1.Pod{Spec: *spec}
	template.Namespace = key.Namespace
	l.prefetches.running.Go(func() {
		l.pods.Fetch(ctx, template, func(failure error) error {
			if failure != nil {
				l.node.Warn(record.Object, "FailedPull", failure.Error())
			}
			return l.Store.Update(func(tx *store.Tx) error {
				if record, ok := tx.Get(key); ok {
					rollout.Perform(tx, rollout.RecordPull(record, set, failure, tx.Now))
				}
				return nil
			})
		})
	})
}
