package pod

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"berth/agent/probe"
)

// syncProbe keeps a probe going for as long as a slot's process may be alive.
func (w *worker) syncProbe(ctx context.Context, s *slot) {
	r, spec := s.run, s.spec.ReadinessProbe
	switch {
	case r == nil || spec == nil:
		return
	case !r.mayBeAlive():
		r.endProbe()
		return
	case r.stopProbe != nil:
		return
	}
	check := probe.OverNetwork(spec, s.spec, w.podIP())
	if spec.Exec != nil {
		_, defined := environment(s.spec, "")
		check = w.execCheck(r.id, expandAll(spec.Exec.Command, defined))
	}
	pod := w.pod
	prober := probe.Prober{
		Spec: spec, Check: check, Ready: r.ready.Load(), Age: time.Since(r.since),
		Changed: func(ready bool) {
			r.ready.Store(ready)
			w.poke()
		},
		Failed: func(err error) {
			w.node.Event(pod, corev1.EventTypeWarning, "Unhealthy", "Readiness probe failed: "+err.Error())
		},
	}
	ctx, r.stopProbe = context.WithCancel(ctx)
	w.helpers.Go(func() { prober.Run(ctx) })
}

func (w *worker) execCheck(id string, command []string) probe.Check {
	return func(ctx context.Context) error {
		code, output, err := w.runtime.Exec(ctx, id, command)
		switch {
		case errors.Is(err, ErrAway):
			return probe.ErrInconclusive
		case errors.Is(err, context.DeadlineExceeded):
			return fmt.Errorf("command %q timed out", strings.Join(command, " "))
		case err != nil:
			return err
		case code != 0:
			return errors.New(strings.TrimSpace(fmt.Sprintf("exit code %d\n%s", code, output)))
		}
		return nil
	}
}

func (s *slot) ready() bool {
	r := s.run
	return r.mayBeAlive() && !r.unknown && (s.spec.ReadinessProbe == nil || r.ready.Load())
}
