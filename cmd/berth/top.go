package main

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/urfave/cli/v2"

	"berth/agent/api"
	"berth/specs"
)

// topWindow is the time over which the use of the processors is measured.
const topWindow = time.Second

func topCommand() *cli.Command {
	return &cli.Command{
		Name: "top", Usage: "Show each pod's CPU and memory",
		UsageText:   "berth top [pods [NAME...]] [options]",
		Description: "CPU is measured over one second. Memory is the working set.\n\nberth top -A --sort-by=memory",
		Flags: objectFlags(
			allNamespacesFlag(), selectorFlag(), noHeadersFlag(), switchFlag("containers", "show a row for each container"),
			&cli.StringFlag{Name: "sort-by", Usage: "put the largest `FIGURE` first: cpu or memory"},
		),
		Action: action(top),
	}
}

// load is a row of top.
type load struct {
	names        []string
	cpu          time.Duration // in each second
	memory       int64
	lacksAFigure bool
}

func top(s *session) error {
	order, ok := map[string]func(a, b load) int{
		"":       func(load, load) int { return 0 },
		"cpu":    func(a, b load) int { return cmp.Compare(b.cpu, a.cpu) },
		"memory": func(a, b load) int { return cmp.Compare(b.memory, a.memory) },
	}[s.String("sort-by")]
	if !ok {
		return usageError(s.Context, "--sort-by must be cpu or memory")
	}
	words := s.Args().Slice()
	if len(words) == 0 {
		words = []string{"pods"}
	}
	t, err := s.targets(words)
	if _, nodes := nodesMeant(words); nodes || slices.ContainsFunc(t.kinds(), func(kind *specs.Kind) bool { return kind != specs.Pods }) {
		return usageError(s.Context, "top shows pods; choose a workload's with -l, or see the whole node with 'berth status'")
	} else if err != nil {
		return err
	}
	pods, err := s.fetch(t)
	if err != nil {
		return err
	}
	loads, err := s.measure(pods)
	if err != nil {
		return err
	}
	if len(loads) == 0 {
		s.aside("No running pods found")
		return nil
	}
	slices.SortStableFunc(loads, order)
	var rows [][]string
	for _, l := range loads {
		figures := []string{fmt.Sprint(l.cpu.Round(time.Millisecond).Milliseconds(), "m"), mebibytes(l.memory)}
		if l.lacksAFigure {
			figures = []string{unknown, unknown}
		}
		rows = append(rows, slices.Concat(l.names, figures))
	}
	header := s.namesOf("NAMESPACE", "NAME", "")
	if s.Bool("containers") {
		header = s.namesOf("NAMESPACE", "POD", "NAME")
	}
	s.printTable(append(header, "CPU(cores)", "MEMORY(bytes)"), rows)
	return nil
}

// namesOf returns the cells that say whom a row is about.
func (s *session) namesOf(namespace, pod, container string) (names []string) {
	if s.namespace() == "" {
		names = append(names, namespace)
	}
	names = append(names, pod)
	if s.Bool("containers") {
		names = append(names, container)
	}
	return names
}

func (s *session) measure(pods []specs.Object) (loads []load, err error) {
	if len(pods) == 0 {
		return nil, nil
	}
	first, err := s.agent.Usage(s.ctx)
	if err != nil {
		return nil, err
	}
	time.Sleep(topWindow)
	second, err := s.agent.Usage(s.ctx)
	if err != nil {
		return nil, err
	}
	spent := map[string]time.Duration{} // by a container that has started since, nothing
	for _, c := range first.Containers {
		spent[c.ID] = c.CPU
	}
	window, byPod := (second.Elapsed - first.Elapsed).Seconds(), usageByPod(second)
	for _, pod := range pods {
		for i, c := range byPod[specs.KeyOf(pod)] {
			if i == 0 || s.Bool("containers") {
				loads = append(loads, load{names: s.namesOf(c.Namespace, c.Pod, c.Name)})
			}
			l := &loads[len(loads)-1]
			l.cpu += time.Duration(float64(max(c.CPU-spent[c.ID], 0)) / window)
			l.memory += c.Memory
			if c.Error != "" {
				l.lacksAFigure = true
				s.warn(fmt.Sprintf("cannot measure %s: %s", specs.Ref(pod), oneLine(c.Error)))
			}
		}
	}
	return loads, nil
}

func usageByPod(usage api.Usage) map[specs.Key][]api.ContainerUsage {
	byPod := map[specs.Key][]api.ContainerUsage{}
	for _, c := range usage.Containers {
		key := specs.Pods.Key(c.Namespace, c.Pod)
		byPod[key] = append(byPod[key], c)
	}
	return byPod
}

// mebibytes rounds up, so that nothing that runs seems to take no memory.
func mebibytes(n int64) string { return fmt.Sprint((n+1<<20-1)>>20, "Mi") }
