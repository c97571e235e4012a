// Package diagnose says why a pod, a workload, a claim or the node is not as it should be.
package diagnose

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/fields"

	"berth/agent/client"
	"berth/cmd/berth/internal/human"
	"berth/cmd/berth/internal/terminal"
	"berth/cmd/berth/internal/workload"
	"berth/rollout"
	"berth/specs"
	"berth/specs/kruise"
)

// SlowStart is how long a pod may be unready for no severe reason before that is reported.
const SlowStart = 30 * time.Second

// LogLinesShown is how much of a log a report has.
const LogLinesShown = 10

const (
	logLineWidth = 300
	maxLogBytes  = 1 << 20
)

// Problem is why a pod or a workload is not as it should be.
type Problem struct {
	Object specs.Object
	// Severe says that an ordinary start never goes through this state.
	Severe bool

	// container is empty if no single container is at fault.
	container      string
	reason, detail string
	probe          string
	log            []string
}

// sameFault merges the reasons that one fault alternates between.
var sameFault = strings.NewReplacer("ImagePullBackOff", "ErrImagePull", "RunContainerError", "CrashLoopBackOff")

// ID is the same for all replicas with one fault, and for the states that the fault alternates between.
func (p *Problem) ID() string { return p.container + " " + sameFault.Replace(p.reason) }

// Summary is the problem in one line.
func (p *Problem) Summary() string {
	if p.reason == notReady && p.probe != "" {
		return p.probe
	}
	return p.reason + ": " + human.OneLine(p.detail)
}

// Report is the problem in full, with the last probe failure and the end of the log.
func (p *Problem) Report() []string {
	lines := []string{fmt.Sprintf("%s: %s: %s", specs.Ref(p.Object), p.reason, human.OneLine(p.detail))}
	if p.probe != "" {
		lines = append(lines, "  "+p.probe)
	}
	if len(p.log) > 0 {
		lines = append(lines, fmt.Sprintf("  The log of %s ends:", p.container))
	}
	for _, line := range p.log {
		lines = append(lines, "    "+line)
	}
	return lines
}

// notReady is the reason of a container that runs and fails its probes.
const notReady = "NotReady"

// Pod returns what is wrong with a pod, or nil if it is ready, finished, terminating, or starting normally.
func Pod(pod *corev1.Pod) *Problem {
	if pod.DeletionTimestamp != nil || pod.Status.Phase == corev1.PodSucceeded || specs.IsReady(pod) {
		return nil
	}
	if pod.Status.Phase == corev1.PodUnknown {
		const detail = "containerd cannot say whether its containers run"
		return &Problem{Object: pod, reason: "Unknown", detail: detail, Severe: true}
	}
	if pod.Status.Reason == specs.ReasonEvicted { // its exit codes say nothing of the cause
		return &Problem{Object: pod, reason: pod.Status.Reason, detail: pod.Status.Message, Severe: true}
	}
	if gate := specs.PodCondition(pod, kruise.InPlaceGate); gate.Reason != "" && gate.Reason != kruise.InPlaceReason {
		return &Problem{Object: pod, reason: gate.Reason, detail: gate.Message, Severe: true}
	}
	var found []*Problem
	for _, status := range specs.AllStatuses(pod) {
		if p := containerProblem(status); p != nil {
			p.Object = pod
			p.container = status.Name
			p.Severe = p.Severe || specs.IsTerminal(pod)
			found = append(found, p)
		}
	}
	if ready := specs.PodCondition(pod, corev1.PodReady); ready.Reason == "NotInService" {
		found = append(found, &Problem{Object: pod, reason: ready.Reason, detail: ready.Message, Severe: true})
	}
	return Worst(found)
}

func containerProblem(status corev1.ContainerStatus) *Problem {
	waiting := cmp.Or(status.State.Waiting, &corev1.ContainerStateWaiting{})
	last := status.LastTerminationState.Terminated
	ordinary := slices.Contains([]string{"ContainerCreating", "PodInitializing", "Pending"}, waiting.Reason)
	switch exit := status.State.Terminated; {
	case waiting.Reason == "CrashLoopBackOff" && last != nil:
		return &Problem{reason: waiting.Reason, detail: exitOf(status, last), Severe: true}
	case waiting.Message != "":
		return &Problem{reason: waiting.Reason, detail: waiting.Message, Severe: !ordinary}
	case exit != nil && exit.ExitCode != 0:
		return &Problem{reason: exit.Reason, detail: exitOf(status, exit)}
	case status.State.Running == nil || status.Ready:
		return nil
	case last != nil && last.ExitCode != 0:
		return &Problem{reason: notReady, detail: exitOf(status, last) + "; it runs again, and is not ready"}
	}
	return &Problem{reason: notReady, detail: "container " + status.Name + " runs, and is not ready"}
}

