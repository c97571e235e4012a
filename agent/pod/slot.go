package pod

import (
	"context"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"berth/specs"
)

// role is what a container is to its pod.
type role int

const (
	regular  role = iota
	preparer      // an init container that runs to its end
	sidecar       // an init container that runs on
)

// slot is one container of a pod's spec, through all its runs.
type slot struct {
	spec     *corev1.Container
	role     role
	run      *run                             // the latest; nil before the first
	previous *corev1.ContainerStateTerminated // how the one before it ended
	// waiting says why no new run has begun, if one is due.
	waiting *corev1.ContainerStateWaiting

	image     imageWait
	crashes   int // runs in a row that ended early
	restartAt time.Time
	setup     backoff
}

// run is one process of a slot, in a container of its own.
type run struct {
	id             string
	number         int32
	image, imageID string
	stopSignal     string
	startedAt      metav1.Time
	since          time.Time // its start, on the monotonic clock
	noted          bool      // what its container's note says has been taken in

	exit      *corev1.ContainerStateTerminated // nil until it is known to have ended
	unknown   bool
	kernel    State     // see Container.KernelState
	hungSince time.Time // zero while its shim answers
	judged    bool      // its exit has been counted towards the back-off

	postStart *hook
	hooked    bool
	// Its probes write these.
	startedUp, ready atomic.Bool
	fault            atomic.Pointer[fault]

	probes       map[*probeKind]context.CancelFunc
	stop         *stop    // nil until it is to be stopped
	killFailures []string // the last two that were warned of, since a signal's and a shim's can alternate
}

// fault is a reason to stop a run and to count it as failed, however it exits.
type fault struct {
	message      string
	graceSeconds *int64
}

func (r *run) mayBeAlive() bool { return r != nil && r.exit == nil }

// seemsToRun reports whether its shim, or failing that the kernel, last showed its process running.
func (r *run) seemsToRun() bool { return !r.unknown || r.kernel == Running }

func (r *run) succeeded() bool {
	return r != nil && r.exit != nil && r.exit.ExitCode == 0 && r.fault.Load() == nil
}

func (r *run) end(code int32, reason, message string, at time.Time) {
	r.unknown = false
	r.exit = &corev1.ContainerStateTerminated{
		ExitCode: code, Reason: reason, Message: message,
		StartedAt: r.startedAt, FinishedAt: specs.Timestamp(at), ContainerID: idScheme + r.id,
	}
	r.dismissHelpers()
}

func (r *run) endProbes() {
	for _, cancel := range r.probes {
		cancel()
	}
	r.probes = nil
}

func (r *run) dismissHelpers() {
	r.endProbes()
	r.postStart.abandon()
	if r.stop != nil {
		r.stop.preStop.abandon()
	}
}

func resumeSlot(name string, statuses []corev1.ContainerStatus) *slot {
	s := &slot{setup: quickBackoff, image: imageWait{failures: kubeletBackoff}}
	for _, status := range statuses {
		if status.Name != name {
			continue
		}
		s.waiting = status.State.Waiting
		if status.ContainerID == "" {
			continue
		}
		s.previous = status.LastTerminationState.Terminated
		s.run = &run{
			id: IDOf(status.ContainerID), number: status.RestartCount, image: status.Image, imageID: status.ImageID,
			since: time.Now(), exit: status.State.Terminated,
		}
		if running := status.State.Running; running != nil {
			s.run.startedAt, s.run.hooked = running.StartedAt, ptr.Deref(status.Started, false)
			s.run.startedUp.Store(s.run.hooked)
			s.run.ready.Store(status.Ready)
		} else if s.run.exit == nil { // waiting to restart
			s.run.exit, s.previous = s.previous, nil
		}
	}
	return s
}

// begin makes a container the slot's latest run.
func (s *slot) begin(id string, note Checkpoint) {
	if s.run != nil {
		s.previous = s.run.exit
		s.run.dismissHelpers()
	}
	s.waiting = nil
	s.run = &run{
		id: id, number: note.Attempt, image: note.Image, imageID: note.ImageID, stopSignal: note.StopSignal,
		startedAt: specs.Timestamp(*note.Started), since: time.Now(),
	}
}

// outdated reports whether the spec names another image than the latest run had.
// That is no reason to run an init container again that has done its work.
func (s *slot) outdated() bool {
	return s.run != nil && s.run.image != s.spec.Image && (s.role != preparer || !s.run.succeeded())
}

// hooking reports whether the latest run's postStart hook has yet to succeed.
func (s *slot) hooking() bool {
	return s.run.mayBeAlive() && !s.run.hooked && s.hooks().PostStart != nil
}

// started reports whether the latest run is alive, and past its postStart hook and its startup probe.
func (s *slot) started() bool {
	return s.run.mayBeAlive() && !s.hooking() && (!isSet(s.spec.StartupProbe) || s.run.startedUp.Load())
}

func (s *slot) ready() bool {
	if s.role == preparer {
		return s.run.succeeded()
	}
	r := s.run
	return s.started() && r.seemsToRun() && r.fault.Load() == nil && (s.spec.ReadinessProbe == nil || r.ready.Load())
}

// isSet is false for an empty probe too, which a pod that an earlier release stored may have.
func isSet(probe *corev1.Probe) bool {
	return probe != nil && probe.ProbeHandler != corev1.ProbeHandler{}
}

func (s *slot) hooks() corev1.Lifecycle { return ptr.Deref(s.spec.Lifecycle, corev1.Lifecycle{}) }

func (s *slot) wait(reason, message string) {
	s.waiting = &corev1.ContainerStateWaiting{Reason: reason, Message: message}
}

// hold says why a slot waits, with an event the first time.
func (w *worker) hold(s *slot, waiting, event, message string) {
	if s.waiting == nil || s.waiting.Reason != waiting || s.waiting.Message != message {
		w.warn(event, message)
	}
	s.wait(waiting, message)
}
