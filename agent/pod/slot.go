package pod

import (
	"context"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"berth/specs"
)

// slot is one container of a pod's spec, through all its runs.
type slot struct {
	spec     *corev1.Container
	run      *run                             // the latest; nil before the first
	previous *corev1.ContainerStateTerminated // how the one before it ended
	// waiting says why no new run has begun, if one is due.
	waiting *corev1.ContainerStateWaiting

	image   imageWait
	crashes backoff
	crashed bool // it has ended before, lately: only the first restart is immediate
	setup   backoff
}

// run is one process of a slot, in a container of its own.
type run struct {
	id             string
	number         int32
	image, imageID string
	stopSignal     string
	startedAt      metav1.Time
	// since is when this agent started or first saw it, on the monotonic clock.
	since time.Time

	exit    *corev1.ContainerStateTerminated // nil until it is known to have ended
	unknown bool
	judged  bool // its exit has been counted towards the back-off

	ready     atomic.Bool // written by its probe
	stopProbe context.CancelFunc

	stopBegan time.Time
	sent      string // the last signal that it was given
}

func (r *run) mayBeAlive() bool { return r != nil && r.exit == nil }

func (r *run) end(code int32, reason, message string, at time.Time) {
	r.unknown = false
	r.exit = &corev1.ContainerStateTerminated{
		ExitCode: code, Reason: reason, Message: message,
		StartedAt: r.startedAt, FinishedAt: specs.Timestamp(at), ContainerID: idScheme + r.id,
	}
}

func resumeSlot(name string, statuses []corev1.ContainerStatus) *slot {
	s := &slot{crashes: kubeletBackoff, setup: quickBackoff, image: imageWait{failures: kubeletBackoff}}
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
			s.run.startedAt = running.StartedAt
			s.run.ready.Store(status.Ready)
		} else if s.run.exit == nil { // waiting to restart
			s.run.exit, s.previous = s.previous, nil
		}
	}
	return s
}

// begin makes a container the slot's latest run.
func (s *slot) begin(id string, note Note) {
	if s.run != nil {
		s.previous = s.run.exit
		s.run.endProbe()
	}
	s.waiting = nil
	s.run = &run{
		id: id, number: note.Attempt, image: note.Image, imageID: note.ImageID, stopSignal: note.StopSignal,
		startedAt: specs.Timestamp(*note.Started), since: time.Now(),
	}
}

func (r *run) endProbe() {
	if r.stopProbe != nil {
		r.stopProbe()
	}
}

// outdated reports whether the spec names another image than the latest run had.
func (s *slot) outdated() bool { return s.run != nil && s.run.image != s.spec.Image }

// done reports whether the slot has ended for good under a restart policy.
func (s *slot) done(policy corev1.RestartPolicy) bool {
	if s.run == nil || s.run.exit == nil || s.outdated() {
		return false
	}
	return policy == corev1.RestartPolicyNever || policy == corev1.RestartPolicyOnFailure && s.run.exit.ExitCode == 0
}

func (s *slot) wait(reason, message string) {
	s.waiting = &corev1.ContainerStateWaiting{Reason: reason, Message: message}
}
