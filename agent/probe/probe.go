// Package probe decides whether a container has started, is alive and is ready, by trying it on a schedule.
package probe

import (
	"context"
	"errors"
	"time"

	corev1 "k8s.io/api/core/v1"
)

// ErrInconclusive is returned by a check that could not be made, as when
// containerd is away. It says nothing about the container, so it changes nothing.
var ErrInconclusive = errors.New("the probe could not be run")

// ErrUnfit is wrapped by a check that does not suit its container, as with a command that the image lacks.
// As under the kubelet it is reported, but changes nothing.
var ErrUnfit = errors.New("it cannot be tried")

// Check tries a container once. It returns nil if the container passes.
type Check func(context.Context) error

// Prober probes one run of one container.
type Prober struct {
	Spec  *corev1.Probe
	Check Check
	// Ready is what is known of the container at the start, and Age how long it has run by then.
	Ready bool
	Age   time.Duration
	// Changed is called when the verdict changes, and Failed for each failure that counts.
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
	var streak int32 // results in a row that contradict the verdict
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
		case errors.Is(err, ErrInconclusive), errors.Is(err, ErrUnfit):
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
			// Probes that have nothing new to say keep in step. An idle agent then wakes once for all,
			// and replicas that recover together are seen to. Commands cost too much to be run all at once.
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
	p.Ready, p.Changed = false, func(bool) {
		passed = true
		done()
	}
	p.Failed = func(err error) {
		failed(err)
		if errors.Is(err, ErrUnfit) {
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

// AwaitFailure takes the container to be alive, and reports whether it has been found not to be.
// The first try comes no sooner than a period after its start: servers with no initial delay live on that.
func (p Prober) AwaitFailure(ctx context.Context) (failed bool) {
	ctx, done := context.WithCancel(ctx)
	defer done()
	select {
	case <-ctx.Done():
		return false
	case <-time.After(seconds(max(p.Spec.InitialDelaySeconds, p.Spec.PeriodSeconds)) - p.Age):
	}
	p.Ready, p.Changed = true, func(bool) {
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

// threshold is how many results in a row overturn the verdict.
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
