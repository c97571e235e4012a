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

var (
	startup   = &probeKind{"Startup"}
	liveness  = &probeKind{"Liveness"}
	readiness = &probeKind{"Readiness"}
)

// syncProbes runs the probes that apply to a container now, and stops the others.
func (w *worker) syncProbes(ctx context.Context, c *container) {
	a := c.attempt
	if !a.mayBeAlive() || c.inPostStart() {
		return
	}
	staying := a.stop == nil && !w.terminating()
	started := c.started()
	w.syncProbe(ctx, c, startup, c.spec.StartupProbe, !started && staying)
	w.syncProbe(ctx, c, liveness, c.spec.LivenessProbe, started && staying && a.seemsToRun())
	w.syncProbe(ctx, c, readiness, c.spec.ReadinessProbe, started)
}

func (w *worker) syncProbe(ctx context.Context, c *container, kind *probeKind, spec *corev1.Probe, wanted bool) {
	a := c.attempt
	cancel, running := a.probes[kind]
	if running && !wanted {
		cancel()
		delete(a.probes, kind)
	}
	if running || !wanted || !isSet(spec) {
		return
	}
	if a.probes == nil {
		a.probes = map[*probeKind]context.CancelFunc{}
	}
	ctx, a.probes[kind] = context.WithCancel(ctx)
	pod, name := w.pod, c.spec.Name
	prober := probe.Prober{Spec: spec, Check: w.unlessFrozen(w.check(c, kind, spec)), Failed: func(err error) {
		outcome := " probe failed: "
		if errors.Is(err, probe.ErrCannotProbe) {
			outcome = " probe errored: "
		}
		w.node.Event(pod, corev1.EventTypeWarning, "Unhealthy", kind.name+outcome+err.Error())
	}}
	giveUp := func() {
		message := fmt.Sprintf("Container %s failed %s probe, will be restarted", name, strings.ToLower(kind.name))
		a.fault.CompareAndSwap(nil, &fault{message, spec.TerminationGracePeriodSeconds})
	}
	prober.Changed = func(ready bool) {
		a.ready.Store(ready)
		trySend(w.probed)
		w.notify()
	}
	since := a.since
	w.goHelper(ctx, "probing container "+name, func() {
		prober.Ready, prober.Age = a.ready.Load(), time.Since(since)
		switch {
		case kind == readiness:
			prober.Run(ctx)
		case kind == startup && prober.AwaitStartup(ctx):
			a.startedUp.Store(true)
		case kind == liveness && prober.AwaitFailure(ctx), kind == startup && ctx.Err() == nil:
			giveUp()
		}
		trySend(w.probed)
	})
}

func (w *worker) check(c *container, kind *probeKind, spec *corev1.Probe) probe.Check {
	if spec.Exec != nil {
		return w.execCheck(c, inputs.Literals(c.spec).ExpandAll(spec.Exec.Command))
	}
	return w.target(c, "ProbeWarning", kind.name+" probe warning: ").Probe(spec)
}

// target returns a container as a probe or a hook reaches it. Only its first warning becomes an event, so that a probe
// which passes leaves the node idle.
func (w *worker) target(c *container, reason, prefix string) probe.Target {
	pod := w.pod
	var once sync.Once
	return probe.Target{Container: c.spec, PodIP: w.podIP(), Warn: func(message string) {
		once.Do(func() { w.node.Event(pod, corev1.EventTypeWarning, reason, prefix+message) })
	}}
}

func (w *worker) execCheck(c *container, command []string) probe.Check {
	// A secret cannot be found again in what a command prints: it may be cut, encoded, or no longer in the store.
	config := specs.ConfigOfContainer(w.pod.Namespace, &w.pod.Spec, c.spec)
	hasSecrets := slices.ContainsFunc(config, func(key specs.Key) bool { return key.Kind == specs.Secrets })
	id := c.attempt.id
	return func(ctx context.Context) error {
		var output head
		code, err := w.runtime.Exec(ctx, id, Process{Command: command, Stdout: &output, Stderr: &output})
		switch {
		case errors.Is(err, ErrUnavailable):
			return probe.ErrInconclusive
		case errors.Is(err, context.DeadlineExceeded):
			return fmt.Errorf("command %q timed out", strings.Join(command, " "))
		case err != nil:
			return fmt.Errorf("%w: %w", probe.ErrCannotProbe, err)
		case code == 0:
			return nil
		case hasSecrets:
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
