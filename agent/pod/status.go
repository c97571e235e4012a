package pod

import (
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"

	"berth/specs"
	"berth/specs/kruise"
)

const (
	reasonCreating     = "ContainerCreating"
	reasonInitializing = "PodInitializing"
)

// report sends the pod's status to the Services and then to the agent, so that no rollout counts on a pod that gets no
// traffic. certain says that the worker knows all of the pod's containers. Without that, the phase is never terminal.
func (w *worker) report(ctx context.Context, certain bool) {
	for _, c := range w.containers {
		w.syncProbes(ctx, c)
	}
	if w.recovered || specs.IsTerminal(w.pod) || specs.IsTerminal(w.reported()) {
		return
	}
	now := w.node.Now()
	status := w.status(now, certain)
	at := slices.IndexFunc(status.Conditions, func(c corev1.PodCondition) bool { return c.Type == corev1.PodReady })
	ready := &status.Conditions[at]
	isReady, wasReady := ready.Status == corev1.ConditionTrue, specs.IsReady(w.reported())
	_, err := w.route(ctx, isReady)
	if ctx.Err() != nil {
		return
	}
	if err != nil && isReady && !wasReady {
		*ready = w.condition(now, corev1.PodReady, false, "NotInService", err.Error())
	}
	if equality.Semantic.DeepEqual(status, w.last.Status) {
		return
	}
	// An in-place update restarts minReadySeconds, even if it restarted no container.
	if !wasReady || kruise.IsUpdating(w.pod) && status.ObservedGeneration != w.last.Status.ObservedGeneration {
		w.last.ReadySince = now.Elapsed // it has a meaning only while the pod is ready
	}
	w.last.Status = status
	w.node.Report(w.last)
}

// reported returns a pod that has only the last reported status.
func (w *worker) reported() *corev1.Pod { return &corev1.Pod{Status: w.last.Status} }

func (w *worker) podIP() string {
	if w.sandbox != nil {
		return w.sandbox.IP
	}
	return w.last.Status.PodIP
}

func (w *worker) status(now specs.Now, certain bool) corev1.PodStatus {
	was := w.last.Status
	status := corev1.PodStatus{
		ObservedGeneration: w.pod.Generation,
		Phase:              w.phase(certain),
		QOSClass:           specs.QOSClass(&w.pod.Spec),
		StartTime:          was.StartTime,
		PodIP:              was.PodIP,
		PodIPs:             was.PodIPs,
		HostIP:             was.HostIP,
		HostIPs:            was.HostIPs,
	}
	if w.termination != nil && status.Phase == corev1.PodFailed {
		status.Reason, status.Message = w.termination.Reason, w.termination.Message
	}
	if status.StartTime == nil {
		status.StartTime = new(now.Timestamp())
	}
	if sandbox := w.sandbox; sandbox != nil {
		status.PodIP, status.PodIPs = sandbox.IP, []corev1.PodIP{{IP: sandbox.IP}}
		status.HostIP, status.HostIPs = sandbox.HostIP, []corev1.HostIP{{IP: sandbox.HostIP}}
	}
	var unready, incomplete []string
	initProgress := w.initProgress()
	everBegun := w.anyContainer(func(c *container) bool { return c.role == regular && c.attempt != nil })
	for i, c := range w.containers {
		if c.role == ephemeral {
			status.EphemeralContainerStatuses = append(status.EphemeralContainerStatuses, w.ephemeralStatus(c))
			continue
		}
		own := w.containerStatus(c, i < initProgress)
		if c.role == regular {
			status.ContainerStatuses = append(status.ContainerStatuses, own)
		} else {
			status.InitContainerStatuses = append(status.InitContainerStatuses, own)
		}
		if c.role != regular && i >= initProgress && !everBegun {
			incomplete = append(incomplete, c.spec.Name)
		}
		if !own.Ready && c.role != initContainer {
			unready = append(unready, c.spec.Name)
		}
	}
	// The kubelet keeps only init containers in the order of the spec.
	byName := func(a, b corev1.ContainerStatus) int { return strings.Compare(a.Name, b.Name) }
	slices.SortFunc(status.ContainerStatuses, byName)
	slices.SortFunc(status.EphemeralContainerStatuses, byName)
	status.Conditions = w.conditions(now, status.Phase, unready, incomplete)
	return status
}

