package main

import (
	"fmt"
	"io"
	"os"

	"github.com/urfave/cli/v2"
	"golang.org/x/term"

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
		s.println("backup written to " + path)
	}
	s.notice("It holds no claims' data and no images. 'berth describe pvc -A' shows the folders to copy.")
	return nil
}
