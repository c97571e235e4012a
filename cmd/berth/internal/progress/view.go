package progress

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/distribution/reference"
	corev1 "k8s.io/api/core/v1"

	"berth/agent/api"
	"berth/agent/client"
	"berth/cmd/berth/internal/human"
	"berth/cmd/berth/internal/terminal"
	"berth/cmd/berth/internal/workload"
	"berth/rollout"
	"berth/specs"
)

// rolloutView is a workload's pods at one moment. A workload without revisions, or a bare pod, has a single
// nameless release.
type rolloutView struct {
	history []rollout.Release
	// pods are by the name of their release, and current are those of the latest.
	pods    map[string][]*corev1.Pod
	current []*corev1.Pod
	pulls   []api.Pull
	// completed names the last release whose pods were all available.
	completed string
	// snapshots are those of the namespace, if the workload rolls its data back.
	snapshots []specs.Object
	// stale says that the latest release is not the one that the workload asks for, as it was last seen.
	stale bool
}

func fetchView(ctx context.Context, agent *client.Client, obj specs.Object) (rolloutView, error) {
	spec, _, _ := specs.PodSpecOf(obj)
	view := rolloutView{
		history: []rollout.Release{{Template: corev1.PodTemplateSpec{Spec: *spec}}},
		pods:    map[string][]*corev1.Pod{},
	}
	pods, err := workload.Pods(ctx, agent, obj)
	if err != nil {
		return view, err
	}
	kind := specs.KindOf(obj)
	if kind.HasRollouts() {
		view.history, err = workload.History(ctx, agent, obj)
		if err != nil {
			return view, err
		}
		completed, _ := agent.CompletedRevision(ctx, specs.KeyOf(obj)) // an older agent does not have this route
		view.completed = completed.Name
	}
	if specs.RollsBackData(obj) {
		query := client.Query{Kind: specs.VolumeSnapshots, Namespace: obj.GetNamespace()}
		view.snapshots, _ = agent.List(ctx, query) // an older agent does not have this route
	}
	for _, pod := range pods {
		// A selector may match the pods of other workloads too.
		if release, owned := rollout.ReleaseOf(pod, obj); owned || !kind.HasSelector() {
			view.pods[release] = append(view.pods[release], pod)
		}
	}
	if n := len(view.history); n > 0 {
		latest := view.history[n-1]
		template, _ := specs.PodTemplateOf(obj)
		view.current = view.pods[latest.Name]
		view.stale = kind.HasRollouts() && !rollout.SameTemplate(latest.Template, *template)
	}
	view.pulls, _ = agent.Pulls(ctx) // an older agent does not have this route
	view.pulls = slices.DeleteFunc(view.pulls, func(pull api.Pull) bool { return !usesImage(spec, pull.Name) })
	return view, nil
}

func usesImage(spec *corev1.PodSpec, fullName string) bool {
	for container := range specs.AllContainers(spec) {
		if named, err := reference.ParseDockerRef(container.Image); err == nil && named.String() == fullName {
			return true
		}
	}
	return false
}

const barWidth = 12

// lines has a row for the latest release and for each that has pods, and then one for each pull. What
// matters least is on the right, where a narrow window cuts it off.
func (v rolloutView) lines(width int) [][]terminal.Span {
	titles := []string{"  REVISION", "  READY", "  STARTING", "  STOPPING"}
	if width < 40 {
		titles = []string{"REV", " READY", " START", " STOP"}
	}
	withBar := width >= 70
	header := strings.Join(titles, "") + "  "
	if withBar {
		header += fmt.Sprintf("%-*s  ", barWidth, "PODS")
	}
	lines := [][]terminal.Span{{terminal.Faint.Span(header + "IMAGES")}}
	most := barWidth
	for _, pods := range v.pods {
		most = max(most, len(pods))
	}
	for i, release := range slices.Backward(v.history) {
		pods := v.pods[release.Name]
		if len(pods) == 0 && i < len(v.history)-1 {
			continue
		}
		revision := "-"
		if release.Revision > 0 {
			revision = strconv.FormatInt(release.Revision, 10)
		}
		row := []terminal.Span{terminal.Plain.Span(fmt.Sprintf("%*s", len(titles[0]), revision))}
		states := podStates(pods)
		for column, state := range states {
			row = append(row, state.color.Span(fmt.Sprintf("%*d", len(titles[column+1]), state.pods)))
		}
		if withBar {
			row = append(row, bar(states, most)...)
		}
		row = append(row, terminal.Plain.Span("  "+human.ShortImages(&release.Template.Spec)))
		lines = append(lines, row)
	}
	for _, pull := range v.pulls {
		lines = append(lines, []terminal.Span{terminal.Yellow.Span("  " + human.Pull(pull))})
	}
	return lines
}

// podState is a number of pods in one state, and how to draw them.
type podState struct {
	pods  int
	color terminal.Color
	mark  string
}

func podStates(pods []*corev1.Pod) []podState {
	counts := workload.CountPods(pods)
	return []podState{
		{counts.Ready, terminal.Green, "#"},
		{counts.Starting, terminal.Yellow, "+"},
		{counts.Stopping, terminal.Faint, "-"},
	}
}

// bar draws the states side by side. A full bar stands for the given number of pods.
func bar(states []podState, full int) []terminal.Span {
	spans := []terminal.Span{terminal.Plain.Span("  ")}
	left := barWidth
	for _, state := range states {
		marks := min((state.pods*barWidth+full-1)/full, left)
		spans = append(spans, state.color.Span(strings.Repeat(state.mark, marks)))
		left -= marks
	}
	return append(spans, terminal.Plain.Span(strings.Repeat(" ", left)))
}
