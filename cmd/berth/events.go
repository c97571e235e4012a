package main

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/urfave/cli/v2"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/watch"

	"berth/agent/client"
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
	f, err := parseFormat(s.String("output"))
	if err != nil {
		return err
	}
	q, err := s.eventsQuery()
	if err != nil {
		return err
	}
	if s.Bool("watch") {
		return s.printChanges(q, f, func(changes []client.Change) []specs.Object {
			return latestLast(objectsIn(slices.DeleteFunc(changes, func(c client.Change) bool { return c.Type == watch.Deleted })))
		}, s.eventRows)
	}
	objects, err := s.agent.List(s.ctx, q)
	objects = latestLast(objects)
	switch {
	case err != nil:
		return err
	case !f.isTable():
		return f.print(s, objects, false)
	case len(objects) > 0:
		new(table).print(s, s.eventRows(objects, !s.Bool("no-headers")))
	case q.Namespace == "":
		s.aside("No events found.")
	default:
		s.aside("No events found in " + q.Namespace + " namespace.")
	}
	return nil
}

func (s *session) eventsQuery() (client.Query, error) {
	q, wanted := client.Query{Kind: specs.Events, Namespace: s.namespace()}, fields.Set{}
	if s.NArg() > 0 {
		return q, usageError(s.Context, "name an object with --for, as in --for pod/web-x2v9k")
	}
	if s.IsSet("for") {
		word, name, _ := strings.Cut(s.String("for"), "/")
		if name == "" || strings.Contains(name, "/") {
			return q, usageError(s.Context, "--for must be TYPE/NAME")
		}
		kind, err := kindNamed(word)
		if err != nil {
			return q, err
		}
		q.Namespace = kind.Key(q.Namespace, name).Namespace
		wanted["involvedObject.kind"], wanted["involvedObject.name"] = kind.Kind, name
	}
	known, chosen := []string{corev1.EventTypeNormal, corev1.EventTypeWarning}, map[string]bool{}
	for word := range strings.FieldsFuncSeq(strings.Join(s.StringSlice("types"), ","), func(r rune) bool { return r == ',' || r == ' ' }) {
		i := slices.IndexFunc(known, func(name string) bool { return strings.EqualFold(name, word) })
		if i < 0 {
			return q, usageError(s.Context, "--types takes Normal and Warning, not %q", word)
		}
		chosen[known[i]], wanted["type"] = true, known[i]
	}
	if len(chosen) == len(known) {
		delete(wanted, "type")
	}
	q.Fields = wanted.AsSelector().String()
	return q, nil
}

// latestLast sorts events by their last write. Their timestamps would not do: they have whole seconds, and
// the clock may have jumped.
func latestLast(events []specs.Object) []specs.Object {
	slices.SortFunc(events, func(a, b specs.Object) int {
		x, y := a.GetResourceVersion(), b.GetResourceVersion()
		return cmp.Or(cmp.Compare(len(x), len(y)), cmp.Compare(x, y))
	})
	return events
}

func (s *session) eventRows(events []specs.Object, withHeader bool) (rows [][]string) {
	add := func(cells ...string) {
		if s.namespace() != "" {
			cells = cells[1:]
		}
		rows = append(rows, cells)
	}
	if withHeader {
		add("NAMESPACE", "LAST SEEN", "TYPE", "REASON", "OBJECT", "MESSAGE")
	}
	for _, obj := range events {
		e := obj.(*corev1.Event)
		add(e.Namespace, lastSeen(e), e.Type, e.Reason, e.InvolvedObject.Kind+"/"+e.InvolvedObject.Name, strings.TrimSpace(e.Message))
	}
	return rows
}

func lastSeen(e *corev1.Event) string {
	now := time.Now()
	if e.Count > 1 {
		return fmt.Sprintf("%s (x%d over %s)", specs.Age(e.LastTimestamp, now), e.Count, specs.Age(e.FirstTimestamp, now))
	}
	return specs.Age(e.LastTimestamp, now)
}
