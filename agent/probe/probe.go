// Package probe decides whether a container has started, is alive and is ready, by trying it on a schedule.
package probe

import (
	"context"
	"errors"
	"time"

	corev1 "k8s.io/api/core/v1"

	"berth/internal/sleep"
)

// ErrInconclusive is returned by a check that could not be made, for example because containerd is unavailable. It says
// nothing about the container, so it changes nothing.
var ErrInconclusive = errors.New("the probe could not be run")

// ErrCannotProbe is wrapped by a check that does not suit its container, as with a command that the image lacks,
// or whose answer breaks off. As under the kubelet it is reported, but changes nothing.
var ErrCannotProbe = errors.New("it cannot be tried")

// Check tries a container once. It returns nil if the container passes.
type Check func(context.Context) error

// Prober probes one attempt of one container.
type Prober struct {
	Spec  *corev1.Probe
	Check Check
	// Ready is what is known of the container at the start, and Age how long it has run by then.
	Ready bool
	Age   time.Duration
	// Changed is called when the result changes, and Failed for each failure that counts.
	Changed func(ready bool)
	Failed  func(error)
}

// Run probes for readiness until ctx ends.
//
// Until the container first passes, it is tried on a quick back-off that grows
// to the period, so that one which starts in 50 ms is not kept waiting for 10 s.
// Only one failure in each period counts, as if there had been no other tries.
func (p Prober) Run(ctx context.Context) {
	period := seconds(p.Spec.PeriodSeconds)
	interval, wait := period, time.Duration(0)
	if !p.Ready {
		interval, wait = p.firstInterval(), seconds(p.Spec.InitialDelaySeconds)-p.Age
	}
	timer := time.NewTimer(wait)
	defer timer.Stop()

	countFrom := time.Now().Add(max(wait, 0) + period)
	var streak int32 // consecutive results that contradict p.Ready
	for {
		select {
		case <-ctx.Done():
			return
		case <-timer.C:
		}
		began := time.Now()
		err := p.try(ctx)
		switch passed := err == nil; {
		case ctx.Err() != nil:
			return
		case errors.Is(err, ErrInconclusive), errors.Is(err, ErrCannotProbe):
		case passed == p.Ready:
			streak = 0
		default:
			streak++
			if streak >= p.threshold() {
				p.Ready, streak = passed, 0
				p.Changed(passed)
			}
		}
		if err == nil {
			interval = period
		} else if !errors.Is(err, ErrInconclusive) && (interval == period || !began.Before(countFrom)) {
			countFrom = began.Add(period)
			p.Failed(err)
		}
		if (err == nil) == p.Ready && interval == period && p.Spec.Exec == nil {
			// Probes with an unchanged result are aligned to the period. An idle agent then wakes once for all of them,
			// and replicas that recover together are noticed together. Commands cost too much to be run all at once.
			began = began.Truncate(period)
		}
		timer.Reset(min(interval-time.Since(began), interval))
		interval = min(interval+interval/2, period)
	}
}

// AwaitStartup reports whether the container passes before it has used up its failures.
func (p Prober) AwaitStartup(ctx context.Context) (passed bool) {
	ctx, done := context.WithCancel(ctx)
	defer done()
	failed, left := p.Failed, p.Spec.FailureThreshold
	p.Ready = false
	p.Changed = func(bool) {
		passed = true
		done()
	}
	p.Failed = func(err error) {
		failed(err)
		if errors.Is(err, ErrCannotProbe) {
			return
		}
		left--
		if left == 0 {
			done()
		}
	}
	p.Run(ctx)
	return passed
}

// AwaitFailure assumes that the container is alive, and probes until it is not or ctx ends. It reports whether
// the probe failed. The first try comes no sooner than a period after the container's start: servers with no
// initial delay rely on that.
func (p Prober) AwaitFailure(ctx context.Context) (failed bool) {
	ctx, done := context.WithCancel(ctx)
	defer done()
	if !sleep.For(ctx, seconds(max(p.Spec.InitialDelaySeconds, p.Spec.PeriodSeconds))-p.Age) {
		return false
	}
	p.Ready = true
	p.Changed = func(bool) {
		failed = true
		done()
	}
	p.Run(ctx)
	return failed
}

func (p Prober) try(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, seconds(p.Spec.TimeoutSeconds))
	defer cancel()
	return p.Check(ctx)
}

// threshold is how many consecutive results change the container's state.
func (p Prober) threshold() int32 {
	if p.Ready {
		return p.Spec.FailureThreshold
	}
	return p.Spec.SuccessThreshold
}

// firstInterval is longer for a command, which costs a third of a container start.
func (p Prober) firstInterval() time.Duration {
	if p.Spec.Exec != nil {
		return 100 * time.Millisecond
	}
	return 5 * time.Millisecond
}

func seconds(n int32) time.Duration { return time.Duration(n) * time.Second }
