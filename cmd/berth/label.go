package main

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"

	"berth/cmd/berth/internal/printer"
	"berth/cmd/berth/internal/target"
	"berth/specs"
)

// metadataMap is an object's labels or its annotations, which "label" and "annotate" edit alike.
type metadataMap struct {
	noun, example string
	get           func(specs.Object) map[string]string
	set           func(specs.Object, map[string]string)
	// The outcomes, in kubectl's words.
	added, removed, unchanged string
}

func labelCommand() *cli.Command {
	labels := metadataMap{
		noun: "label", example: "tier=front", get: specs.Object.GetLabels, set: specs.Object.SetLabels,
		added: "labeled", removed: "unlabeled", unchanged: "not labeled",
	}
	return labels.command("label", "To take a pod out of its Deployment and keep it running:\n\n"+
		"berth label pod web-x2v9k --overwrite app=quarantine")
}

func annotateCommand() *cli.Command {
	annotations := metadataMap{
		noun: "annotation", example: "berth/pull-first=true",
		get: specs.Object.GetAnnotations, set: specs.Object.SetAnnotations,
		added: "annotated", removed: "annotated", unchanged: "annotated",
	}
	return annotations.command("annotate", "berth annotate deployment web berth/auto-rollback=true")
}

func (m metadataMap) command(name, description string) *cli.Command {
	return &cli.Command{
		Name: name, Usage: "Add, change or remove " + m.noun + "s",
		UsageText:   "berth " + name + " TYPE NAME... KEY=VALUE... KEY-... [options]",
		Description: description,
		Flags: targetFlags(allFlag(), allNamespacesFlag(), fieldSelectorFlag(), dryRunFlag(), objectOutputFlag(),
			boolFlag("list", "print the "+m.noun+"s, with any changes, and store nothing"),
			stringFlag("resource-version", "fail unless the object is at `VERSION`"),
			boolFlag("overwrite", "allow an existing "+m.noun+"'s value to change")),
		Action: action(m.run),
	}
}

// isMetadataChange tells KEY=VALUE and KEY- from the name of an object.
func isMetadataChange(word string) bool {
	return strings.Contains(word, "=") || strings.HasSuffix(word, "-")
}

func (m metadataMap) run(s *session) error {
	if s.Bool("list") && !slices.ContainsFunc(s.Args().Slice(), isMetadataChange) {
		return m.list(s, s.Args().Slice(), nil)
	}
	format, err := printer.ParseFormat(s.String("output"))
	if err != nil {
		return err
	}
	words, changes, err := s.splitChanges(isMetadataChange, m.example)
	if err != nil {
		return err
	}
	for _, change := range changes {
		if key, _, isSet := strings.Cut(change, "="); isSet && slices.Contains(changes, key+"-") {
			return fmt.Errorf("the %s %q cannot be both set and removed in one command", m.noun, key)
		}
	}
	if s.Bool("list") {
		return m.list(s, words, changes)
	}
	return s.changeEach(words, func(obj specs.Object) error {
		outcome := ""
		obj, _, err := s.agent.Edit(s.ctx, specs.KeyOf(obj), func(obj specs.Object) (_ specs.Object, err error) {
			if want, is := s.String("resource-version"), obj.GetResourceVersion(); want != "" && want != is {
				return nil, fmt.Errorf("%s has been modified: its resourceVersion is %s", specs.Ref(obj), is)
			}
			outcome, err = m.edit(obj, changes, s.Bool("overwrite"))
			return obj, err
		})
		if err != nil {
			return err
		}
		return s.printOutcome(format, obj, outcome)
	})
}

// list prints the entries as the changes would leave them. Unless one object is named, each has a heading.
func (m metadataMap) list(s *session, words, changes []string) error {
	return s.forEach(words, func(obj specs.Object) error {
		if _, err := m.edit(obj, changes, s.Bool("overwrite")); err != nil {
			return err
		}
		indent := ""
		if !target.IsSingle(words) {
			kind := specs.KindOf(obj)
			s.println(fmt.Sprintf("Listing %ss for %s.%s/%s:", m.noun, kind.Kind, kind.Group, obj.GetName()))
			indent = " "
		}
		entries := m.get(obj)
		for _, key := range slices.Sorted(maps.Keys(entries)) {
			s.println(indent + key + "=" + entries[key])
		}
		return nil
	})
}

func (m metadataMap) edit(obj specs.Object, changes []string, overwrite bool) (outcome string, err error) {
	before := m.get(obj)
	after := map[string]string{}
	maps.Copy(after, before)
	for _, change := range changes {
		key, value, isSet := strings.Cut(change, "=")
		if !isSet {
			delete(after, strings.TrimSuffix(key, "-"))
			continue
		}
		if had, ok := before[key]; ok && had != value && !overwrite {
			err = errors.Join(err, fmt.Errorf("'%s' already has a value (%s), and --overwrite is false", key, had))
		}
		after[key] = value
	}
	m.set(obj, after)
	switch {
	case maps.Equal(before, after):
		return m.unchanged, err
	case len(after) < len(before):
		return m.removed, err
	}
	return m.added, err
}
