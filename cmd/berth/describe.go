package main

import (
	"github.com/urfave/cli/v2"

	"berth/cmd/berth/internal/describe"
	"berth/cmd/berth/internal/target"
	"berth/specs"
)

func describeCommand() *cli.Command {
	return &cli.Command{
		Name: "describe", Usage: "Show objects in detail, with their events",
		UsageText:   "berth describe TYPE [NAME...] | TYPE/NAME... [options]",
		Description: "berth describe deployment/web\nberth describe pods -l app=web\nberth describe node",
		Flags:       targetFlags(allNamespacesFlag()),
		Action: action(func(s *session) error {
			if names, ok := target.NodeNames(s.Args().Slice()); ok {
				return s.describeNode(names)
			}
			gap := ""
			return s.forEach(s.Args().Slice(), func(obj specs.Object) error {
				s.print(gap)
				gap = "\n\n"
				return describe.Object(s.ctx, s.agent, s, obj)
			})
		}),
	}
}

func (s *session) describeNode(names []string) error {
	node, err := s.namedNode(names)
	if err != nil {
		return err
	}
	return describe.Node(s.ctx, s.agent, s, node)
}
