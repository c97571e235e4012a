package main

import (
	"github.com/urfave/cli/v2"

	"berth/cmd/berth/internal/export"
	"berth/cmd/berth/internal/human"
)

func exportCommand() *cli.Command {
	return &cli.Command{
		Name: "export", Usage: "Print the node's objects as manifests, for a cluster or another node",
		UsageText: "berth export [options]",
		Description: `They have the Secrets, but neither images nor the data of claims.

berth export | kubectl apply -f -
berth export -n shop --stand-ins=false >shop.yaml`,
		Flags: []cli.Flag{
			&cli.StringFlag{
				Name: "namespace", Aliases: []string{"n"},
				Usage: "export only the namespace `NAME`", DefaultText: "all",
			},
			&cli.BoolFlag{
				Name: "stand-ins", Value: true,
				Usage: "add a hostPath volume for each claim that is a plain folder, " +
					"for a cluster with no default storage class",
			},
			socketFlag(),
		},
		Action: action(runExport),
	}
}

func runExport(s *session) error {
	if s.NArg() > 0 {
		return usageError(s.Context, "export takes no arguments; to print one object, use 'berth get -o yaml'")
	}
	options := export.Options{Namespace: s.String("namespace"), StandIns: s.Bool("stand-ins"), Warn: s.warn}
	objects, err := export.Objects(s.ctx, s.agent, options)
	if err != nil {
		return err
	}
	if len(objects) == 0 {
		s.notice("No resources found")
	}
	for _, obj := range objects {
		text, needs, err := export.Manifest(obj)
		if err != nil {
			return err
		}
		for _, need := range needs {
			s.warn(human.NamespacedRef(obj) + ": " + need)
		}
		s.print("---\n" + string(text))
	}
	return nil
}
