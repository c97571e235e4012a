package main

import (
	"errors"
	"slices"

	"github.com/urfave/cli/v2"

	"berth/agent/api"
	"berth/cmd/berth/internal/printer"
	"berth/cmd/berth/internal/progress"
	"berth/cmd/berth/internal/target"
	"berth/cmd/berth/internal/workload"
	"berth/specs"
)

func applyCommand() *cli.Command {
	return &cli.Command{
		Name: "apply", Usage: "Create or update objects from manifests",
		UsageText: "berth apply -f PATH | -k DIR [options]",
		Description: `Every manifest is checked first. Then all of them are stored, or none.

berth apply -f web.yaml --wait
berth apply -k overlays/site
helm template chart | berth apply --skip-unsupported -f -`,
		Flags: objectFlags(
			filenameFlag(), recursiveFlag(), kustomizeFlag(), dryRunFlag(), objectOutputFlag(),
			boolFlag("wait", "wait until the workloads have rolled out and the Jobs have ended"), timeoutFlag(),
			skipUnsupportedFlag(),
			maxPodsFlag("with --dry-run=client, check against a node that runs at most `N` pods"),
		),
		Action: action(apply),
	}
}

func apply(s *session) error {
	format, err := printer.ParseFormat(s.String("output"))
	if err != nil {
		return err
	}
	reader, err := s.manifestsToApply()
	if err != nil || len(reader.Manifests) == 0 {
		return err
	}
	waiter := s.waiter()
	waits := s.Bool("wait") && s.dryRun == ""
	if waits {
		waiter.Jobs = progress.RecordJobs(s.ctx, s.agent, target.InManifests(reader.Manifests).Keys)
		defer waiter.Jobs.Stop()
	}
	results, err := s.submit(reader)
	if err != nil {
		return err
	}

	objects := make([]specs.Object, len(results))
	for i, result := range results {
		objects[i] = result.Object
		for _, warning := range result.Warnings {
			s.warn(warning)
		}
		if format.IsTable() {
			s.printDone(specs.Ref(result.Object) + " " + string(result.Outcome))
		}
	}
	if !format.IsTable() {
		waiter.Step = s.notice // standard output has the objects
		waiter.Screen = nil
		if err := s.printObjects(format, objects, len(objects) == 1); err != nil {
			return err
		}
	}
	if !waits {
		return nil
	}
	objects = slices.DeleteFunc(objects, func(obj specs.Object) bool { return !workload.IsAwaited(obj) })
	return waiter.Wait(s.ctx, objects)
}

// manifestsToApply reads what -f or -k names.
// As long as there is a manifest, the reader's problems are left for submit.
func (s *session) manifestsToApply() (*specs.Reader, error) {
	if s.NArg() > 0 || !s.hasManifests() {
		return nil, usageError(s.Context,
			"give each file or folder with its own -f, or one kustomization with -k, and nothing else")
	}
	reader := &specs.Reader{SkipUnsupported: s.Bool("skip-unsupported")}
	if err := s.readManifests(reader); err != nil {
		return nil, err
	}
	for _, note := range reader.Notes {
		s.note(note.String())
	}
	for _, warning := range reader.Warnings {
		s.warn(warning.String())
	}
	switch {
	case len(reader.Manifests) > 0:
		return reader, nil
	case len(reader.Problems)+len(reader.Warnings)+len(reader.Notes) == 0:
		return nil, errors.New("no objects passed to " + s.Command.Name +
			": the input has no manifest (in a folder, .yaml, .yml and .json files are read)")
	}
	return reader, reader.Err()
}

// submit has the agent apply the manifests, or else says everything that is wrong with them.
func (s *session) submit(reader *specs.Reader) (results []api.Applied[specs.Object], err error) {
	switch {
	case s.dryRun == "client":
		for _, m := range reader.Manifests {
			for _, err := range specs.CheckSize(m.Object, nil, s.Int("max-pods")) {
				reader.Problems = append(reader.Problems, m.Place.WithMessage(err.Field, specs.Explain(err)))
			}
			results = append(results, api.Applied[specs.Object]{Outcome: api.Created, Object: m.Object})
		}
		return results, reader.Err()
	case reader.Err() != nil:
		// The agent may find more, such as a changed selector. If it cannot be asked, these problems are enough.
		s.agent.DryRun = true
		_, err := s.agent.Apply(s.ctx, reader.Manifests)
		more, _ := errors.AsType[specs.Problems](err)
		return nil, append(reader.Problems, more...)
	}
	return s.agent.Apply(s.ctx, reader.Manifests)
}
