package main

import (
	"fmt"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"

	"berth/specs"
)

func setCommand() *cli.Command {
	return &cli.Command{
		Name: "set", Usage: "Change one thing about an object",
		Description: "berth set image deployment/web app=example.com/web:v2",
		Subcommands: []*cli.Command{{
			Name: "image", Usage: "Change containers' images",
			UsageText: "berth set image TYPE/NAME... CONTAINER=IMAGE... [options]",
			Description: "The container * means all of them, init containers too.\n\n" +
				"berth set image deployment/web app=example.com/web:v2",
			Flags:  targetFlags(allFlag(), dryRunFlag()),
			Action: action(setImage),
		}},
	}
}

func setImage(s *session) error {
	words, changes, err := s.splitChanges(func(word string) bool { return strings.Contains(word, "=") }, "app=nginx:1.27")
	if err != nil {
		return err
	}
	return s.changeEach(words, func(obj specs.Object) error {
		_, changed, err := s.agent.Edit(s.ctx, specs.KeyOf(obj), func(obj specs.Object) (specs.Object, error) {
			return obj, replaceImages(obj, changes)
		})
		if err == nil && changed {
			s.printDone(specs.Ref(obj) + " image updated")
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
			return fmt.Errorf("unable to find container named %q; %s has %s",
				name, specs.Ref(obj), strings.Join(names, ", "))
		}
	}
	return nil
}
