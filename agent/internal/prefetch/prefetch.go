// Package prefetch pulls the images that workloads wait for before they roll out. See specs.PullFirstAnnotation.
package prefetch

import (
	"context"
	"sync"

	corev1 "k8s.io/api/core/v1"

	"berth/agent/internal/changefeed"
	"berth/rollout"
	"berth/specs"
	"berth/store"
)

// Puller pulls a pod's images until it succeeds or ctx ends, and reports the result of each attempt.
type Puller interface {
	Fetch(ctx context.Context, pod *corev1.Pod, report func(failure error) error)
}

// Recorder records warning events.
type Recorder interface {
	Warn(about specs.Object, reason, message string)
}

// Prefetcher runs at most one pull for each workload.
type Prefetcher struct {
	store    *store.Store
	puller   Puller
	recorder Recorder
	running  sync.WaitGroup
	pulls    map[specs.Key]pull // by workload
}

type pull struct {
	revision specs.Key
	cancel   context.CancelFunc
}

// New returns a prefetcher with no pulls.
func New(objects *store.Store, puller Puller, recorder Recorder) *Prefetcher {
	return &Prefetcher{store: objects, puller: puller, recorder: recorder, pulls: map[specs.Key]pull{}}
}

// Notify implements changefeed.Subscriber. The pulls that it starts end with ctx.
func (p *Prefetcher) Notify(ctx context.Context, batch changefeed.Batch) {
	batch.Each(func(change store.Change) {
		if change.Key.Kind.Supports(specs.PullFirstAnnotation) {
			p.sync(ctx, change.Key)
		}
	})
}

// Wait returns when all pulls have ended. Notify must not be called any more.
func (p *Prefetcher) Wait() { p.running.Wait() }

// sync starts or cancels the pull for a workload that has changed or is gone.
func (p *Prefetcher) sync(ctx context.Context, key specs.Key) {
	var revision specs.Key
	workload, waiting := p.store.Get(key)
	if waiting {
		revision, waiting = rollout.AwaitedImages(workload)
	}
	current, running := p.pulls[key]
	if running && waiting && current.revision == revision {
		return
	}
	if running {
		current.cancel()
		delete(p.pulls, key)
	}
	stored, ok := p.store.Get(revision)
	if !waiting || !ok {
		return
	}
	ctx, cancel := context.WithCancel(ctx)
	p.pulls[key] = pull{revision, cancel}
	spec, _ := specs.KeptPodSpecOf(stored.Object)
	template := &corev1.Pod{Spec: *spec}
	template.Namespace = key.Namespace
	p.running.Go(func() {
		p.puller.Fetch(ctx, template, func(failure error) error { return p.record(workload.Object, revision, failure) })
	})
}

// record stores the result of an attempt in the workload's status.
func (p *Prefetcher) record(workload specs.Object, revision specs.Key, failure error) error {
	if failure != nil {
		p.recorder.Warn(workload, "FailedPull", failure.Error())
	}
	return p.store.Update(func(tx *store.Tx) error {
		if record, ok := tx.Get(specs.KeyOf(workload)); ok {
			rollout.Perform(tx, rollout.RecordPull(record, revision, failure, tx.Now))
		}
		return nil
	})
}
