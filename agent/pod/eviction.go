package pod

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"

	"berth/agent/internal/crilog"
	"berth/agent/internal/diskusage"
	"berth/internal/sleep"
	"berth/specs"
)

// A pod with limits on disk space is measured every measurePeriod, or less often if it has very many files.
const (
	measurePeriod    = 10 * time.Second
	maxMeasurePeriod = time.Minute
)

// LayerMeter is a Runtime that can measure what containers write.
type LayerMeter interface {
	// LayerUsage returns the bytes on disk of a container's writable layer.
	LayerUsage(ctx context.Context, id string) (int64, error)
}

// storageMonitor is what a worker shares with the goroutine that measures its pod.
type storageMonitor struct {
	stop     context.CancelFunc
	attempts atomic.Pointer[map[string]string] // the IDs of the running containers, by name
	exceeded atomic.Pointer[string]
}

// enforceStorageLimits evicts a pod that is over a limit on disk space. A pod without one is never measured.
// It does not rely on the store, which a pod that has filled the disk keeps from being written.
func (w *worker) enforceStorageLimits(ctx context.Context) {
	if w.terminating() || specs.IsTerminal(w.pod) || w.finished() {
		if w.storage != nil {
			w.storage.stop()
		}
		return
	}
	if w.storage == nil {
		if w.sandbox == nil || !hasStorageLimits(&w.pod.Spec) || slices.ContainsFunc(w.containers, predatesEviction) {
			return
		}
		w.startStorageMonitor(ctx)
	}
	w.storage.attempts.Store(new(w.runningAttempts()))
	if message := w.storage.exceeded.Load(); message != nil {
		request := specs.Termination{Reason: specs.ReasonEvicted, Message: *message, GraceSeconds: new(int64(1))}
		w.warn(request.Reason, request.Message)
		w.terminate(request)
		w.notify() // the next sync stops the pod
	}
}

// predatesEviction reports whether a container still runs from a release that evicted nothing. An upgrade must not end
// it, nor take its pod's emptyDirs.
func predatesEviction(c *container) bool { return c.attempt.mayBeAlive() && !c.attempt.evictable }

func (w *worker) runningAttempts() map[string]string {
	attempts := map[string]string{}
	for _, c := range w.containers {
		if c.attempt.mayBeAlive() {
			attempts[c.spec.Name] = c.attempt.id
		}
	}
	return attempts
}

func (w *worker) startStorageMonitor(ctx context.Context) {
	monitor, pod := &storageMonitor{}, w.pod
	monitor.attempts.Store(new(w.runningAttempts()))
	ctx, monitor.stop = context.WithCancel(ctx)
	w.storage = monitor
	w.goHelper(ctx, "measuring its use of the disk", func() { w.monitorStorage(ctx, pod, monitor) })
}

// monitorStorage returns once the pod is over a limit, or ctx has ended.
func (m *Manager) monitorStorage(ctx context.Context, pod *corev1.Pod, monitor *storageMonitor) {
	warned := false
	for pause := measurePeriod; ; {
		// The ticks are aligned, so that the agent wakes once for all pods and their probes.
		tick := time.Now().Add(pause).Truncate(measurePeriod)
		if !sleep.For(ctx, time.Until(tick)) {
			return
		}
		began := time.Now()
		usage, err := m.measureStorage(ctx, pod, *monitor.attempts.Load())
		pause = diskusage.Pause(time.Since(began), measurePeriod, maxMeasurePeriod)
		if message := exceededLimit(&pod.Spec, usage); message != "" {
			monitor.exceeded.Store(&message)
			return
		}
		if err != nil && !warned && ctx.Err() == nil {
			message := "Some files count toward no limit: " + err.Error()
			m.node.Event(pod, corev1.EventTypeWarning, "FailedDiskUsage", message)
		}
		warned = err != nil
	}
}

// measureStorage measures only what counts toward one of a pod's limits. What cannot be read counts as nothing.
func (m *Manager) measureStorage(
	ctx context.Context, pod *corev1.Pod, attempts map[string]string,
) (storageUsage, error) {
	usage := storageUsage{emptyDirs: map[string]int64{}, containers: map[string]int64{}}
	var errs []error
	podLimit := specs.PodStorageLimit(&pod.Spec)
	for _, v := range pod.Spec.Volumes {
		if own := sizeLimit(v); isDiskEmptyDir(v) && (!own.IsZero() || !podLimit.IsZero()) {
			used, err := diskusage.Of(ctx, m.volumes.EmptyDirPath(pod.UID, v.Name))
			usage.emptyDirs[v.Name] = used.Bytes
			errs = append(errs, err)
		}
	}
	if podLimit.IsZero() {
		return usage, errors.Join(errs...)
	}
	for name, id := range attempts {
		layer, layerErr := m.layerUsage(ctx, id)
		logs, logsErr := m.logs.usage(ctx, id)
		usage.containers[name] = layer + logs
		errs = append(errs, layerErr, logsErr)
	}
	return usage, errors.Join(errs...)
}

// layerUsage does not fail for a container that has just gone, nor while containerd is unavailable.
func (m *Manager) layerUsage(ctx context.Context, id string) (int64, error) {
	meter, ok := m.runtime.(LayerMeter)
	if !ok {
		return 0, errors.ErrUnsupported
	}
	used, err := meter.LayerUsage(ctx, id)
	if errors.Is(err, ErrNotFound) || errors.Is(err, ErrUnavailable) {
		return 0, nil
	}
	return used, err
}

// usage returns the bytes on disk of an attempt's files.
func (l Logs) usage(ctx context.Context, id string) (total int64, err error) {
	if log, err := os.Readlink(l.Path(id)); err == nil {
		total = crilog.Size(log)
	}
	folder := l.folder(podOfID(id))
	entries, err := os.ReadDir(folder)
	for _, entry := range entries {
		if !strings.HasPrefix(entry.Name(), id) {
			continue
		}
		used, failure := diskusage.Of(ctx, filepath.Join(folder, entry.Name()))
		total += used.Bytes
		err = errors.Join(err, failure)
	}
	return total, err
}
