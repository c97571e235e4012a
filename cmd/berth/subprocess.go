package main

import (
	"os"
	"os/signal"
	"syscall"

	"github.com/urfave/cli/v2"
	"go.uber.org/zap"

	"berth/agent/daemon"
)

// subprocessCommands are for the agent, which starts its other processes with them.
func subprocessCommands() (commands []*cli.Command) {
	for _, name := range daemon.Subprocesses() {
		commands = append(commands, &cli.Command{
			Name: name, Hidden: true,
			Usage:     "Run the " + name + "; only the agent does this",
			UsageText: "berth " + name + " DIR",
			Action:    runSubprocess,
		})
	}
	return commands
}

func runSubprocess(c *cli.Context) error {
	if c.NArg() != 1 {
		return usageError(c, "the agent starts the %s by itself", c.Command.Name)
	}
	ctx, stop := signal.NotifyContext(c.Context, os.Interrupt, syscall.SIGTERM)
	defer stop()
	return daemon.RunSubprocess(ctx, c.Command.Name, c.Args().First(), newLogger(zap.InfoLevel))
}
