package pod

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"berth/internal/sleep"
	"berth/specs"
)

const (
	// relistPeriod bounds the delay that a lost event can cause.
	relistPeriod   = 30 * time.Second
	reconnectDelay = 100 * time.Millisecond
)

// Follow passes the runtime's events to the workers until ctx ends, and reconnects when necessary.
//
// containerd does not replay missed events. So Follow subscribes first and then relists. It relists again after each
// reconnection, and periodically.
func (m *Manager) Follow(ctx context.Context) {
	connected := make(chan struct{}, 1)
	var watching sync.WaitGroup
	defer watching.Wait()
	watching.Go(func() { m.watch(ctx, connected) })

	timer := time.NewTimer(relistPeriod)
	defer timer.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-connected:
		case <-timer.C:
			m.resyncAll()
		}
		timer.Reset(relistPeriod)
		if err := m.relist(ctx); err != nil && ctx.Err() == nil {
			if !m.unavailable.Load() { // or else watch has logged the cause
				m.log.Error("cannot account for the node's containers", zap.Error(err))
			}
			if !m.hasSynced() {
				timer.Reset(time.Second)
			}
		}
	}
}

func (m *Manager) watch(ctx context.Context, connected chan<- struct{}) {
	for {
		err := m.runtime.Watch(ctx, func() {
			m.log.Info("connected to containerd")
			m.unavailable.Store(false)
			trySend(connected)
		}, m.containerChanged)
		if ctx.Err() == nil && !m.unavailable.Swap(true) {
			m.log.Warn("containerd is unavailable; pods keep running, but none can start or stop", zap.Error(err))
			m.notifyAll()
		}
		if !sleep.For(ctx, reconnectDelay) {
			return
		}
	}
}

func trySend(wake chan<- struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}

func (m *Manager) hasSynced() bool {
	select {
	case <-m.synced:
		return true
	default:
		return false
	}
}

// relist passes every container to its worker, recovers the pods that have no record, and removes the leftovers of
// pods that no longer exist.
func (m *Manager) relist(ctx context.Context) error {
	// The order matters: leftovers are listed before the records that would own them.
	sandboxes, sandboxErr := m.sandboxes.List()
	logs, logsErr := m.logs.list()
	onDisk, diskErr := Folders(m.volumes.Disk)
	inMemory, memoryErr := Folders(m.volumes.Memory)
	containers, err := m.runtime.List(ctx)
	if err != nil {
		return err
	}
	found := map[types.UID][]string{}
	var paused []types.UID
	for _, info := range containers {
		if uid := podOfID(info.ID); info.IsPause() {
			paused = append(paused, uid)
		} else {
			found[uid] = append(found[uid], info.ID)
		}
	}
	m.distribute(found)

	if !m.hasSynced() {
		if err := m.recoverOutcomes(ctx, logs); err != nil {
			return err
		}
	}
	generations := map[types.UID]int64{} // of the pods that have a record
	for _, record := range m.node.Pods() {
		generations[record.Object.GetUID()] = record.Object.GetGeneration()
	}
	errs := []error{sandboxErr, logsErr, diskErr, memoryErr}
	unrecovered := map[specs.Key]bool{}
	for _, info := range containers {
		uid := podOfID(info.ID)
		generation, recorded := generations[uid]
		if info.Note != nil && (!recorded || info.Note.Pod.Generation > generation) {
			recovered := false
			err := catch(m.log, zap.String("container", info.ID), func() (err error) {
				recovered, err = m.recoverOrphan(ctx, info.ID)
				return err
			})
			if errors.Is(err, ErrUnavailable) {
				return err
			}
			errs = append(errs, err)
			if err != nil && !recorded {
				unrecovered[specs.KeyOf(info.Note.Pod)] = true
			}
			if recovered {
				generations[uid] = info.Note.Pod.Generation
			}
		}
	}
	m.setUnrecovered(unrecovered)
	if !m.hasSynced() {
		if err := m.node.Accounted(func(uid types.UID) bool { return len(found[uid]) > 0 }); err != nil {
			return err
		}
		close(m.synced)
		m.distribute(found) // workers that woke before this could not act
	}

	isGone := func(uid types.UID) bool {
		_, recorded := generations[uid]
		return !recorded && len(found[uid]) == 0
	}
	for _, uid := range paused {
		if isGone(uid) {
			errs = append(errs, m.runtime.Remove(ctx, pauseID(uid)))
		}
	}
	for _, uid := range slices.Concat(sandboxes, logs, onDisk, inMemory) {
		if isGone(uid) {
			errs = append(errs, m.sandboxes.Remove(uid), m.volumes.Remove(uid), m.logs.remove(uid))
		}
	}
	return errors.Join(errs...)
}

func (m *Manager) distribute(found map[types.UID][]string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.found = found
	for uid, w := range m.workers {
		w.requestInspect(found[uid]...)
	}
}

// recoverOrphan handles a container whose pod has no record, or an outdated one. A container that has run is never
// removed: its pod is recovered without an owner, for a workload to adopt.
func (m *Manager) recoverOrphan(ctx context.Context, id string) (recovered bool, err error) {
	// A record is removed only after its containers. So if this container still exists, its pod did not just end.
	info, err := m.runtime.Inspect(ctx, id)
	switch {
	case errors.Is(err, ErrNotFound):
		return false, nil
	case err != nil:
		return false, err
	case info.Note.Started == nil:
		return false, m.runtime.Remove(ctx, id)
	}
	pod := info.Note.Pod.DeepCopy()
	// The phase is Running until the worker knows better, because a set with too many pods deletes Pending ones first.
	pod.Status = corev1.PodStatus{Phase: corev1.PodRunning}
	if err := m.node.Recover(ctx, pod); err != nil {
		return false, fmt.Errorf("recovering pod %s/%s: %w", pod.Namespace, pod.Name, err)
	}
	const message = "The store had no record of this pod; it was rebuilt from its containers"
	m.node.Event(pod, corev1.EventTypeWarning, "Recovered", message)
	return true, nil
}
