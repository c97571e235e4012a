package main

import (
	"errors"
	"os"

	"github.com/urfave/cli/v2"

	"berth/agent/daemon"
	"berth/store"
)

func restoreCommand() *cli.Command {
	return &cli.Command{
		Name: "restore", Usage: "Replace the node's objects, and its claims' data, with a backup's",
		UsageText: "berth restore FILE [options]",
		Description: "The agent must be stopped, which stops no pod. " +
			"The next one rolls the workloads to what the backup says. " +
			"If it has data, no pod may be using those claims, and what they hold now is kept.\n\n" +
			"sudo berth restore node.db",
		Args: true, Flags: agentSettings("state-dir"), Action: withAgentSettings(restore),
	}
}

func restore(s *session) error {
	if s.NArg() != 1 {
		return usageError(s.Context, "give one file, or - for standard input")
	}
	content := s.App.Reader
	if path := s.Args().First(); path != "-" {
		file, err := os.Open(path)
		if err != nil {
			return err
		}
		defer func() { _ = file.Close() }()
		content = file
	}
	if err := os.MkdirAll(s.String("state-dir"), 0o700); err != nil {
		return err
	}
	previous, err := daemon.Restore(s.ctx, s.String("state-dir"), content, s.println)
	if errors.Is(err, store.ErrLocked) {
		return errors.New("an agent is running; stop it first with 'sudo systemctl stop berth', which stops no pod")
	}
	if err != nil {
		return err
	}
	if previous != "" {
		s.println("the store that was there is kept as " + previous)
	}
	s.println("restored; now start the agent")
	return nil
}
