package pod

import (
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"

	"berth/specs"
)

// setupError is a failure before there was a process, with Kubernetes' reasons for it.
type setupError struct {
	waiting, event string
	error
}

// start moves a slot that has no process towards having one. As under the kubelet,
// the pod must first be let onto the host, then come its volumes, the image, and the container's settings.
func (w *worker) start(ctx context.Context, s *slot) {
	if !w.restartDue(s) {
		return
	}
	if !s.setup.due() {
		w.wakeAt(s.setup.until)
		return
	}
	if !w.admitted() {
		w.wakeAt(s.setup.fail())
		return
	}
	folders, err := w.prepareVolumes()
	if err == nil {
		if s.waiting != nil && s.waiting.Reason == reasonCreating {
			s.waiting = nil
		}
		if !w.imageReady(ctx, s) {
			return
		}
		err = w.launchInTurn(ctx, s, folders)
	}
	if refusal, ok := errors.AsType[*setupError](err); ok && ctx.Err() == nil {
		w.hold(s, refusal.waiting, refusal.event, refusal.Error())
		w.wakeAt(s.setup.fail())
	}
}

// admitted reports whether the pod has its claims and host ports, which a cluster's scheduler would see to.
func (w *worker) admitted() bool {
	obstacle := ""
	if w.sandbox == nil {
		err := w.claimsReady()
		if errors.Is(err, errBinding) {
			return false
		}
		if err == nil {
			err = w.traffic.Reserve(w.pod)
		}
		if err != nil {
			obstacle = err.Error()
		}
	}
	if obstacle != "" && obstacle != w.obstacle {
		w.warn("FailedScheduling", obstacle)
	}
	w.obstacle = obstacle
	return obstacle == ""
}

// errBinding is no obstacle to tell of: a claim will be bound as soon as the agent has looked for its data.
var errBinding = errors.New("a claim is being bound")

func unboundError(record specs.Record) error {
	claim := record.Object.(*corev1.PersistentVolumeClaim)
	switch {
	case len(claim.Status.Conditions) > 0:
		return fmt.Errorf("persistentvolumeclaim %q lacks its data; see 'berth status'", claim.Name)
	case record.Uninspected || specs.IsPlainFolder(claim):
		return errBinding
	}
	return fmt.Errorf("persistentvolumeclaim %q is not bound: no PersistentVolume matches it", claim.Name)
}

func (w *worker) claimsReady() error {
	own, _ := w.node.Get(w.key)
	for _, key := range specs.ClaimsOf(w.pod) {
		switch record, ok := w.node.Get(key); {
		case !ok:
			return fmt.Errorf("persistentvolumeclaim %q not found", key.Name)
		case record.Object.(*corev1.PersistentVolumeClaim).Status.Phase != corev1.ClaimBound:
			return unboundError(record)
		case own.Sequence <= record.Admitted:
		case record.Object.GetDeletionTimestamp() != nil:
			return fmt.Errorf("persistentvolumeclaim %q is being deleted", key.Name)
		default:
			return fmt.Errorf("persistentvolumeclaim %q is for one pod at a time, and another has it", key.Name)
		}
	}
	return nil
}

// ensureSandbox returns once the pod has an address, and the names of the Services.
func (w *worker) ensureSandbox(ctx context.Context) error {
	if w.sandbox != nil {
		return nil
	}
	sandbox, err := w.sandboxes.Ensure(w.pod)
	if err != nil {
		return &setupError{reasonCreating, "FailedCreatePodSandBox", err}
	}
	w.sandbox = &sandbox
	_, _ = w.route(ctx, false) // a failure shows in the pod's readiness
	return nil
}

// launchInTurn waits for the limit on parallel starts, unless the pod is to stop meanwhile.
func (w *worker) launchInTurn(ctx context.Context, s *slot, folders map[string]string) error {
	turn := w.starting.enqueue(w.workload())
	defer w.starting.release(turn)
	if !w.awaitTurn(ctx, turn) {
		return nil
	}
	return w.launch(ctx, s, folders)
}

func (w *worker) awaitTurn(ctx context.Context, turn *ticket) bool {
	for {
		select {
		case <-turn.admitted:
			return true
		case <-ctx.Done():
			return false
		case <-w.wake:
			w.wakeAt(time.Now()) // the round that it asks for follows this one
			record, exists := w.node.Get(w.key)
			if !exists || record.Object.GetDeletionTimestamp() != nil || w.halting.Load() {
				return false
			}
		}
	}
}

// launch makes a new container for a slot and starts it.
func (w *worker) launch(ctx context.Context, s *slot, folders map[string]string) error {
	if err := w.ensureSandbox(ctx); err != nil {
		return err
	}
	config, redact, err := w.configure(s, folders)
	if err != nil {
		w.logs.prune(w.uid, w.slots)
		return &setupError{"CreateContainerConfigError", "Failed", redact(err)}
	}

	w.ids.Insert(config.ID) // whatever comes of it, it will be looked at and cleaned up
	note, now := config.Note, w.node.Now()
	note.Started, note.Began = &now.Wall, now.Elapsed
	if err = w.runtime.Create(ctx, config); err == nil {
		err = w.runtime.Annotate(ctx, config.ID, note, nil)
	}
	if err != nil {
		w.doubt()
	}
	switch {
	case errors.Is(err, ErrUnavailable) || ctx.Err() != nil:
		return err
	case err != nil && !errors.Is(err, ErrCannotRun):
		s.image.forget() // it may be the image that is gone
		w.logs.prune(w.uid, w.slots)
		return &setupError{"CreateContainerError", "Failed", redact(err)}
	}

	s.begin(config.ID, note)
	s.run.noted = true
	s.setup.reset()
	s.image.forget()
	w.logs.prune(w.uid, w.slots)
	if err == nil {
		w.containers[config.ID] = Container{ID: config.ID, Labels: config.Labels, Note: &note, State: Running}
		w.tell("Created", "Created container: "+s.spec.Name)
		err = w.tryProcess(ctx, s)
	}
	if err != nil {
		w.failToStart(s, redact(err))
	}
	return nil
}

// startProcess starts a container that an earlier agent has made.
func (w *worker) startProcess(ctx context.Context, s *slot) {
	if err := w.tryProcess(ctx, s); err != nil {
		env, _ := w.environment(s.spec) // all that it lacks is left unredacted
		w.failToStart(s, errors.New(env.Redact(err.Error())))
	}
}

// tryProcess fails only if the process cannot be run.
func (w *worker) tryProcess(ctx context.Context, s *slot) error {
	s.run.unknown = true
	switch err := w.runtime.Start(ctx, s.run.id); {
	case err == nil:
		s.run.unknown = false
		w.tell("Started", "Started container "+s.spec.Name)
		if s.hooking() {
			w.poke()
		}
	case errors.Is(err, ErrCannotRun):
		return err
	default:
		w.doubt()
	}
	return nil
}

// failToStart counts a process that could not be run as one that crashed, as Kubernetes does.
func (w *worker) failToStart(s *slot, err error) {
	s.run.end(128, "StartError", err.Error(), time.Now())
	s.wait("RunContainerError", err.Error())
	w.warn("Failed", "Error: "+err.Error())
	w.doubt()
}
