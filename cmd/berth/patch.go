package main

import (
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/urfave/cli/v2"
	"k8s.io/apimachinery/pkg/types"

	"berth/cmd/berth/internal/manifest"
	"berth/cmd/berth/internal/printer"
	"berth/specs"
)

var patchTypes = map[string]types.PatchType{
	"strategic": types.StrategicMergePatchType, "merge": types.MergePatchType, "json": types.JSONPatchType,
}

func patchCommand() *cli.Command {
	return &cli.Command{
		Name: "patch", Usage: "Change some of an object's fields",
		UsageText: "berth patch TYPE NAME... -p PATCH [options]",
		Description: `berth patch cronjob backup -p '{"spec":{"suspend":true}}'
berth patch deployment/web --type=json --patch-file=fix.yaml`,
		Flags: targetFlags(dryRunFlag(), objectOutputFlag(),
			&cli.StringFlag{Name: "patch", Aliases: []string{"p"}, Usage: "apply `PATCH`, which is JSON or YAML"},
			stringFlag("patch-file", "read the patch from `FILE`"),
			&cli.StringFlag{Name: "type", Value: "strategic", Usage: "read it as `FORMAT`: strategic, merge or json"},
		),
		Action: action(patch),
	}
}

func patch(s *session) error {
	format, err := printer.ParseFormat(s.String("output"))
	if err != nil {
		return err
	}
	patchType, ok := patchTypes[strings.ToLower(s.String("type"))]
	if !ok {
		return usageError(s.Context, "--type must be strategic, merge or json, not %q", s.String("type"))
	}
	data, err := s.readPatch()
	if err != nil {
		return err
	}
	return s.changeEach(s.Args().Slice(), func(obj specs.Object) error {
		obj = printer.InRequestedVersion(obj, s.Args().Slice())
		patched, err := s.agent.Patch(s.ctx, obj, patchType, data)
		if err != nil {
			return err
		}
		if specs.Equal(patched, obj) {
			return s.printOutcome(format, patched, "patched (no change)")
		}
		return s.printOutcome(format, patched, "patched")
	})
}

// readPatch returns the patch that the flags give, as JSON.
func (s *session) readPatch() ([]byte, error) {
	text, path := []byte(s.String("patch")), s.String("patch-file")
	if (len(text) == 0) == (path == "") {
		return nil, usageError(s.Context, "give the patch with either -p or --patch-file")
	}
	if path != "" {
		file, err := os.Open(path)
		if err != nil {
			return nil, err
		}
		defer func() { _ = file.Close() }()
		text, err = io.ReadAll(io.LimitReader(file, specs.MaxStoredBytes+1))
		if err != nil {
			return nil, err
		}
	}
	data, err := manifest.ToJSON(text)
	if err != nil {
		return nil, fmt.Errorf("the patch cannot be read: %w", err)
	}
	if data[0] != '{' && data[0] != '[' {
		return nil, usageError(s.Context, "the patch must be a map, or with --type=json a list")
	}
	return data, nil
}
