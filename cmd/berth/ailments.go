package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/fields"

	"berth/agent/client"
	"berth/rollout"
	"berth/specs"
	"berth/specs/kruise"
)

const (
	logLinesShown = 10
	logLineWidth  = 300
	maxLogBytes   = 1 << 20
)

// ailment is why a pod or a workload is not as it should be.
type ailment struct {
	obj specs.Object
	// container is empty if the fault is with none in particular.
	container      string
	reason, detail string
	// grave says that this is no part of an ordinary start.
	grave bool

	probe string
	log   []string
}

// identity is the same for the replicas of one fault, and for the states that it goes back and forth between.
func (a *ailment) identity() string {
	return a.container + " " + strings.NewReplacer("ImagePullBackOff", "ErrImagePull", "RunContainerError", "CrashLoopBackOff").Replace(a.reason)
}

// summary is the ailment in one line.
func (a *ailment) summary() string {
	if a.reason == notReady && a.probe != "" {
		return a.probe
	}
	return a.reason + ": " + oneLine(a.detail)
}

func oneLine(text string) string { return strings.Join(strings.Fields(text), " ") }

func (a *ailment) report() []string {
	lines := []string{fmt.Sprintf("%s: %s: %s", specs.Ref(a.obj), a.reason, oneLine(a.detail))}
	if a.probe != "" {
		lines = append(lines, "  "+a.probe)
	}
	if len(a.log) > 0 {
		lines = append(lines, fmt.Sprintf("  The log of %s ends:", a.container))
	}
	for _, line := range a.log {
		lines = append(lines, "    "+line)
	}
	return lines
}

// notReady is the reason of a container that runs and fails its probes.
const notReady = "NotReady"

// podAilment returns what is wrong with a pod, or nil if it is ready, done, going, or starting as any other.
func podAilment(pod *corev1.Pod) *ailment {
	if pod.DeletionTimestamp != nil || pod.Status.Phase == corev1.PodSucceeded || specs.IsReady(pod) {
		return nil
	}
	if pod.Status.Phase == corev1.PodUnknown {
		return &ailment{obj: pod, reason: "Unknown", detail: "containerd cannot say whether its containers run", grave: true}
	}
	if gate := specs.PodCondition(pod, kruise.InPlaceGate); gate.Reason != "" && gate.Reason != kruise.InPlaceReason {
		return &ailment{obj: pod, reason: gate.Reason, detail: gate.Message, grave: true}
	}
	var found []*ailment
	for _, status := range specs.AllStatuses(pod) {
		if a := containerAilment(status); a != nil {
			a.obj, a.container, a.grave = pod, status.Name, a.grave || specs.IsTerminal(pod)
			found = append(found, a)
		}
	}
	if ready := specs.PodCondition(pod, corev1.PodReady); ready.Reason == "NotInService" {
		found = append(found, &ailment{obj: pod, reason: ready.Reason, detail: ready.Message, grave: true})
	}
	return worst(found)
}

func containerAilment(status corev1.ContainerStatus) *ailment {
	waiting, last := cmp.Or(status.State.Waiting, &corev1.ContainerStateWaiting{}), status.LastTerminationState.Terminated
	ordinary := slices.Contains([]string{"ContainerCreating", "PodInitializing", "Pending"}, waiting.Reason)
	switch exit := status.State.Terminated; {
	case waiting.Reason == "CrashLoopBackOff" && last != nil:
		return &ailment{reason: waiting.Reason, detail: exitOf(status, last), grave: true}
	case waiting.Message != "":
		return &ailment{reason: waiting.Reason, detail: waiting.Message, grave: !ordinary}
	case exit != nil && exit.ExitCode != 0:
		return &ailment{reason: exit.Reason, detail: exitOf(status, exit)}
	case status.State.Running == nil || status.Ready:
		return nil
	case last != nil && last.ExitCode != 0:
		return &ailment{reason: notReady, detail: exitOf(status, last) + "; it runs again, and is not ready"}
	}
	return &ailment{reason: notReady, detail: "container " + status.Name + " runs, and is not ready"}
}

func exitOf(status corev1.ContainerStatus, exit *corev1.ContainerStateTerminated) string {
	text := fmt.Sprintf("container %s exited with code %d (%s)", status.Name, exit.ExitCode, exit.Reason)
	if status.RestartCount > 0 {
		text += ", after " + counted(int(status.RestartCount), "restart")
	}
	if exit.Message != "" {
		text += ": " + exit.Message
	}
	return text
}

func counted(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprint(n, " ", noun)
}

// worst returns the first that is grave, or else the first. They may be nil.
func worst(all []*ailment) *ailment {
	if i := slices.IndexFunc(all, func(a *ailment) bool { return a != nil && a.grave }); i >= 0 {
		return all[i]
	}
	return cmp.Or(all...)
}

func worstOf(pods []*corev1.Pod) *ailment {
	var all []*ailment
	for _, pod := range pods {
		all = append(all, podAilment(pod))
	}
	return worst(all)
}

// obstacle returns what keeps a workload from making its new pods, or nil.
func obstacle(obj specs.Object) *ailment {
	for _, c := range []*appsv1.DeploymentCondition{conditionOf(obj, rollout.ImagesPulled), conditionOf(obj, appsv1.DeploymentReplicaFailure)} {
		if c != nil && (c.Reason == "ErrImagePull" || c.Type == appsv1.DeploymentReplicaFailure) {
			return &ailment{obj: obj, reason: c.Reason, detail: c.Message, grave: true}
		}
	}
	return nil
}

// diagnose returns the worst ailment of a workload and its pods, with whatever else can be learnt about it.
func (s *session) diagnose(ctx context.Context, obj specs.Object, pods []*corev1.Pod) *ailment {
	a := worst([]*ailment{obstacle(obj), worstOf(pods)})
	if a == nil || a.container == "" {
		return a
	}
	about := fields.Set{"involvedObject.kind": specs.Pods.Kind, "involvedObject.name": a.obj.GetName()}
	events, _ := s.agent.List(ctx, client.Query{Kind: specs.Events, Namespace: obj.GetNamespace(), Fields: about.AsSelector().String()})
	a.probe, a.log = failedProbe(latestLast(events), a.obj), s.lastLines(ctx, a)
	return a
}

// failedProbe returns the last word of a pod's probes, among events in order.
func failedProbe(events []specs.Object, pod specs.Object) string {
	for _, obj := range slices.Backward(events) {
		if e := obj.(*corev1.Event); e.Reason == "Unhealthy" && e.InvolvedObject.UID == pod.GetUID() {
			return oneLine(e.Message)
		}
	}
	return ""
}

// lastLines returns the end of a container's log. One that never started has none.
func (s *session) lastLines(ctx context.Context, a *ailment) []string {
	log, err := s.agent.Logs(ctx, specs.KeyOf(a.obj), client.LogOptions{Container: a.container, Tail: logLinesShown})
	if err != nil {
		return nil
	}
	defer func() { _ = log.Close() }()
	text, _ := io.ReadAll(io.LimitReader(log, maxLogBytes))
	return logLines(string(text))
}

// logLines splits a log into lines that fit in a report.
func logLines(log string) (lines []string) {
	for line := range strings.Lines(strings.ToValidUTF8(log, "\uFFFD")) {
		line, _ = clip(strings.ReplaceAll(strings.TrimRight(line, "\r\n"), "\t", "    "), logLineWidth)
		lines = append(lines, line)
	}
	return lines
}
