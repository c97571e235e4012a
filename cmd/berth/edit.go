package main

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"

	"berth/specs"
)

func scaleCommand() *cli.Command {
	return &cli.Command{
		Name: "scale", Usage: "Set the number of a workload's pods",
		UsageText:   "berth scale TYPE/NAME... --replicas=N [options]",
		Description: "berth scale deployment/web --replicas=5",
		Flags: targetFlags(allFlag(), dryRunFlag(),
			&cli.Int64Flag{Name: "replicas", Value: -1, Usage: "keep `N` pods", DefaultText: "required"}),
		Action: action(scale),
	}
}

func scale(s *session) error {
	if n := s.Int64("replicas"); n < 0 || n > math.MaxInt32 {
		return usageError(s.Context, "--replicas is required, and must be from 0 to %d", math.MaxInt32)
	}
	return s.each(s.Args().Slice(), true, func(obj specs.Object) error {
		if !specs.KindOf(obj).IsWorkload() {
			return fmt.Errorf("%s has no replicas to scale", specs.Ref(obj))
		}
		err := s.agent.Scale(s.ctx, specs.KeyOf(obj), s.Int64("replicas"))
		if err == nil {
			s.done(specs.Ref(obj) + " scaled")
		}
		return err
	})
}

func setCommand() *cli.Command {
	return &cli.Command{
		Name: "set", Usage: "Change one thing about an object",
		Description: "berth set image deployment/web app=example.com/web:v2",
		Subcommands: []*cli.Command{{
			Name: "image", Usage: "Change containers' images",
			UsageText:   "berth set image TYPE/NAME... CONTAINER=IMAGE... [options]",
			Description: "The container * means all of them, init containers too.\n\nberth set image deployment/web app=example.com/web:v2",
			Flags:       targetFlags(allFlag(), dryRunFlag()),
			Action:      action(setImage),
		}},
	}
}

// splitAt divides the arguments into the objects and, from the first that is one, the changes.
func (s *session) splitAt(isChange func(string) bool, example string) (objects, changes []string, err error) {
	words := s.Args().Slice()
	i := slices.IndexFunc(words, isChange)
	if i < 0 || slices.ContainsFunc(words[i:], func(word string) bool { return !isChange(word) }) {
		return nil, nil, usageError(s.Context, "give the objects first, and then at least one change such as %s", example)
	}
	return words[:i], words[i:], nil
}

func setImage(s *session) error {
	words, changes, err := s.splitAt(func(word string) bool { return strings.Contains(word, "=") }, "app=nginx:1.27")
	if err != nil {
		return err
	}
	return s.each(words, true, func(obj specs.Object) error {
		_, changed, err := s.agent.Edit(s.ctx, specs.KeyOf(obj), func(obj specs.Object) (specs.Object, error) {
			return obj, replaceImages(obj, changes)
		})
		if err == nil && changed {
			s.done(specs.Ref(obj) + " image updated")
		}
		return err
	})
}

func replaceImages(obj specs.Object, changes []string) error {
	spec, _, ok := specs.PodSpecOf(obj)
	if !ok {
		return fmt.Errorf("%s has no containers", specs.Ref(obj))
	}
	for _, change := range changes {
		name, image, _ := strings.Cut(change, "=")
		var names []string
		for container := range specs.AllContainers(spec) {
			names = append(names, container.Name)
			if name == "*" || name == container.Name {
				container.Image = image
			}
		}
		if name != "*" && !slices.Contains(names, name) {
			return fmt.Errorf("unable to find container named %q; %s has %s", name, specs.Ref(obj), strings.Join(names, ", "))
		}
	}
	return nil
}
