package main

import (
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/util/jsonpath"

	"berth/cmd/berth/internal/render"
	"berth/specs"
)

// format is a value of -o.
type format struct {
	name string
	path *jsonpath.JSONPath
}

func parseFormat(value string) (f format, err error) {
	name, template, hasTemplate := strings.Cut(value, "=")
	f.name = name
	switch {
	case name == "jsonpath" && template != "":
		f.path, err = parsePath(template)
	case hasTemplate || !slices.Contains([]string{"", "wide", "json", "yaml", "name"}, name):
		err = fmt.Errorf("unknown output format %q; use wide, json, yaml, name or jsonpath=TEMPLATE", value)
	}
	return f, err
}

func parsePath(template string) (*jsonpath.JSONPath, error) {
	path := jsonpath.New("").AllowMissingKeys(true)
	if err := path.Parse(template); err != nil {
		return nil, fmt.Errorf("error parsing jsonpath %s: %w", template, err)
	}
	return path, nil
}

func (f format) isTable() bool { return f.name == "" || f.name == "wide" }

// list is what kubectl wraps around objects of any kinds.
type list struct {
	APIVersion string         `json:"apiVersion"`
	Items      []specs.Object `json:"items"`
	Kind       string         `json:"kind"`
	Metadata   struct {
		ResourceVersion string `json:"resourceVersion"`
	} `json:"metadata"`
}

// print prints objects in a format other than a table. single asks for the one object without a list around it.
func (f format) print(s *session, objects []specs.Object, single bool) error {
	objects = slices.Clone(objects)
	for i, obj := range objects {
		objects[i] = s.inVersionMeant(obj)
	}
	switch {
	case f.name == "name":
		for _, obj := range objects {
			s.say(specs.Ref(obj))
		}
		return nil
	case single:
		return printValue(s, f, objects[0])
	}
	if f.name == "jsonpath" || len(objects) == 0 {
		return printValue(s, f, &list{APIVersion: "v1", Kind: "List", Items: append([]specs.Object{}, objects...)})
	}
	return printList(s, f, objects)
}

// printList prints what printValue would for a list, but holds the text of only one item at a time.
func printList(s *session, f format, objects []specs.Object) error {
	head, separator, tail := "apiVersion: v1\nitems:\n", "", "kind: List\nmetadata:\n  resourceVersion: \"\"\n"
	encode := func(item render.Tree) ([]byte, error) { return render.YAML([]render.Tree{item}) }
	if f.name == "json" {
		const indent = "        "
		head, separator = "{\n    \"apiVersion\": \"v1\",\n    \"items\": [\n"+indent, ",\n"+indent
		tail = "\n    ],\n    \"kind\": \"List\",\n    \"metadata\": {\n        \"resourceVersion\": \"\"\n    }\n}\n"
		encode = func(item render.Tree) ([]byte, error) { return render.JSON(item, indent) }
	}
	for _, obj := range objects {
		item, err := runtime.DefaultUnstructuredConverter.ToUnstructured(obj)
		if err != nil {
			return err
		}
		text, err := encode(item)
		if err != nil {
			return err
		}
		s.print(head + string(text))
		head = separator
	}
	s.print(tail)
	return nil
}

// inVersionMeant returns an object in the version that the command line names, as in
// clonesets.v1alpha1.apps.kruise.io, or else in that of the manifest that was last applied.
func (s *session) inVersionMeant(obj specs.Object) specs.Object {
	kind := specs.KindOf(obj)
	for _, version := range kind.Versions() {
		if strings.Contains(strings.Join(s.Args().Slice(), " "), "."+version+"."+kind.Group) {
			return specs.Convert(obj, version)
		}
	}
	return specs.AsApplied(obj)
}

func printValue[T any](s *session, f format, value T) error {
	// As a map it prints with its keys in order, as kubectl's does, and a path can walk it.
	tree, err := runtime.DefaultUnstructuredConverter.ToUnstructured(value)
	if err != nil {
		return err
	}
	switch f.name {
	case "jsonpath":
		return f.path.Execute(s, tree)
	case "yaml":
		text, err := render.YAML(tree)
		s.print(string(text))
		return err
	}
	text, err := render.JSON(tree, "")
	s.print(string(text) + "\n")
	return err
}

// valueAt evaluates a path in an object, as text.
func valueAt(path *jsonpath.JSONPath, obj specs.Object) (string, error) {
	tree, err := runtime.DefaultUnstructuredConverter.ToUnstructured(obj)
	if err != nil {
		return "", err
	}
	var text strings.Builder
	err = path.Execute(&text, tree)
	return text.String(), err
}
