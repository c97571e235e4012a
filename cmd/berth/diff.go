package main

import (
	"errors"

	"github.com/urfave/cli/v2"

	"berth/cmd/berth/internal/diff"
	"berth/cmd/berth/internal/terminal"
)

// errDiffers is not printed. It exits with 1, so any other error of diff must exit with 2.
var errDiffers = errors.New("something would change")

func diffCommand() *cli.Command {
	return &cli.Command{
		Name: "diff", Usage: "Show what apply would change, and which pods it would replace",
		UsageText: "berth diff -f PATH | -k DIR [options]",
		Description: "It exits with 0 if nothing would change, 1 if something would, and 2 if it cannot tell.\n\n" +
			"berth diff -f web.yaml",
		Flags: objectFlags(filenameFlag(), recursiveFlag(), kustomizeFlag(), skipUnsupportedFlag()),
		Action: action(func(s *session) error {
			differs, err := showDiff(s)
			if err == nil && s.writeErr == nil && differs {
				return errDiffers
			}
			return err
		}),
	}
}

func showDiff(s *session) (differs bool, err error) {
	reader, err := s.manifestsToApply()
	if err != nil || len(reader.Manifests) == 0 {
		return false, err
	}
	s.agent.DryRun = true
	results, err := s.submit(reader) // for problems and warnings that name their files
	if err != nil {
		return false, err
	}
	for _, result := range results {
		for _, warning := range result.Warnings {
			s.warn(warning)
		}
	}
	differences, err := s.agent.Diff(s.ctx, reader.Manifests)
	if err != nil {
		return false, err
	}
	screen := terminal.Stdout(s)
	for _, d := range differences {
		lines, err := diff.Lines(d.Before, d.After)
		if err != nil {
			return false, err
		}
		for _, line := range lines {
			s.print(screen.Paint(line.Color, line.Text) + "\n")
			differs = true
		}
	}
	return differs, nil
}
