package reset

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"berth/agent/pod"
)

// workers bounds the calls that containerd gets at once.
const workers = 8

// removeAll gives all of berth's containers their stop signal, and removes them when each has exited or its
// pod's grace period has passed.
func removeAll(ctx context.Context, runtime pod.Runtime) (int, error) {
	containers, err := runtime.List(ctx)
	if err != nil {
		return 0, err
	}
	pauses := slices.DeleteFunc(slices.Clone(containers), func(c pod.Container) bool { return !c.IsPause() })
	containers = slices.DeleteFunc(containers, func(c pod.Container) bool { return c.Note == nil }) // somebody else's
	// A container that cannot be signalled is killed when it is removed.
	_ = each(containers, func(c pod.Container) error {
		return runtime.Signal(ctx, c.ID, cmp.Or(c.Note.StopSignal, "SIGTERM"))
	})
	signalled := time.Now()
	// All end before any is removed, because a hung shim is not killed while a container runs under it.
	_ = each(containers, func(c pod.Container) error {
		grace := c.Note.Pod.Spec.TerminationGracePeriodSeconds
		seconds := ptr.Deref(grace, corev1.DefaultTerminationGracePeriodSeconds)
		return killAt(ctx, runtime, c.ID, signalled.Add(time.Duration(min(seconds, math.MaxInt32))*time.Second))
	})
	err = each(containers, func(c pod.Container) error {
		if err := runtime.Remove(ctx, c.ID); err != nil {
			return fmt.Errorf("removing container %s: %w", c.ID, err)
		}
		return nil
	})
	if err != nil {
		return len(containers), err
	}
	// These come last, because a pod's other containers die with them.
	return len(containers), each(pauses, func(c pod.Container) error { return runtime.Remove(ctx, c.ID) })
}

// killAt waits for a container's exit, and kills it at the deadline.
func killAt(ctx context.Context, runtime pod.Runtime, id string, deadline time.Time) error {
	for ; time.Now().Before(deadline); time.Sleep(100 * time.Millisecond) {
		c, err := runtime.Inspect(ctx, id)
		if err != nil || c.State != pod.Running && c.KernelState != pod.Running {
			return err
		}
	}
	return runtime.Signal(ctx, id, "SIGKILL")
}

func each(containers []pod.Container, do func(pod.Container) error) error {
	errs := make([]error, len(containers))
	semaphore := make(chan struct{}, workers)
	var working sync.WaitGroup
	for i, c := range containers {
		semaphore <- struct{}{}
		working.Go(func() {
			errs[i] = do(c)
			<-semaphore
		})
	}
	working.Wait()
	return errors.Join(errs...)
}
