package main

import (
	"github.com/urfave/cli/v2"

	"berth/cmd/berth/internal/describe"
	"berth/specs"
)

func describeCommand() *cli.Command {
	return &cli.Command{
		Name: "describe", Usage: "Show objects in detail, with their events",
		UsageText:   "berth describe TYPE [NAME...] | TYPE/NAME... [options]",
		Description: "berth describe deployment/web\nberth describe pods -l app=web",
		Flags:       targetFlags(allNamespacesFlag()),
		Action: action(func(s *session) error {
			gap := ""
			return s.forEach(s.Args().Slice(), func(obj specs.Object) error {
				s.print(gap)
				gap = "\n\n"
				return describe.Object(s.ctx, s.agent, s, obj)
			})
		}),
	}
}
