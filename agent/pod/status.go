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

// report tells the agent the pod's status if it has changed. certain says that
// the worker knows of every container there is, without which a pod cannot be called ended.
func (w *worker) report(ctx context.Context, certain bool) {
	for _, s := range w.slots {
		w.syncProbe(ctx, s)
	}
	if specs.IsTerminal(w.pod) || specs.IsTerminal(&corev1.Pod{Status: w.last.Status}) {
		return
	}
	now := w.node.Now()
	status := w.status(now, certain)
	if equality.Semantic.DeepEqual(status, w.last.Status) {
		return
	}
	// An update in place starts minReadySeconds over, even one that restarted nothing.
	if !specs.IsReady(&corev1.Pod{Status: w.last.Status}) || kruise.IsUpdating(w.pod) && status.ObservedGeneration != w.last.Status.ObservedGeneration {
		w.last.ReadySince = now.Elapsed // it has a meaning only while the pod is ready
	}
	w.last.Status = status
	w.node.Report(w.last)
}

func (w *worker) podIP() string {
	if w.sandbox != nil {
		return w.sandbox.IP
	}
	return w.last.Status.PodIP
}

func (w *worker) status(now specs.Now, certain bool) corev1.PodStatus {
	was := w.last.Status
	status := corev1.PodStatus{
		ObservedGeneration: w.pod.Generation, Phase: w.phase(certain), QOSClass: corev1.PodQOSBestEffort, StartTime: was.StartTime,
		PodIP: was.PodIP, PodIPs: was.PodIPs, HostIP: was.HostIP, HostIPs: was.HostIPs,
	}
	if status.StartTime == nil {
		status.StartTime = new(now.Timestamp())
	}
	if s := w.sandbox; s != nil {
		status.PodIP, status.PodIPs = s.IP, []corev1.PodIP{{IP: s.IP}}
		status.HostIP, status.HostIPs = s.HostIP, []corev1.HostIP{{IP: s.HostIP}}
	}
	var unready []string
	for _, s := range w.slots {
		container := s.status(w.pod.DeletionTimestamp != nil || s.done(w.pod.Spec.RestartPolicy))
		status.ContainerStatuses = append(status.ContainerStatuses, container)
		if !container.Ready {
			unready = append(unready, s.spec.Name)
		}
	}

	reason, message := "ContainersNotReady", fmt.Sprintf("containers with unready status: %v", unready)
	ended := true
	switch status.Phase {
	case corev1.PodSucceeded:
		reason, message = "PodCompleted", ""
	case corev1.PodFailed:
		reason, message = "PodFailed", ""
	default:
		ended = false
	}
	add := func(kind corev1.PodConditionType, holds bool, reason, message string) {
		c := corev1.PodCondition{Type: kind, Status: corev1.ConditionTrue, LastTransitionTime: now.Timestamp()}
		if !holds {
			c.Status, c.Reason, c.Message = corev1.ConditionFalse, reason, message
		}
		if i := slices.IndexFunc(was.Conditions, func(old corev1.PodCondition) bool { return old.Type == kind && old.Status == c.Status }); i >= 0 {
			c.LastTransitionTime = was.Conditions[i].LastTransitionTime
		}
		status.Conditions = append(status.Conditions, c)
	}
	ready, whyNot, detail := len(unready) == 0, reason, message
	if w.hasInPlaceGate() {
		closed, obstacle := w.inPlaceGate()
		add(kruise.InPlaceGate, closed == "", closed, obstacle)
		if ready && closed != "" {
			ready, whyNot, detail = false, "ReadinessGatesNotReady", "the pod is being updated in place"
		}
	}
	add(corev1.PodReadyToStartContainers, w.sandbox != nil && !ended, "", "")
	add(corev1.PodInitialized, true, "", "")
	add(corev1.PodReady, ready, whyNot, detail)
	add(corev1.ContainersReady, len(unready) == 0, reason, message)
	add(corev1.PodScheduled, true, "", "")
	return status
}

func (w *worker) phase(certain bool) corev1.PodPhase {
	some := func(holds func(*slot) bool) bool { return slices.ContainsFunc(w.slots, holds) }
	finished := w.pod.DeletionTimestamp != nil || !some(func(s *slot) bool { return !s.done(w.pod.Spec.RestartPolicy) })
	switch {
	case some(func(s *slot) bool { return s.run != nil && s.run.unknown }):
		return corev1.PodUnknown
	case certain && finished && w.ended():
		if some(func(s *slot) bool { return s.run == nil || s.run.exit.ExitCode != 0 }) {
			return corev1.PodFailed
		}
		return corev1.PodSucceeded
	case some(func(s *slot) bool { return s.run == nil }):
		return corev1.PodPending
	default:
		return corev1.PodRunning
	}
}

// status is a slot as the API shows it. final says that it will not run again.
func (s *slot) status(final bool) corev1.ContainerStatus {
	status := corev1.ContainerStatus{Name: s.spec.Name, Image: s.spec.Image, Ready: s.ready(), Started: new(s.run.mayBeAlive())}
	r := s.run
	if r == nil {
		if status.State.Waiting = s.waiting; s.waiting == nil {
			status.State.Waiting = &corev1.ContainerStateWaiting{Reason: "ContainerCreating"}
		}
		return status
	}
	status.ContainerID, status.RestartCount, status.Image, status.ImageID = idScheme+r.id, r.number, r.image, r.imageID
	status.LastTerminationState.Terminated = s.previous
	switch {
	case r.exit == nil:
		status.State.Running = &corev1.ContainerStateRunning{StartedAt: r.startedAt}
	case final || s.waiting == nil:
		status.State.Terminated = r.exit
	default:
		status.State.Waiting, status.LastTerminationState.Terminated = s.waiting, r.exit
	}
	return status
}
