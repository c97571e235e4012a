package main

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/rivo/uniseg"
	"github.com/urfave/cli/v2"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"

	"berth/agent/api"
	"berth/agent/client"
	"berth/agent/pod"
	"berth/rollout"
	"berth/specs"
)

func statusCommand() *cli.Command {
	return &cli.Command{
		Name: "status", Usage: "Show the whole node on one screen, trouble first",
		UsageText: "berth status [options]", Description: "berth status\nberth status --exit-code",
		Flags:  []cli.Flag{socketFlag(), switchFlag("exit-code", "exit with 1 if anything is wrong, for health checks")},
		Action: action(status),
	}
}

// survey is all that status knows of the node.
type survey struct {
	node     *corev1.Node
	versions api.Versions
	usage    api.Usage
	pulls    []api.Pull
	images   []pod.Image
	objects  map[*specs.Kind][]specs.Object
	// tops are the workloads and pods that nothing controls, and pods has the pods of each.
	tops []specs.Object
	pods map[specs.Key][]*corev1.Pod
}

func (s *session) survey() (*survey, error) {
	v := &survey{objects: map[*specs.Kind][]specs.Object{}, pods: map[specs.Key][]*corev1.Pod{}}
	var asking errgroup.Group // all at once, for each may have to wait for a containerd that hangs
	asking.Go(func() (err error) { v.node, err = s.agent.Node(s.ctx); return err })
	asking.Go(func() (err error) { v.versions, err = s.agent.Versions(s.ctx); return err })
	asking.Go(func() (err error) { v.usage, err = s.agent.Usage(s.ctx); return err })
	asking.Go(func() (err error) { v.pulls, err = s.agent.Pulls(s.ctx); return err })
	asking.Go(func() error { v.images = s.currentImages(); return nil })
	err := asking.Wait()
	if err != nil {
		return nil, err
	}
	topOf := map[specs.Key]specs.Key{}
	for _, kind := range []*specs.Kind{ // owners before what they own
		specs.Deployments, specs.CloneSets, specs.ReplicationControllers, specs.ReplicaSets, specs.Pods, specs.Services, specs.Claims,
		specs.Volumes, specs.Events,
	} {
		if v.objects[kind], err = s.agent.List(s.ctx, client.Query{Kind: kind}); err != nil {
			return nil, err
		}
		if !kind.IsWorkload() && kind != specs.Pods {
			continue
		}
		for _, obj := range v.objects[kind] {
			owner, _, _ := specs.OwnerOf(obj)
			top, owned := topOf[owner]
			if !owned {
				top, v.tops = specs.KeyOf(obj), append(v.tops, obj)
			}
			topOf[specs.KeyOf(obj)] = top
			if kind == specs.Pods {
				v.pods[top] = append(v.pods[top], obj.(*corev1.Pod))
			}
		}
	}
	latestLast(v.objects[specs.Events])
	return v, nil
}

func status(s *session) error {
	if s.NArg() > 0 {
		return usageError(s.Context, "status takes no arguments; for one workload, use 'berth rollout status' or 'berth describe'")
	}
	v, err := s.survey()
	if err != nil {
		return err
	}
	p := &page{session: s, screen: s.screen(), room: math.MaxInt}
	if p.screen != nil {
		_, height := p.screen.size()
		p.room = height - 1 // for the prompt
	}
	troubles, earlier := v.troubles()
	if len(troubles) == 0 {
		p.whole(span{green, "No trouble."})
	} else {
		p.whole(span{bold, "TROUBLE"})
	}
	for _, t := range troubles {
		p.whole(span{red, "  " + t.subject}, span{plain, ": " + t.text})
	}
	p.whole()
	for _, line := range v.nodeLines() {
		p.whole(span{plain, line})
	}
	for _, pull := range v.pulls {
		p.whole(span{yellow, pullProgress(pull)})
	}
	sections := slices.DeleteFunc([]section{
		{v.workloadRows(), "berth get all -A"}, {v.serviceRows(), "berth get services -A"}, {earlier, "berth events --types=Warning"},
	}, func(sec section) bool { return len(sec.rows) == 1 })
	for i, sec := range sections {
		reserved := 0
		for _, later := range sections[i+1:] {
			reserved += min(len(later.rows), 3) + 1
		}
		p.table(sec, p.room-reserved)
	}
	if s.Bool("exit-code") && len(troubles) > 0 {
		return errors.New("the node has " + counted(len(troubles), "problem"))
	}
	return nil
}

