package main

import (
	"time"

	"github.com/urfave/cli/v2"

	"berth/agent/daemon"
)

// thawCommand is what the agent runs beside each freeze of pods.
func thawCommand() *cli.Command {
	return &cli.Command{
		Name: daemon.ThawCommand, Hidden: true,
		Action: func(c *cli.Context) error {
			limit, err := time.ParseDuration(c.Args().Get(1))
			if err != nil {
				return err
			}
			return daemon.Thaw(c.Args().First(), limit)
		},
	}
}
