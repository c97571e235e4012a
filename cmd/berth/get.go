package main

import (
	"cmp"
	"errors"

	"github.com/urfave/cli/v2"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"berth/agent/client"
	"berth/cmd/berth/internal/human"
	"berth/cmd/berth/internal/printer"
	"berth/cmd/berth/internal/target"
	"berth/specs"
)

func getCommand() *cli.Command {
	return &cli.Command{
		Name: "get", Usage: "List objects, or print one",
		UsageText: "berth get TYPE[,TYPE] [NAME...] | TYPE/NAME... [options]",
		Description: `berth get pods -l app=web -o wide
berth get deployment/web -o jsonpath='{.status.availableReplicas}'`,
		Flags: targetFlags(
			outputFlag("wide, json, yaml, name or jsonpath=TEMPLATE"), allNamespacesFlag(), fieldSelectorFlag(),
			watchFlag(), noHeadersFlag(),
			boolFlag("show-labels", "add a column of labels"),
			boolFlag("show-managed-fields", "keep metadata.managedFields in JSON and YAML"),
			ignoreNotFoundFlag(),
			&cli.StringFlag{Name: "sort-by", Usage: "sort by the field at `PATH`, such as .metadata.creationTimestamp"},
		),
		Action: action(get),
	}
}

func get(s *session) error {
	f, err := printer.ParseFormat(s.String("output"))
	if err != nil {
		return err
	}
	if names, ok := target.NodeNames(s.Args().Slice()); ok {
		return s.getNode(names, f)
	}
	t, err := s.targets(s.Args().Slice())
	if err != nil {
		return err
	}
	if s.Bool("watch") {
		return s.watch(t, f)
	}
	objects, fetchErr := s.fetch(t)
	if len(objects) == 0 && (fetchErr != nil || s.Bool("ignore-not-found")) {
		return fetchErr
	}
	if err := printer.Sort(objects, s.String("sort-by")); err != nil {
		return err
	}
	switch {
	case !f.IsTable():
		err = s.printObjects(f, objects, len(t.Keys) == 1)
	case len(objects) == 0:
		s.printNoneFound(t.Kinds()...)
	default:
		layout := s.layout(f)
		layout.WithKind = len(t.Kinds()) > 1
		layout.Print(s, objects)
	}
	return cmp.Or(err, fetchErr)
}

func (s *session) getNode(names []string, f printer.Format) error {
	node, err := s.namedNode(names)
	if apierrors.IsNotFound(err) && s.Bool("ignore-not-found") {
		return nil
	}
	if err != nil {
		return err
	}
	return printer.Node(s, node, f, s.layout(f), len(names) > 0)
}

func (s *session) endpointsCell(service specs.Object) string {
	endpoints, err := s.agent.Get(s.ctx, specs.Endpoints.Key(service.GetNamespace(), service.GetName()))
	switch {
	case err == nil:
		return specs.EndpointsCell(endpoints.(*corev1.Endpoints))
	case apierrors.IsNotFound(err):
		return specs.None
	}
	return human.Unknown
}

func (s *session) watch(t target.Set, f printer.Format) error {
	if len(t.Keys)+len(t.Queries) != 1 {
		return errors.New("--watch takes one object, or one type of object")
	}
	if len(t.Keys) == 1 {
		if _, err := s.fetch(t); err != nil {
			return err
		}
		t.Queries = append(t.Queries, client.Named(t.Keys[0]))
	}
	return s.printChanges(t.Queries[0], f, objectsIn, s.layout(f).Rows)
}

// printChanges prints what a query selects and then each change to it. pick filters the changes.
func (s *session) printChanges(
	q client.Query,
	f printer.Format,
	pick func([]client.Change) []specs.Object,
	rows func(objects []specs.Object, withHeader bool) [][]string,
) error {
	var columns printer.Table
	printed := false
	for changes, err := range s.agent.Follow(s.ctx, q) {
		if err := cmp.Or(err, s.writeErr); err != nil {
			return err
		}
		objects := pick(changes)
		if f.IsTable() && len(objects) > 0 {
			columns.Print(s, rows(objects, !printed && !s.Bool("no-headers")))
			printed = true
			continue
		}
		for i := range objects {
			if f.Name == "yaml" && printed {
				s.print("---\n")
			}
			if err := s.printObjects(f, objects[i:i+1], true); err != nil {
				return err
			}
			printed = true
		}
	}
	return nil
}

func objectsIn(changes []client.Change) (objects []specs.Object) {
	for _, change := range changes {
		objects = append(objects, change.Object)
	}
	return objects
}