func (v *survey) nodeLines() []string {
	ready, memory := 0, int64(0)
	for _, pod := range v.objects[specs.Pods] {
		if specs.IsReady(pod.(*corev1.Pod)) {
			ready++
		}
	}
	for _, c := range v.usage.Containers {
		memory += c.Memory
	}
	who := fmt.Sprintf("Node %s: %s, up %s, berth %s", v.node.Name, nodeState(v.node), specs.Age(v.node.CreationTimestamp, time.Now()), v.versions.Agent)
	what := fmt.Sprintf("Pods: %d of %d ready, using %s of %s", ready, len(v.objects[specs.Pods]), mebibytes(memory), mebibytes(v.node.Status.Capacity.Memory().Value()))
	if v.versions.Containerd != "" {
		who, what = who+", containerd "+v.versions.Containerd, what+fmt.Sprintf("; the disk is %.0f%% full", 100*v.usage.Disk)
	}
	return []string{who, what}
}

func (v *survey) workloadRows() [][]string {
	rows, byPod := [][]string{{"NAMESPACE", "WORKLOAD", "READY", "RESTARTS", "MEMORY", "IMAGES"}}, usageByPod(v.usage)
	for _, obj := range v.tops {
		pods, wanted := v.pods[specs.KeyOf(obj)], int32(1)
		if w, ok := specs.WorkloadOf(obj); ok {
			wanted = *w.Replicas
		}
		var restarts, memory int64
		for _, pod := range pods {
			for _, c := range specs.AllStatuses(pod) {
				restarts += int64(c.RestartCount)
			}
			for _, c := range byPod[specs.KeyOf(pod)] {
				memory += c.Memory
			}
		}
		spec, _, _ := specs.PodSpecOf(obj)
		ready := fmt.Sprintf("%d/%d", countPods(pods)[0], wanted) + activity(obj)
		rows = append(rows, []string{obj.GetNamespace(), specs.KindOf(obj).ShortName + "/" + obj.GetName(), ready, fmt.Sprint(restarts), mebibytes(memory), shortImages(spec)})
	}
	return rows
}

// activity says what a workload is doing, unless it simply runs.
func activity(obj specs.Object) string {
	w, isWorkload := specs.WorkloadOf(obj)
	switch _, done, err := rollout.Progress(obj, 0); {
	case obj.GetDeletionTimestamp() != nil:
		return " (deleting)"
	case !isWorkload && specs.IsTerminal(obj.(*corev1.Pod)):
		return " (ended)"
	case w.Paused != nil && *w.Paused:
		return " (paused)"
	case isWorkload && !done && err == nil:
		return " (waiting)"
	}
	return ""
}

func (v *survey) serviceRows() [][]string {
	rows := [][]string{{"NAMESPACE", "SERVICE", "TYPE", "CLUSTER-IP", "PORT(S)"}}
	for _, obj := range v.objects[specs.Services] {
		cells := specs.Row(obj, time.Now())
		rows = append(rows, []string{obj.GetNamespace(), cells[0], cells[1], cells[2], cells[4]})
	}
	return rows
}

// section is a table with its header, and the command that lists all of it.
type section struct {
	rows [][]string
	rest string
}

// page prints lines, and counts what is left of the window.
type page struct {
	*session
	screen *screen
	room   int
}

// whole prints a line in full, however many it takes on the screen.
func (p *page) whole(line ...span) {
	var text strings.Builder
	length := 0
	for _, piece := range line {
		text.WriteString(p.screen.paint(piece.colour, piece.text))
		length += uniseg.StringWidth(piece.text)
	}
	width, _ := p.screen.size()
	p.room -= max((length+width-1)/width, 1)
	p.print(text.String() + "\n")
}

// table prints as much of a section as there is room for, and at least its first row.
func (p *page) table(sec section, room int) {
	lines := new(table).layOut(sec.rows)
	if shown := max(room-2, 2); len(lines) > shown+1 {
		lines = append(lines[:shown], fmt.Sprintf("and %d more; see '%s'", len(lines)-shown, sec.rest))
	}
	p.print("\n" + p.screen.fit(span{bold, lines[0]}) + "\n")
	for _, line := range lines[1:] {
		p.print(p.screen.fit(span{plain, line}) + "\n")
	}
	p.room -= len(lines) + 1
}
