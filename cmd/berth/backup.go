package main

import (
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/urfave/cli/v2"
	"golang.org/x/term"

	"berth/agent/daemon"
	"berth/store"
)

func backupCommand() *cli.Command {
	return &cli.Command{
		Name: "backup", Usage: "Save the node's objects to a file, while it runs",
		UsageText: "berth backup FILE [options]",
		Description: "The file has the Secrets, but neither images nor the data of claims. - is standard output.\n\n" +
			"berth backup node.db",
		Flags: []cli.Flag{socketFlag()}, Action: action(backup),
	}
}

func backup(s *session) error {
	path := s.Args().First()
	if s.NArg() != 1 || path == "-" && term.IsTerminal(int(os.Stdout.Fd())) {
		return usageError(s.Context, "give one file, or - and a pipe")
	}
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() && path != "-" {
		return fmt.Errorf("%s is not a regular file; to write to a device or a pipe, give - and redirect the output", path)
	}
	content, err := s.agent.Backup(s.ctx)
	if err != nil {
		return err
	}
	defer func() { _ = content.Close() }()
	if path == "-" {
		_, err = io.Copy(s, content)
	} else {
		err = store.Replace(path, content, nil)
	}
	if err != nil {
		return fmt.Errorf("writing the backup: %w", err)
	}
	if path != "-" {
		s.say("backup written to " + path)
	}
	s.aside("It holds no claims' data and no images. 'berth describe pvc -A' shows the folders to copy.")
	return nil
}

func restoreCommand() *cli.Command {
	return &cli.Command{
		Name: "restore", Usage: "Replace the node's objects with those of a backup",
		UsageText: "berth restore FILE [options]",
		Description: "The agent must be stopped, which stops no pod. The next one rolls the workloads to what the backup says.\n\n" +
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
	aside, err := store.Restore(daemon.StorePath(s.String("state-dir")), content)
	if errors.Is(err, store.ErrLocked) {
		return errors.New("an agent is running; stop it first with 'sudo systemctl stop berth', which stops no pod")
	} else if err != nil {
		return err
	}
	if aside != "" {
		s.say("the store that was there is kept as " + aside)
	}
	s.say("restored; now start the agent")
	return nil
}
