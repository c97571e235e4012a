package main

import (
	"cmp"
	"errors"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/urfave/cli/v2"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/labels"

	"berth/agent/client"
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
			switchFlag("show-labels", "add a column of labels"),
			ignoreNotFoundFlag(),
			&cli.StringFlag{Name: "sort-by", Usage: "sort by the field at `PATH`, such as .metadata.creationTimestamp"},
		),
		Action: action(get),
	}
}

func fieldSelectorFlag() cli.Flag {
	return &cli.StringFlag{Name: "field-selector", Usage: "choose objects by fields, with a `SELECTOR` such as status.phase=Running"}
}

func ignoreNotFoundFlag() cli.Flag {
	return switchFlag("ignore-not-found", "pass over names that do not exist")
}

func get(s *session) error {
	f, err := parseFormat(s.String("output"))
	if err != nil {
		return err
	}
	if names, ok := nodesMeant(s.Args().Slice()); ok {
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
	if err := sortObjects(objects, s.String("sort-by")); err != nil {
		return err
	}
	switch {
	case !f.isTable():
		err = f.print(s, objects, len(t.keys) == 1)
	case len(objects) == 0:
		s.nothingFound(t.kinds()...)
	default:
		s.printTables(objects, f, len(t.kinds()) > 1)
	}
	return cmp.Or(err, fetchErr)
}

func sortObjects(objects []specs.Object, by string) error {
	if by == "" {
		return nil
	}
	path, err := parsePath("{." + strings.TrimPrefix(strings.Trim(by, "{}"), ".") + "}")
	values := map[specs.Object]string{}
	for _, obj := range objects {
		if err == nil {
			values[obj], err = valueAt(path, obj)
		}
	}
	slices.SortStableFunc(objects, func(a, b specs.Object) int {
		x, _ := strconv.ParseInt(values[a], 10, 64)
		y, _ := strconv.ParseInt(values[b], 10, 64)
		return cmp.Or(cmp.Compare(x, y), cmp.Compare(values[a], values[b]))
	})
	return err
}

// printTables prints a table for each run of objects of one kind.
func (s *session) printTables(objects []specs.Object, f format, withKind bool) {
	for len(objects) > 0 {
		kind := specs.KindOf(objects[0])
		n := slices.IndexFunc(objects, func(obj specs.Object) bool { return specs.KindOf(obj) != kind })
		if n < 0 {
			n = len(objects)
		}
		new(table).print(s, s.rows(objects[:n], f, !s.Bool("no-headers"), withKind))
		objects = objects[n:]
		if len(objects) > 0 && !s.Bool("no-headers") {
			s.print("\n")
		}
	}
}

// rows lays out one or more objects of one kind.
func (s *session) rows(objects []specs.Object, f format, withHeader, withKind bool) (rows [][]string) {
	kind := specs.KindOf(objects[0])
	columns := kind.Columns
	add := func(namespace string, cell func(int) string, labels string) {
		var row []string
		if s.namespace() == "" && !kind.NodeWide {
			row = append(row, namespace)
		}
		for i, column := range columns {
			if column.Priority == 0 || f.name == "wide" {
				row = append(row, cell(i))
			}
		}
		if s.Bool("show-labels") {
			row = append(row, labels)
		}
		rows = append(rows, row)
	}
	if withHeader {
		add("NAMESPACE", func(i int) string { return strings.ToUpper(columns[i].Name) }, "LABELS")
	}
	for _, obj := range objects {
		cells := specs.Row(obj, time.Now())
		if kind == specs.Services {
			cells[specs.EndpointsColumn] = s.endpointsCell(obj)
		}
		add(obj.GetNamespace(), func(i int) string {
			if withKind && columns[i].Format == "name" {
				return specs.Ref(obj)
			}
			return cells[i]
		}, labels.FormatLabels(obj.GetLabels()))
	}
	return rows
}

func (s *session) endpointsCell(service specs.Object) string {
	switch endpoints, err := s.agent.Get(s.ctx, specs.Endpoints.Key(service.GetNamespace(), service.GetName())); {
	case err == nil:
		return specs.EndpointsCell(endpoints.(*corev1.Endpoints))
	case apierrors.IsNotFound(err):
		return specs.None
	}
	return unknown
}

func (s *session) watch(t targets, f format) error {
	if len(t.keys)+len(t.queries) != 1 {
		return errors.New("--watch takes one object, or one type of object")
	}
	if len(t.keys) == 1 {
		if _, err := s.fetch(t); err != nil {
			return err
		}
		t.queries = append(t.queries, client.Named(t.keys[0]))
	}
	return s.printChanges(t.queries[0], f, objectsIn,
		func(objects []specs.Object, withHeader bool) [][]string { return s.rows(objects, f, withHeader, false) })
}

// printChanges prints what a query selects and then each change to it, as far as pick lets them through.
func (s *session) printChanges(q client.Query, f format, pick func([]client.Change) []specs.Object, rows func([]specs.Object, bool) [][]string) error {
	var columns table
	printed := false
	for changes, err := range s.agent.Follow(s.ctx, q) {
		if err := cmp.Or(err, s.writeErr); err != nil {
			return err
		}
		objects := pick(changes)
		if f.isTable() && len(objects) > 0 {
			columns.print(s, rows(objects, !printed && !s.Bool("no-headers")))
			printed = true
			continue
		}
		for i := range objects {
			if f.name == "yaml" && printed {
				s.print("---\n")
			}
			if err := f.print(s, objects[i:i+1], true); err != nil {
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