// Exit is the problem of a container that has failed, with the end of its log. exit is nil for one that was stopped.
func Exit(
	pod *corev1.Pod, status corev1.ContainerStatus, exit *corev1.ContainerStateTerminated, log []string,
) *Problem {
	p := &Problem{Object: pod, Severe: true, container: status.Name, log: LogLines(strings.Join(log, "\n"))}
	if exit == nil {
		p.reason, p.detail = "Stopped", "container "+status.Name+" was still running"
	} else {
		p.reason, p.detail = exit.Reason, exitOf(status, exit)
	}
	return p
}

func exitOf(status corev1.ContainerStatus, exit *corev1.ContainerStateTerminated) string {
	text := fmt.Sprintf("container %s exited with code %d (%s)", status.Name, exit.ExitCode, exit.Reason)
	if status.RestartCount > 0 {
		text += ", after " + human.Count(int(status.RestartCount), "restart")
	}
	if exit.Message != "" {
		text += ": " + exit.Message
	}
	return text
}

// Worst returns the first severe problem, or else the first. It skips nil entries.
func Worst(all []*Problem) *Problem {
	if i := slices.IndexFunc(all, func(p *Problem) bool { return p != nil && p.Severe }); i >= 0 {
		return all[i]
	}
	return cmp.Or(all...)
}

func worstOf(pods []*corev1.Pod) *Problem {
	var all []*Problem
	for _, pod := range pods {
		all = append(all, Pod(pod))
	}
	return Worst(all)
}

// Blocked returns what keeps a rollout from making its new pods, or nil.
func Blocked(obj specs.Object) *Problem {
	if !specs.KindOf(obj).HasRollouts() {
		return nil
	}
	c := workload.Condition(obj, rollout.ImagesPulled)
	if c == nil || c.Reason != "ErrImagePull" {
		c = cmp.Or(workload.Condition(obj, appsv1.DeploymentReplicaFailure), workload.Condition(obj, kruise.FailedScale))
	}
	check := workload.Condition(obj, rollout.SnapshotPossible)
	if check != nil && check.Reason == rollout.SnapshotRefused {
		c = check
	}
	if c == nil {
		return nil
	}
	return &Problem{Object: obj, reason: cmp.Or(c.Reason, c.Type), detail: c.Message, Severe: true}
}

// Workload returns the worst problem of a workload and its pods, or nil. It adds the last probe failure and log lines.
func Workload(ctx context.Context, agent *client.Client, obj specs.Object, pods []*corev1.Pod) *Problem {
	p := Worst([]*Problem{Blocked(obj), worstOf(pods)})
	if p == nil || p.container == "" {
		return p
	}
	about := fields.Set{"involvedObject.kind": specs.Pods.Kind, "involvedObject.name": p.Object.GetName()}
	query := client.Query{Kind: specs.Events, Namespace: obj.GetNamespace(), Fields: about.AsSelector().String()}
	events, _ := agent.List(ctx, query)
	p.AddProbeFailure(SortEvents(events))
	p.log = lastLines(ctx, agent, p)
	return p
}

// AddProbeFailure adds the latest failure of the pod's probes, from events that SortEvents has sorted.
func (p *Problem) AddProbeFailure(events []specs.Object) {
	for _, obj := range slices.Backward(events) {
		if e := obj.(*corev1.Event); e.Reason == "Unhealthy" && e.InvolvedObject.UID == p.Object.GetUID() {
			p.probe = human.OneLine(e.Message)
			return
		}
	}
}

// lastLines returns the end of a container's log. One that never started has none.
func lastLines(ctx context.Context, agent *client.Client, p *Problem) []string {
	options := client.LogOptions{Container: p.container, Tail: LogLinesShown}
	log, err := agent.Logs(ctx, specs.KeyOf(p.Object), options)
	if err != nil {
		return nil
	}
	defer func() { _ = log.Close() }()
	text, _ := io.ReadAll(io.LimitReader(log, maxLogBytes))
	return LogLines(string(text))
}

// LogLines splits a log into lines that fit in a report.
func LogLines(log string) (lines []string) {
	for line := range strings.Lines(strings.ToValidUTF8(log, "\uFFFD")) {
		line, _ = terminal.Clip(strings.ReplaceAll(strings.TrimRight(line, "\r\n"), "\t", "    "), logLineWidth)
		lines = append(lines, line)
	}
	return lines
}
