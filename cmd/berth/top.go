package main

import (
	"cmp"
	"slices"

	"github.com/urfave/cli/v2"

	"berth/cmd/berth/internal/printer"
	"berth/cmd/berth/internal/target"
	"berth/cmd/berth/internal/top"
	"berth/specs"
)

func topCommand() *cli.Command {
	return &cli.Command{
		Name: "top", Usage: "Show each pod's CPU and memory",
		UsageText:   "berth top [pods [NAME...]] [options]",
		Description: "CPU is measured over one second. Memory is the working set.\n\nberth top -A --sort-by=memory",
		Flags: objectFlags(
			allNamespacesFlag(), selectorFlag(), noHeadersFlag(),
			boolFlag("containers", "show a row for each container"),
			&cli.StringFlag{Name: "sort-by", Usage: "put the largest `FIGURE` first: cpu or memory"},
		),
		Action: action(runTop),
	}
}

func runTop(s *session) error {
	order, ok := map[string]func(a, b top.Usage) int{
		"":       func(top.Usage, top.Usage) int { return 0 },
		"cpu":    func(a, b top.Usage) int { return cmp.Compare(b.CPU, a.CPU) },
		"memory": func(a, b top.Usage) int { return cmp.Compare(b.Memory, a.Memory) },
	}[s.String("sort-by")]
	if !ok {
		return usageError(s.Context, "--sort-by must be cpu or memory")
	}
	pods, err := s.podsToMeasure()
	if err != nil {
		return err
	}
	usages, err := top.Measure(s.ctx, s.agent, pods, s.Bool("containers"))
	if err != nil {
		return err
	}
	if len(usages) == 0 {
		s.notice("No running pods found")
		return nil
	}
	slices.SortStableFunc(usages, order)
	var rows [][]string
	if !s.Bool("no-headers") {
		header := s.nameCells("NAMESPACE", "NAME", "")
		if s.Bool("containers") {
			header = s.nameCells("NAMESPACE", "POD", "NAME")
		}
		rows = append(rows, append(header, "CPU(cores)", "MEMORY(bytes)"))
	}
	for _, u := range usages {
		for _, message := range u.Errors {
			s.warn(message)
		}
		rows = append(rows, append(s.nameCells(u.Namespace, u.Pod, u.Container), u.Cells()...))
	}
	new(printer.Table).Print(s, rows)
	return nil
}

func (s *session) podsToMeasure() ([]specs.Object, error) {
	words := s.Args().Slice()
	if len(words) == 0 {
		words = []string{"pods"}
	}
	t, err := s.targets(words)
	_, nodes := target.NodeNames(words)
	if nodes || slices.ContainsFunc(t.Kinds(), func(kind *specs.Kind) bool { return kind != specs.Pods }) {
		return nil, usageError(s.Context,
			"top shows pods; choose a workload's with -l, or see the whole node with 'berth status'")
	}
	if err != nil {
		return nil, err
	}
	return s.fetch(t)
}

// nameCells returns the cells that begin a row.
func (s *session) nameCells(namespace, pod, container string) (names []string) {
	if s.namespace() == "" {
		names = append(names, namespace)
	}
	names = append(names, pod)
	if s.Bool("containers") {
		names = append(names, container)
	}
	return names
}
