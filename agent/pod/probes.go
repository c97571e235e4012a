package pod

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"

	"berth/agent/inputs"
	"berth/agent/probe"
	"berth/specs"
)

// maxOutput is how much of a command's output is kept, to say why it failed.
const maxOutput = 1 << 10

// probeKind is one of a container's three probes.
type probeKind struct{ name string }

var startup, liveness, readiness = &probeKind{"Startup"}, &probeKind{"Liveness"}, &probeKind{"Readiness"}

// syncProbes keeps those of a slot's probes going that have a say now.
func (w *worker) syncProbes(ctx context.Context, s *slot) {
	r := s.run
	if !r.mayBeAlive() || s.hooking() {
		return
	}
	staying, started := r.stop == nil && w.pod.DeletionTimestamp == nil, s.started()
	w.syncProbe(ctx, s, startup, s.spec.StartupProbe, !started && staying)
	w.syncProbe(ctx, s, liveness, s.spec.LivenessProbe, started && staying && r.seemsToRun())
	w.syncProbe(ctx, s, readiness, s.spec.ReadinessProbe, started)
}

func (w *worker) syncProbe(ctx context.Context, s *slot, kind *probeKind, spec *corev1.Probe, wanted bool) {
	r := s.run
	cancel, running := r.probes[kind]
	if running && !wanted {
		cancel()
		delete(r.probes, kind)
	}
	if running || !wanted || !isSet(spec) {
		return
	}
	if r.probes == nil {
		r.probes = map[*probeKind]context.CancelFunc{}
	}
	ctx, r.probes[kind] = context.WithCancel(ctx)
	pod, name := w.pod, s.spec.Name
	prober := probe.Prober{Spec: spec, Check: w.check(s, spec), Failed: func(err error) {
		w.node.Event(pod, corev1.EventTypeWarning, "Unhealthy", kind.name+" probe failed: "+err.Error())
	}}
	giveUp := func() {
		message := fmt.Sprintf("Container %s failed %s probe, will be restarted", name, strings.ToLower(kind.name))
		r.fault.CompareAndSwap(nil, &fault{message, spec.TerminationGracePeriodSeconds})
	}
	prober.Changed = func(ready bool) {
		r.ready.Store(ready)
		nudge(w.probed)
		w.poke()
	}
	since := r.since
	w.goHelper(ctx, "probing container "+name, func() {
		prober.Ready, prober.Age = r.ready.Load(), time.Since(since)
		switch {
		case kind == readiness:
			prober.Run(ctx)
		case kind == startup && prober.AwaitStartup(ctx):
			r.startedUp.Store(true)
		case kind == liveness && prober.AwaitFailure(ctx), kind == startup && ctx.Err() == nil:
			giveUp()
		}
		nudge(w.probed)
	})
}

func (w *worker) check(s *slot, spec *corev1.Probe) probe.Check {
	if spec.Exec != nil {
		return w.execCheck(s, inputs.Literals(s.spec).ExpandAll(spec.Exec.Command))
	}
	return probe.OverNetwork(spec, s.spec, w.podIP())
}

func (w *worker) execCheck(s *slot, command []string) probe.Check {
	// A secret cannot be found again in what a command prints: it may be cut, encoded, or no longer in the store.
	id, discreet := s.run.id, slices.ContainsFunc(specs.ConfigOfContainer(w.pod.Namespace, &w.pod.Spec, s.spec), func(key specs.Key) bool { return key.Kind == specs.Secrets })
	return func(ctx context.Context) error {
		var output head
		code, err := w.runtime.Exec(ctx, id, Process{Command: command, Stdout: &output, Stderr: &output})
		switch {
		case errors.Is(err, ErrUnavailable):
			return probe.ErrInconclusive
		case errors.Is(err, context.DeadlineExceeded):
			return fmt.Errorf("command %q timed out", strings.Join(command, " "))
		case err != nil:
			return fmt.Errorf("%w: %w", probe.ErrUnfit, err)
		case code == 0:
			return nil
		case discreet:
			return fmt.Errorf("exit code %d; its output is withheld, because the container has Secrets", code)
		}
		return errors.New(strings.TrimSpace(fmt.Sprintf("exit code %d\n%s", code, &output)))
	}
}

// head keeps the beginning of what two streams write.
type head struct {
	mu   sync.Mutex
	text []byte
}

func (h *head) Write(p []byte) (int, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.text = append(h.text, p[:min(len(p), maxOutput-len(h.text))]...)
	return len(p), nil
}

func (h *head) String() string {
	h.mu.Lock()
	defer h.mu.Unlock()
	return string(h.text)
}
