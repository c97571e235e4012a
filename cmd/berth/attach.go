package main

import (
	"context"
	"fmt"
	"strings"

	"github.com/urfave/cli/v2"

	"berth/agent/pod"
	"berth/specs"
)

func attachCommand() *cli.Command {
	return &cli.Command{
		Name: "attach", Usage: "Join the process that runs in a container",
		UsageText: "berth attach POD | TYPE/NAME [options]",
		Description: `berth attach deployment/web
berth attach -it console -c app`,
		Flags: objectFlags(
			containerFlag(),
			boolFlag("stdin", "pass standard input to the container, if it has 'stdin: true'", "i"),
			boolFlag("tty", "with --stdin, use the container's terminal, if it has 'tty: true'", "t"),
			boolFlag("quiet", "print only what the container does", "q"),
		),
		Action: action(attach),
	}
}

func attach(s *session) error {
	if s.NArg() == 0 || s.NArg() > 2 {
		return usageError(s.Context, "give one pod or workload")
	}
	chosen, err := s.resolvePod(strings.Join(s.Args().Slice(), "/")) // kubectl also takes TYPE NAME
	if err != nil {
		return err
	}
	name := s.resolveContainer(chosen, s.String("container"))
	stdin, tty := s.Bool("stdin"), s.Bool("tty")
	if container := specs.ContainerNamed(&chosen.Spec, name); container != nil { // otherwise the agent lists the names
		if stdin && !container.Stdin {
			return fmt.Errorf("container %q takes no input; give it 'stdin: true', or leave out --stdin", name)
		}
		if tty && !container.TTY {
			s.notice("Unable to use a TTY - container " + name + " did not allocate one")
		}
		tty = container.TTY
	}
	return s.withStreams(stdin, tty, func(ctx context.Context, streams pod.Process) error {
		if streams.TTY && !s.Bool("quiet") {
			s.notice("Press Enter if there is no prompt.\r")
		}
		return s.agent.Attach(ctx, specs.KeyOf(chosen), name, streams)
	})
}
