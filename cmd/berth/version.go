package main

import (
	"cmp"
	"errors"

	"github.com/urfave/cli/v2"

	"berth/agent/client"
)

// version is set by the Makefile.
var version = "devel"

func versionCommand() *cli.Command {
	return &cli.Command{
		Name: "version", Usage: "Print the versions of this program, the agent and containerd",
		UsageText: "berth version [options]", Description: "berth version --client",
		Flags: []cli.Flag{boolFlag("client", "do not ask the agent"), socketFlag()},
		Action: action(func(s *session) error {
			s.println("Client Version: " + version)
			if s.Bool("client") {
				return nil
			}
			versions, err := s.agent.Versions(s.ctx)
			switch {
			case errors.Is(err, client.ErrNoAgent): // a fresh install has a version too
				s.notice(err.Error())
				return nil
			case err == nil:
				s.println("Server Version: " + versions.Agent)
				s.println("containerd Version: " + cmp.Or(versions.Containerd, "unknown: it is not answering"))
			}
			return err
		}),
	}
}
