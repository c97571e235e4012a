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
	regular       role = iota
	initContainer      // an init container that runs to completion
	sidecar            // an init container that keeps running
	ephemeral          // added to a running pod, to debug it
)

// container is one container of a pod's spec, across all its attempts.
type container struct {
	spec     *corev1.Container
	role     role
	target   string                           // the container whose PID namespace an ephemeral one joins
	attempt  *attempt                         // the latest; nil before the first
	previous *corev1.ContainerStateTerminated // how the previous attempt ended
	// waiting says why no new attempt has begun, if one is due.
	waiting *corev1.ContainerStateWaiting

	image     imageWait
	crashes   int // consecutive attempts that ended early
	restartAt time.Time
	setup     backoff
}

// attempt is one start of a container. Each attempt has its own container in the runtime.
type attempt struct {
	id             string
	number         int32
	image, imageID string
	stopSignal     string
	evictable      bool // see Checkpoint.Evictable
	startedAt      metav1.Time
	since          time.Time // its start, on the monotonic clock
	restored       bool      // its checkpoint has been read

	exit        *corev1.ContainerStateTerminated // nil until it is known to have ended
	unknown     bool
	kernel      State     // see Container.KernelState
	hungSince   time.Time // zero while its shim answers
	exitCounted bool      // its exit has been counted towards the back-off

	postStart     *hook
	postStartDone bool // its postStart hook has succeeded
	// Its probes write these.
	startedUp, ready atomic.Bool
	fault            atomic.Pointer[fault]

	probes       map[*probeKind]context.CancelFunc
	stop         *stop    // nil until it is to be stopped
	killFailures []string // the last two warnings; a signal's and a shim's can alternate
}

// fault is a reason to stop an attempt and to count it as failed, whatever its exit code.
type fault struct {
	message      string
	graceSeconds *int64
}

func (a *attempt) mayBeAlive() bool { return a != nil && a.exit == nil }

// seemsToRun reports whether its shim, or failing that the kernel, last showed its process running.
func (a *attempt) seemsToRun() bool { return !a.unknown || a.kernel == Running }

func (a *attempt) succeeded() bool {
	return a != nil && a.exit != nil && a.exit.ExitCode == 0 && a.fault.Load() == nil
}

func (a *attempt) end(code int32, reason, message string, at time.Time) {
	a.unknown = false
	a.exit = &corev1.ContainerStateTerminated{
		ExitCode: code, Reason: reason, Message: message,
		StartedAt: a.startedAt, FinishedAt: specs.Timestamp(at), ContainerID: idScheme + a.id,
	}
	a.cancelHelpers()
}

func (a *attempt) stopProbes() {
	for _, cancel := range a.probes {
		cancel()
	}
	a.probes = nil
}

func (a *attempt) cancelHelpers() {
	a.stopProbes()
	a.postStart.abort()
	if a.stop != nil {
		a.stop.preStop.abort()
	}
}

func resumeContainer(name string, statuses []corev1.ContainerStatus) *container {
	c := &container{setup: quickBackoff, image: imageWait{failures: kubeletBackoff}}
	for _, status := range statuses {
		if status.Name != name {
			continue
		}
		c.waiting = status.State.Waiting
		if status.ContainerID == "" {
			continue
		}
		c.previous = status.LastTerminationState.Terminated
		c.attempt = &attempt{
			id:      IDOf(status.ContainerID),
			number:  status.RestartCount,
			image:   status.Image,
			imageID: status.ImageID,
			since:   time.Now(),
			exit:    status.State.Terminated,
		}
		if running := status.State.Running; running != nil {
			c.attempt.startedAt = running.StartedAt
			c.attempt.postStartDone = ptr.Deref(status.Started, false)
			c.attempt.startedUp.Store(c.attempt.postStartDone)
			c.attempt.ready.Store(status.Ready)
		} else if c.attempt.exit == nil { // waiting to restart
			c.attempt.exit, c.previous = c.previous, nil
		}
	}
	return c
}

// begin makes a container of the runtime the latest attempt.
func (c *container) begin(id string, checkpoint Checkpoint) {
	if c.attempt != nil {
		c.previous = c.attempt.exit
		c.attempt.cancelHelpers()
	}
	c.waiting = nil
	c.attempt = &attempt{
		id:         id,
		number:     checkpoint.Attempt,
		image:      checkpoint.Image,
		imageID:    checkpoint.ImageID,
		stopSignal: checkpoint.StopSignal,
		evictable:  checkpoint.Evictable,
		startedAt:  specs.Timestamp(*checkpoint.Started),
		since:      time.Now(),
	}
}

// outdated reports whether the spec names a different image than the latest attempt had. An init container that has
// succeeded is never outdated.
func (c *container) outdated() bool {
	return c.attempt != nil && c.attempt.image != c.spec.Image && (c.role != initContainer || !c.attempt.succeeded())
}

// inPostStart reports whether the latest attempt's postStart hook has yet to succeed.
func (c *container) inPostStart() bool {
	return c.attempt.mayBeAlive() && !c.attempt.postStartDone && c.hooks().PostStart != nil
}

// started reports whether the latest attempt is alive, and past its postStart hook and its startup probe.
func (c *container) started() bool {
	return c.attempt.mayBeAlive() && !c.inPostStart() && (!isSet(c.spec.StartupProbe) || c.attempt.startedUp.Load())
}

func (c *container) ready() bool {
	if c.role == initContainer {
		return c.attempt.succeeded()
	}
	a := c.attempt
	return c.started() && a.seemsToRun() && a.fault.Load() == nil && (c.spec.ReadinessProbe == nil || a.ready.Load())
}

// isSet is false for an empty probe too, which a pod that an earlier release stored may have.
func isSet(probe *corev1.Probe) bool {
	return probe != nil && probe.ProbeHandler != corev1.ProbeHandler{}
}

func (c *container) hooks() corev1.Lifecycle { return ptr.Deref(c.spec.Lifecycle, corev1.Lifecycle{}) }

func (c *container) wait(reason, message string) {
	c.waiting = &corev1.ContainerStateWaiting{Reason: reason, Message: message}
}

// setWaiting sets a container's waiting reason, and records a warning event if the reason or message is new.
func (w *worker) setWaiting(c *container, waiting, event, message string) {
	if c.waiting == nil || c.waiting.Reason != waiting || c.waiting.Message != message {
		w.warn(event, message)
	}
	c.wait(waiting, message)
}
