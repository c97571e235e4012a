package main

import (
	"cmp"
	"errors"

	"github.com/urfave/cli/v2"

	"berth/cmd/berth/internal/editor"
	"berth/cmd/berth/internal/printer"
	"berth/specs"
)

func editCommand() *cli.Command {
	return &cli.Command{
		Name: "edit", Usage: "Change objects in a text editor",
		UsageText: "berth edit TYPE [NAME...] | TYPE/NAME... [options]",
		Description: `The editor is KUBE_EDITOR, else EDITOR, else vi.

berth edit deployment/web`,
		Flags:  targetFlags(outputFlag("yaml or json")),
		Action: action(edit),
	}
}

func edit(s *session) error {
	format := printer.Format{Name: cmp.Or(s.String("output"), "yaml")}
	if format.Name != "yaml" && format.Name != "json" {
		return usageError(s.Context, "-o must be yaml or json, not %q", format.Name)
	}
	return s.forEach(s.Args().Slice(), func(obj specs.Object) error {
		err := editor.Edit(s.ctx, s.agent, printer.InRequestedVersion(obj, s.Args().Slice()), format)
		if cancelled, ok := errors.AsType[editor.Cancelled](err); ok {
			s.notice(cancelled.Error())
			return nil
		}
		if err == nil {
			s.printDone(specs.Ref(obj) + " edited")
		}
		return err
	})
}