func (w *worker) conditions(now specs.Now, phase corev1.PodPhase, unready, incomplete []string) []corev1.PodCondition {
	reason, message := "ContainersNotReady", fmt.Sprintf("containers with unready status: %v", unready)
	terminal := true
	switch phase {
	case corev1.PodSucceeded:
		reason, message = "PodCompleted", ""
	case corev1.PodFailed:
		reason, message = "PodFailed", ""
	default:
		terminal = false
	}
	var all []corev1.PodCondition
	ready := len(unready) == 0
	whyNot, detail := reason, message
	if w.hasInPlaceGate() {
		closed, why := w.inPlaceGate()
		all = append(all, w.condition(now, kruise.InPlaceGate, closed == "", closed, why))
		if ready && closed != "" {
			ready = false
			whyNot, detail = "ReadinessGatesNotReady", "the pod is being updated in place"
		}
	}
	if ready && w.termination != nil { // it gets no traffic, and no deletionTimestamp tells its owner so
		ready = false
		whyNot, detail = w.termination.Reason, w.termination.Message
	}
	if phase == corev1.PodFailed && w.halting.Load() { // a Job's failure policy can ask for this condition
		disrupted := w.condition(now, corev1.DisruptionTarget, true, "", "")
		disrupted.Reason = corev1.PodReasonTerminationByKubelet
		disrupted.Message = "The pod was stopped because the host is shutting down"
		all = append(all, disrupted)
	}
	uninitialized := fmt.Sprintf("containers with incomplete status: %v", incomplete)
	return append(all,
		w.condition(now, corev1.PodReadyToStartContainers, w.sandbox != nil && !terminal, "", ""),
		w.condition(now, corev1.PodInitialized, len(incomplete) == 0, "ContainersNotInitialized", uninitialized),
		w.condition(now, corev1.PodReady, ready, whyNot, detail),
		w.condition(now, corev1.ContainersReady, len(unready) == 0, reason, message),
		w.condition(now, corev1.PodScheduled, w.unschedulable == "", corev1.PodReasonUnschedulable, w.unschedulable),
	)
}

func (w *worker) condition(
	now specs.Now, kind corev1.PodConditionType, holds bool, reason, message string,
) corev1.PodCondition {
	c := corev1.PodCondition{Type: kind, Status: corev1.ConditionTrue, LastTransitionTime: now.Timestamp()}
	if !holds {
		c.Status, c.Reason, c.Message = corev1.ConditionFalse, reason, message
	}
	if old := specs.PodCondition(w.reported(), kind); old.Status == c.Status {
		c.LastTransitionTime = old.LastTransitionTime
	}
	return c
}

func (w *worker) phase(certain bool) corev1.PodPhase {
	switch {
	case w.anyContainer(func(c *container) bool { return c.attempt != nil && c.attempt.unknown }):
		return corev1.PodUnknown
	case certain && w.allExited() && (w.terminating() || w.finished()):
		failed := func(c *container) bool {
			return c.role == regular && (c.attempt == nil || c.attempt.exit.ExitCode != 0)
		}
		if w.termination != nil || w.anyContainer(failed) {
			return corev1.PodFailed
		}
		return corev1.PodSucceeded
	case w.anyContainer(func(c *container) bool { return c.role == regular && c.attempt == nil }):
		return corev1.PodPending
	default:
		return corev1.PodRunning
	}
}

// containerStatus is a container as the API shows it. passed says that the pod's initialization has gone beyond it.
func (w *worker) containerStatus(c *container, passed bool) corev1.ContainerStatus {
	status := corev1.ContainerStatus{Name: c.spec.Name, Image: c.spec.Image, Ready: c.ready(), Started: new(c.started())}
	a := c.attempt
	switch {
	case a != nil:
	case c.role == initContainer && passed: // the store was lost, and with it the record of this attempt
		status.Ready = true
		status.State.Terminated = &corev1.ContainerStateTerminated{Reason: "Completed"}
		return status
	case w.unschedulable != "":
		status.State.Waiting = &corev1.ContainerStateWaiting{Reason: string(corev1.PodPending), Message: w.unschedulable}
		return status
	case c.waiting != nil:
		status.State.Waiting = c.waiting
		return status
	default:
		status.State.Waiting = &corev1.ContainerStateWaiting{Reason: reasonCreating}
		if len(w.pod.Spec.InitContainers) > 0 {
			status.State.Waiting.Reason = reasonInitializing
		}
		return status
	}
	status.ContainerID = idScheme + a.id
	status.RestartCount = a.number
	status.Image, status.ImageID = a.image, a.imageID
	status.LastTerminationState.Terminated = c.previous
	switch {
	case a.exit == nil:
		status.State.Running = &corev1.ContainerStateRunning{StartedAt: a.startedAt}
	case c.waiting == nil || w.terminating() || w.done(c) || w.finished():
		status.State.Terminated = a.exit
	default:
		status.State.Waiting, status.LastTerminationState.Terminated = c.waiting, a.exit
	}
	return status
}
