package status

import (
	"cmp"
	"fmt"
	"io"
	"math"
	"time"

	corev1 "k8s.io/api/core/v1"

	"berth/cmd/berth/internal/diagnose"
	"berth/cmd/berth/internal/human"
	"berth/cmd/berth/internal/terminal"
	"berth/cmd/berth/internal/top"
	"berth/cmd/berth/internal/workload"
	"berth/rollout"
	"berth/specs"
)

// Print prints the snapshot, and returns its problems. On a screen it cuts tables short to fit the window.
// It ignores write errors, which out must keep.
func (s *Snapshot) Print(out io.Writer, screen *terminal.Screen) []Problem {
	p := &page{out: out, screen: screen, room: math.MaxInt}
	if screen != nil {
		_, height := screen.Size()
		p.room = height - 1 // for the prompt
	}
	problems := s.Problems()
	if len(problems) == 0 {
		p.line(terminal.Green.Span("No trouble."))
	} else {
		p.line(terminal.Bold.Span("TROUBLE"))
	}
	for _, problem := range problems {
		p.line(terminal.Red.Span("  "+problem.Subject), terminal.Plain.Span(": "+problem.Text))
	}
	p.line()
	for _, line := range s.nodeLines() {
		p.line(terminal.Plain.Span(line))
	}
	for _, pull := range s.pulls {
		p.line(terminal.Yellow.Span(human.Pull(pull)))
	}
	p.tables([]section{
		{s.workloadRows(), "berth get all -A"},
		{s.serviceRows(), "berth get services -A"},
		{s.earlierRows(), "berth events --types=Warning"},
	})
	return problems
}

func (s *Snapshot) nodeLines() []string {
	ready, unfinished := 0, 0
	for _, obj := range s.pods {
		pod := obj.(*corev1.Pod)
		if specs.IsReady(pod) {
			ready++
		}
		if !workload.IsFinished(pod) {
			unfinished++
		}
	}
	var memory int64
	for _, c := range s.usage.Containers {
		memory += c.Memory
	}
	uptime := specs.Age(s.node.CreationTimestamp, time.Now())
	capacity := human.Mebibytes(s.node.Status.Capacity.Memory().Value())
	node := fmt.Sprintf("Node %s: %s, up %s, berth %s", s.node.Name, diagnose.NodeState(s.node), uptime, s.versions.Agent)
	pods := fmt.Sprintf("Pods: %d of %d ready, using %s of %s", ready, unfinished, human.Mebibytes(memory), capacity)
	if s.versions.Containerd != "" {
		node += ", containerd " + s.versions.Containerd
		pods += fmt.Sprintf("; the disk is %.0f%% full", 100*s.usage.Disk)
	}
	lines := []string{node, pods}
	if version, ok := specs.DecodeManifestVersion(s.node.Annotations[specs.ManifestVersionAnnotation]); ok {
		lines = append(lines, "Manifests: "+version.String())
	}
	return lines
}

func (s *Snapshot) workloadRows() [][]string {
	rows := [][]string{{"NAMESPACE", "WORKLOAD", "READY", "RESTARTS", "MEMORY", "IMAGES"}}
	usage := top.ByPod(s.usage)
	for _, tree := range s.trees {
		obj := tree.Root
		kind := specs.KindOf(obj)
		desired, state := stateOf(tree)
		var restarts, memory int64
		for _, pod := range tree.Pods {
			for _, c := range specs.AllStatuses(pod) {
				restarts += int64(c.RestartCount)
			}
			for _, c := range usage[specs.KeyOf(pod)] {
				memory += c.Memory
			}
		}
		spec, _, _ := specs.PodSpecOf(obj)
		rows = append(rows, []string{
			obj.GetNamespace(),
			cmp.Or(kind.ShortName, kind.Singular()) + "/" + obj.GetName(),
			fmt.Sprintf("%d/%d", workload.CountPods(tree.Pods).Ready, desired) + state,
			fmt.Sprint(restarts),
			human.Mebibytes(memory),
			human.ShortImages(spec),
		})
	}
	return rows
}

// stateOf returns how many pods a tree should have ready, and what it is doing unless it simply runs.
func stateOf(tree *workload.Tree) (desired int32, state string) {
	obj := tree.Root
	if desired, state, isBatch := batchState(tree); isBatch && obj.GetDeletionTimestamp() == nil {
		return desired, state
	}
	if !specs.KindOf(obj).HasPodTemplate() {
		return 1, activity(obj)
	}
	return specs.PodCountsOf(obj).Desired, activity(obj)
}

// activity says what a workload is doing, unless it simply runs.
func activity(obj specs.Object) string {
	pod, isPod := obj.(*corev1.Pod)
	switch _, done, err := rollout.Progress(obj, 0); {
	case obj.GetDeletionTimestamp() != nil:
		return " (deleting)"
	case isPod && specs.IsTerminal(pod):
		return " (ended)"
	case specs.IsPaused(obj):
		return " (paused)"
	case !isPod && !done && err == nil:
		return " (waiting)"
	}
	return ""
}

func (s *Snapshot) serviceRows() [][]string {
	rows := [][]string{{"NAMESPACE", "SERVICE", "TYPE", "CLUSTER-IP", "PORT(S)"}}
	for _, obj := range s.services {
		cells := specs.Row(obj, time.Now())
		rows = append(rows, []string{obj.GetNamespace(), cells[0], cells[1], cells[2], cells[4]})
	}
	return rows
}
