package main

import (
	"slices"
	"strings"

	"github.com/urfave/cli/v2"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/watch"

	"berth/agent/client"
	"berth/cmd/berth/internal/diagnose"
	"berth/cmd/berth/internal/printer"
	"berth/cmd/berth/internal/target"
	"berth/specs"
)

func eventsCommand() *cli.Command {
	return &cli.Command{
		Name: "events", Usage: "List what has happened, the latest last",
		UsageText: "berth events [options]",
		Description: `berth events --for deployment/web --watch
berth events -A --types=Warning`,
		Flags: objectFlags(
			allNamespacesFlag(), watchFlag(), noHeadersFlag(), objectOutputFlag(),
			&cli.StringFlag{Name: "for", Usage: "show only the events of the object `TYPE/NAME`"},
			&cli.StringSliceFlag{Name: "types", Usage: "show only these `TYPES`: Normal, Warning, or both with a comma between"},
		),
		Action: action(events),
	}
}

func events(s *session) error {
	f, err := printer.ParseFormat(s.String("output"))
	if err != nil {
		return err
	}
	q, err := s.eventsQuery()
	if err != nil {
		return err
	}
	layout := s.layout(f)
	if s.Bool("watch") {
		return s.printChanges(q, f, newEvents, layout.EventRows)
	}
	objects, err := s.agent.List(s.ctx, q)
	objects = diagnose.SortEvents(objects)
	switch {
	case err != nil:
		return err
	case !f.IsTable():
		return s.printObjects(f, objects, false)
	case len(objects) > 0:
		new(printer.Table).Print(s, layout.EventRows(objects, !layout.NoHeaders))
	case q.Namespace == "":
		s.notice("No events found.")
	default:
		s.notice("No events found in " + q.Namespace + " namespace.")
	}
	return nil
}

// newEvents returns the events that were added or repeated, in order.
func newEvents(changes []client.Change) []specs.Object {
	changes = slices.DeleteFunc(changes, func(c client.Change) bool { return c.Type == watch.Deleted })
	return diagnose.SortEvents(objectsIn(changes))
}

func (s *session) eventsQuery() (client.Query, error) {
	q := client.Query{Kind: specs.Events, Namespace: s.namespace()}
	wanted := fields.Set{}
	if s.NArg() > 0 {
		return q, usageError(s.Context, "name an object with --for, as in --for pod/web-x2v9k")
	}
	if s.IsSet("for") {
		word, name, _ := strings.Cut(s.String("for"), "/")
		if name == "" || strings.Contains(name, "/") {
			return q, usageError(s.Context, "--for must be TYPE/NAME")
		}
		kind, err := target.KindNamed(word)
		if err != nil {
			return q, err
		}
		q.Namespace = kind.Key(q.Namespace, name).Namespace
		wanted["involvedObject.kind"], wanted["involvedObject.name"] = kind.Kind, name
	}
	known := []string{corev1.EventTypeNormal, corev1.EventTypeWarning}
	chosen := map[string]bool{}
	for _, word := range listOf(s.Context, "types") {
		i := slices.IndexFunc(known, func(name string) bool { return strings.EqualFold(name, word) })
		if i < 0 {
			return q, usageError(s.Context, "--types takes Normal and Warning, not %q", word)
		}
		chosen[known[i]] = true
		wanted["type"] = known[i]
	}
	if len(chosen) == len(known) {
		delete(wanted, "type")
	}
	q.Fields = wanted.AsSelector().String()
	return q, nil
}
