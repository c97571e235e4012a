package main

import (
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/schollz/progressbar/v3"
	"github.com/urfave/cli/v2"
	"golang.org/x/term"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"berth/store"
)

func backupCommand() *cli.Command {
	return &cli.Command{
		Name: "backup", Usage: "Save the node's objects, and its claims' data, while it runs",
		UsageText: "berth backup [--data] FILE [options]",
		Description: "The file has the Secrets, but no images. - is standard output.\n\n" +
			"berth backup node.db\nberth backup --data node.tar",
		Flags: []cli.Flag{
			boolFlag("data", "write a tar that has the claims' data too; their pods are frozen while it is copied"),
			socketFlag(),
		},
		Action: action(backup),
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
	content, err := openBackup(s)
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
	if !s.Bool("data") {
		s.notice("It holds no claims' data and no images. --data adds the data.")
	}
	return nil
}

func openBackup(s *session) (io.ReadCloser, error) {
	if !s.Bool("data") {
		return s.agent.Backup(s.ctx)
	}
	content, size, err := s.agent.BackupWithData(s.ctx)
	if apierrors.IsNotFound(err) {
		return nil, errors.New("the agent is of an earlier release, which cannot back up data; restart it")
	}
	if err != nil {
		return nil, err
	}
	return withProgress{content, progressBar("backing up", size)}, nil
}

// withProgress shows how much has been read, until the end or an error. The bar's total may be an estimate.
type withProgress struct {
	io.ReadCloser
	bar *progressbar.ProgressBar
}

func (w withProgress) Read(data []byte) (int, error) {
	n, err := w.ReadCloser.Read(data)
	if reached := w.bar.State().CurrentNum + int64(n); reached >= w.bar.GetMax64() {
		w.bar.ChangeMax64(reached + 1) // a full bar would vanish
	}
	_ = w.bar.Add(n)
	if err != nil {
		_ = w.bar.Finish()
	}
	return n, err
}
