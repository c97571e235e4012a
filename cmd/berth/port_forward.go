package main

import (
	"context"
	"os"
	"os/signal"
	"strings"

	"github.com/urfave/cli/v2"

	"berth/cmd/berth/internal/portforward"
	"berth/cmd/berth/internal/target"
)

func portForwardCommand() *cli.Command {
	return &cli.Command{
		Name: "port-forward", Usage: "Forward local ports to a pod",
		UsageText: "berth port-forward POD | TYPE/NAME [LOCAL:]REMOTE... [options]",
		Description: `berth port-forward service/db 5432
berth port-forward deployment/web 8080:http :9090`,
		Flags: objectFlags(&cli.StringSliceFlag{
			Name: "address", Value: cli.NewStringSlice("localhost"),
			Usage: "listen on `ADDRESSES`: IP addresses or localhost, with commas between",
		}),
		Action: action(portForward),
	}
}

func portForward(s *session) error {
	if s.NArg() < 2 {
		return usageError(s.Context, "give a pod, a workload or a Service, and then at least one port")
	}
	obj, err := s.resolveObject(s.Args().First())
	if err != nil {
		return err
	}
	pod, _, err := target.Pod(s.ctx, s.agent, obj)
	if err != nil {
		return err
	}
	mappings := make([]portforward.Mapping, s.NArg()-1)
	for i, word := range s.Args().Tail() {
		mappings[i], err = portforward.ParseMapping(word, obj, pod)
		if err != nil {
			return err
		}
	}
	// The cause of an interrupt is left out, since it is the usual way to end.
	ctx, cancel := context.WithCancel(s.ctx)
	defer cancel()
	interrupted, stop := signal.NotifyContext(s.ctx, os.Interrupt)
	defer stop()
	context.AfterFunc(interrupted, cancel)
	forwarder := portforward.Forwarder{
		Agent: s.agent, Pod: pod, Print: s.println,
		Warn: func(line string) { s.notice("Warning: " + line) },
	}
	return forwarder.Run(ctx, strings.Split(strings.Join(s.StringSlice("address"), ","), ","), mappings)
}
