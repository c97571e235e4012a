package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/urfave/cli/v2"
	corev1 "k8s.io/api/core/v1"

	"berth/agent/pod"
	"berth/cmd/berth/internal/cp"
	"berth/specs"
)

func cpCommand() *cli.Command {
	return &cli.Command{
		Name: "cp", Usage: "Copy a file or a folder to or from a container",
		UsageText: "berth cp [NAMESPACE/]POD:PATH FILE | FILE [NAMESPACE/]POD:PATH [options]",
		Description: `The container must have the program tar.

berth cp db-0:/backups/latest.sql latest.sql
berth cp site/ shop/web-x2v9k:/srv -c app`,
		Flags: objectFlags(containerFlag(),
			boolFlag("no-preserve", "give the copies in the container neither the files' owners nor their modes")),
		Action: action(copyFiles),
	}
}

func copyFiles(s *session) error {
	if s.NArg() != 2 {
		return usageError(s.Context, "give a source and a destination")
	}
	source, sourceErr := cp.ParseLocation(s.Args().Get(0))
	dest, destErr := cp.ParseLocation(s.Args().Get(1))
	if err := errors.Join(sourceErr, destErr); err != nil {
		return err
	}
	if (source.Pod == "") == (dest.Pod == "") {
		return usageError(s.Context, "one of the two must be local, and the other POD:PATH")
	}
	key := specs.Pods.Key(cmp.Or(source.Namespace, dest.Namespace, s.namespace()), cmp.Or(source.Pod, dest.Pod))
	obj, err := s.agent.Get(s.ctx, key)
	if err != nil {
		return err
	}
	name := s.resolveContainer(obj.(*corev1.Pod), s.String("container"))
	container := cp.Container{Stderr: s.App.ErrWriter, Warn: s.warn}
	container.Exec = func(ctx context.Context, process pod.Process) error {
		code, err := s.agent.Exec(ctx, key, name, process)
		if code != 0 {
			return fmt.Errorf("%s in the container has exited with code %d", process.Command[0], code)
		}
		return err
	}
	if dest.Pod == "" {
		return container.Download(s.ctx, source.Path, dest.Path)
	}
	return container.Upload(s.ctx, source.Path, dest.Path, !s.Bool("no-preserve"))
}
