package main

import (
	"errors"

	"github.com/urfave/cli/v2"

	"berth/cmd/berth/internal/human"
	"berth/cmd/berth/internal/status"
	"berth/cmd/berth/internal/terminal"
)

func statusCommand() *cli.Command {
	return &cli.Command{
		Name: "status", Usage: "Show the whole node on one screen, problems first",
		UsageText: "berth status [options]", Description: "berth status\nberth status --exit-code",
		Flags:  []cli.Flag{socketFlag(), boolFlag("exit-code", "exit with 1 if anything is wrong, for health checks")},
		Action: action(runStatus),
	}
}

func runStatus(s *session) error {
	if s.NArg() > 0 {
		return usageError(s.Context,
			"status takes no arguments; for one workload, use 'berth rollout status' or 'berth describe'")
	}
	snapshot, err := status.Fetch(s.ctx, s.agent)
	if err != nil {
		return err
	}
	problems := snapshot.Print(s, terminal.Stdout(s))
	if s.Bool("exit-code") && len(problems) > 0 {
		return errors.New("the node has " + human.Count(len(problems), "problem"))
	}
	return nil
}
