package pod

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"

	"berth/specs"
	"berth/specs/kruise"
)

const (
	reasonCreating     = "ContainerCreating"
	reasonInitializing = "PodInitializing"
)

// report tells the Services and then the agent the pod's status, so that no rollout counts on a pod that gets no
// traffic. certain says that the worker knows of every container there is, without which a pod cannot be called ended.
func (w *worker) report(ctx context.Context, certain bool) {
	for _, s := range w.slots {
		w.syncProbes(ctx, s)
	}
	if w.recovered || specs.IsTerminal(w.pod) || specs.IsTerminal(w.reported()) {
		return
	}
	now := w.node.Now()
	status := w.status(now, certain)
	ready := &status.Conditions[slices.IndexFunc(status.Conditions, func(c corev1.PodCondition) bool { return c.Type == corev1.PodReady })]
	isReady, wasReady := ready.Status == corev1.ConditionTrue, specs.IsReady(w.reported())
	if _, err := w.route(ctx, isReady); ctx.Err() != nil {
		return
	} else if err != nil && isReady && !wasReady {
		*ready = w.condition(now, corev1.PodReady, false, "NotInService", err.Error())
	}
	if equality.Semantic.DeepEqual(status, w.last.Status) {
		return
	}
	// An update in place starts minReadySeconds over, even one that restarted nothing.
	if !wasReady || kruise.IsUpdating(w.pod) && status.ObservedGeneration != w.last.Status.ObservedGeneration {
		w.last.ReadySince = now.Elapsed // it has a meaning only while the pod is ready
	}
	w.last.Status = status
	w.node.Report(w.last)
}

// reported is a pod with nothing but the last status that the agent was told.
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
		ObservedGeneration: w.pod.Generation, Phase: w.phase(certain), QOSClass: specs.QOSClass(&w.pod.Spec), StartTime: was.StartTime,
		PodIP: was.PodIP, PodIPs: was.PodIPs, HostIP: was.HostIP, HostIPs: was.HostIPs,
	}
	if status.StartTime == nil {
		status.StartTime = new(now.Timestamp())
	}
	if s := w.sandbox; s != nil {
		status.PodIP, status.PodIPs = s.IP, []corev1.PodIP{{IP: s.IP}}
		status.HostIP, status.HostIPs = s.HostIP, []corev1.HostIP{{IP: s.HostIP}}
	}
	var unready, incomplete []string
	frontier, everBegun := w.frontier(), w.some(func(s *slot) bool { return s.role == regular && s.run != nil })
	for i, s := range w.slots {
		container := w.containerStatus(s, i < frontier)
		if s.role == regular {
			status.ContainerStatuses = append(status.ContainerStatuses, container)
		} else if status.InitContainerStatuses = append(status.InitContainerStatuses, container); i >= frontier && !everBegun {
			incomplete = append(incomplete, s.spec.Name)
		}
		if !container.Ready && s.role != preparer {
			unready = append(unready, s.spec.Name)
		}
	}
	status.Conditions = w.conditions(now, status.Phase, unready, incomplete)
	return status
}

func (w *worker) conditions(now specs.Now, phase corev1.PodPhase, unready, incomplete []string) (all []corev1.PodCondition) {
	reason, message := "ContainersNotReady", fmt.Sprintf("containers with unready status: %v", unready)
	ended := true
	switch phase {
	case corev1.PodSucceeded:
		reason, message = "PodCompleted", ""
	case corev1.PodFailed:
		reason, message = "PodFailed", ""
	default:
		ended = false
	}
	ready, whyNot, detail := len(unready) == 0, reason, message
	if w.hasInPlaceGate() {
		closed, obstacle := w.inPlaceGate()
		all = append(all, w.condition(now, kruise.InPlaceGate, closed == "", closed, obstacle))
		if ready && closed != "" {
			ready, whyNot, detail = false, "ReadinessGatesNotReady", "the pod is being updated in place"
		}
	}
	return append(all,
		w.condition(now, corev1.PodReadyToStartContainers, w.sandbox != nil && !ended, "", ""),
		w.condition(now, corev1.PodInitialized, len(incomplete) == 0, "ContainersNotInitialized", fmt.Sprintf("containers with incomplete status: %v", incomplete)),
		w.condition(now, corev1.PodReady, ready, whyNot, detail),
		w.condition(now, corev1.ContainersReady, len(unready) == 0, reason, message),
		w.condition(now, corev1.PodScheduled, w.obstacle == "", corev1.PodReasonUnschedulable, w.obstacle),
	)
}

func (w *worker) condition(now specs.Now, kind corev1.PodConditionType, holds bool, reason, message string) corev1.PodCondition {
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
	case w.some(func(s *slot) bool { return s.run != nil && s.run.unknown }):
		return corev1.PodUnknown
	case certain && w.ended() && (w.pod.DeletionTimestamp != nil || w.finished()):
		if w.some(func(s *slot) bool { return s.role == regular && (s.run == nil || s.run.exit.ExitCode != 0) }) {
			return corev1.PodFailed
		}
		return corev1.PodSucceeded
	case w.some(func(s *slot) bool { return s.role == regular && s.run == nil }):
		return corev1.PodPending
	default:
		return corev1.PodRunning
	}
}

// containerStatus is a slot as the API shows it. passed says that the pod's initialization has gone beyond it.
func (w *worker) containerStatus(s *slot, passed bool) corev1.ContainerStatus {
	status := corev1.ContainerStatus{Name: s.spec.Name, Image: s.spec.Image, Ready: s.ready(), Started: new(s.started())}
	r := s.run
	switch {
	case r != nil:
	case s.role == preparer && passed: // the store was lost, and with it the record of this run
		status.Ready, status.State.Terminated = true, &corev1.ContainerStateTerminated{Reason: "Completed"}
		return status
	case w.obstacle != "":
		status.State.Waiting = &corev1.ContainerStateWaiting{Reason: string(corev1.PodPending), Message: w.obstacle}
		return status
	case s.waiting != nil:
		status.State.Waiting = s.waiting
		return status
	default:
		status.State.Waiting = (&corev1.ContainerStateWaiting{Reason: reasonCreating})
		if len(w.pod.Spec.InitContainers) > 0 {
			status.State.Waiting.Reason = reasonInitializing
		}
		return status
	}
	status.ContainerID, status.RestartCount, status.Image, status.ImageID = idScheme+r.id, r.number, r.image, r.imageID
	status.LastTerminationState.Terminated = s.previous
	switch {
	case r.exit == nil:
		status.State.Running = &corev1.ContainerStateRunning{StartedAt: r.startedAt}
	case s.waiting == nil || w.pod.DeletionTimestamp != nil || w.done(s) || w.finished():
		status.State.Terminated = r.exit
	default:
		status.State.Waiting, status.LastTerminationState.Terminated = s.waiting, r.exit
	}
	return status
}
