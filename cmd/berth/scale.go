package main

import (
	"fmt"
	"math"

	"github.com/urfave/cli/v2"

	"berth/specs"
)

func scaleCommand() *cli.Command {
	return &cli.Command{
		Name: "scale", Usage: "Set the number of a workload's pods",
		UsageText:   "berth scale TYPE/NAME... --replicas=N [options]",
		Description: "berth scale deployment/web --replicas=5",
		Flags: targetFlags(allFlag(), dryRunFlag(),
			&cli.Int64Flag{Name: "replicas", Value: -1, Usage: "keep `N` pods", DefaultText: "required"}),
		Action: action(scale),
	}
}

func scale(s *session) error {
	if n := s.Int64("replicas"); n < 0 || n > math.MaxInt32 {
		return usageError(s.Context, "--replicas is required, and must be from 0 to %d", math.MaxInt32)
	}
	return s.changeEach(s.Args().Slice(), func(obj specs.Object) error {
		if !specs.KindOf(obj).IsScalable() {
			return fmt.Errorf("%s has no replicas to scale", specs.Ref(obj))
		}
		err := s.agent.Scale(s.ctx, specs.KeyOf(obj), s.Int64("replicas"))
		if err == nil {
			s.printDone(specs.Ref(obj) + " scaled")
		}
		return err
	})
}
