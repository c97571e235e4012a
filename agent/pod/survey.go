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
)

const (
	// surveyPeriod bounds the delay that a lost event can cause.
	surveyPeriod   = 30 * time.Second
	reconnectDelay = 100 * time.Millisecond
)

// Follow keeps the workers informed of the runtime until ctx ends, and reconnects when it must.
//
// Events are not kept for those who were not listening. So it subscribes first
// and then lists everything, again after each reconnection, and again on a timer.
func (m *Manager) Follow(ctx context.Context) {
	connected := make(chan struct{}, 1)
	var watching sync.WaitGroup
	defer watching.Wait()
	watching.Go(func() { m.watch(ctx, connected) })

	timer := time.NewTimer(surveyPeriod)
	defer timer.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-connected:
		case <-timer.C:
			m.resyncAll()
		}
		timer.Reset(surveyPeriod)
		if err := m.survey(ctx); err != nil && ctx.Err() == nil {
			if !m.away.Load() { // or else it has been said
				m.log.Error("cannot account for the node's containers", zap.Error(err))
			}
			if !m.isSurveyed() {
				timer.Reset(time.Second)
			}
		}
	}
}

func (m *Manager) watch(ctx context.Context, connected chan<- struct{}) {
	for {
		err := m.runtime.Watch(ctx, func() {
			m.log.Info("connected to containerd")
			m.away.Store(false)
			nudge(connected)
		}, m.containerChanged)
		if ctx.Err() == nil && !m.away.Swap(true) {
			m.log.Warn("containerd is away; pods keep running, but none can start or stop", zap.Error(err))
			m.pokeAll()
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(reconnectDelay):
		}
	}
}

func nudge(wake chan<- struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}

func (m *Manager) isSurveyed() bool {
	select {
	case <-m.surveyed:
		return true
	default:
		return false
	}
}

// survey hands every container to its worker, gives a record to pods that have
// none, and removes what pods that no longer exist have left behind.
func (m *Manager) survey(ctx context.Context) error {
	// The order matters: remains are listed before the records that would claim them.
	sandboxes, sandboxErr := m.sandboxes.List()
	logs, logsErr := m.logs.list()
	onDisk, diskErr := Folders(m.volumes.Disk)
	inMemory, memoryErr := Folders(m.volumes.Memory)
	containers, err := m.runtime.List(ctx)
	if err != nil {
		return err
	}
	found := map[types.UID][]string{}
	for _, c := range containers {
		found[podOfID(c.ID)] = append(found[podOfID(c.ID)], c.ID)
	}
	m.distribute(found)

	generations := map[types.UID]int64{} // of the pods that have a record
	for _, record := range m.node.Pods() {
		generations[record.Object.GetUID()] = record.Object.GetGeneration()
	}
	errs := []error{sandboxErr, logsErr, diskErr, memoryErr}
	for _, c := range containers {
		uid := podOfID(c.ID)
		if generation, recorded := generations[uid]; c.Note != nil && (!recorded || c.Note.Pod.Generation > generation) {
			recovered := false
			err := contain(m.log, zap.String("container", c.ID), func() (err error) {
				recovered, err = m.takeIn(ctx, c.ID)
				return err
			})
			if errors.Is(err, ErrUnavailable) {
				return err
			}
			errs = append(errs, err)
			if recovered {
				generations[uid] = c.Note.Pod.Generation
			}
		}
	}
	if !m.isSurveyed() {
		if err := m.node.Accounted(func(uid types.UID) bool { return len(found[uid]) > 0 }); err != nil {
			return err
		}
		close(m.surveyed)
		m.distribute(found) // those that looked too early were not allowed to
	}

	for _, uid := range slices.Concat(sandboxes, logs, onDisk, inMemory) {
		if _, recorded := generations[uid]; !recorded && len(found[uid]) == 0 {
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
		w.look(found[uid]...)
	}
}

// takeIn deals with a container whose pod has no record, or an outdated one. One that has run is
// never removed: its pod comes back without an owner, for a workload to adopt.
func (m *Manager) takeIn(ctx context.Context, id string) (recovered bool, err error) {
	// A record goes only after its containers. So if this one is still there, its pod did not just end.
	c, err := m.runtime.Inspect(ctx, id)
	switch {
	case errors.Is(err, ErrNotFound):
		return false, nil
	case err != nil:
		return false, err
	case c.Note.Started == nil:
		return false, m.runtime.Remove(ctx, id)
	}
	pod := c.Note.Pod.DeepCopy()
	pod.Status = corev1.PodStatus{Phase: corev1.PodRunning} // until its worker knows better; a set with too many pods drops Pending ones first
	if err := m.node.Recover(ctx, pod); err != nil {
		return false, fmt.Errorf("recovering pod %s/%s: %w", pod.Namespace, pod.Name, err)
	}
	m.node.Event(pod, corev1.EventTypeWarning, "Recovered", "The store had no record of this pod; it was rebuilt from its containers")
	return true, nil
}
