// Package printer prints objects as kubectl does: as tables, JSON, YAML, names or a JSONPath template.
//
// Its functions ignore write errors. The caller's writer must keep them.
package printer

import (
	"cmp"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/util/jsonpath"

	"berth/cmd/berth/internal/render"
	"berth/specs"
)

// Format is a value of -o. Its Name is empty for the default table.
type Format struct {
	Name string
	path *jsonpath.JSONPath
}

// ParseFormat reads the value of -o.
func ParseFormat(value string) (f Format, err error) {
	name, template, hasTemplate := strings.Cut(value, "=")
	f.Name = name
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

// IsTable reports whether the format is a table, wide or not.
func (f Format) IsTable() bool { return f.Name == "" || f.Name == "wide" }

// list is what kubectl wraps around objects of any kinds.
type list struct {
	APIVersion string         `json:"apiVersion"`
	Items      []specs.Object `json:"items"`
	Kind       string         `json:"kind"`
	Metadata   struct {
		ResourceVersion string `json:"resourceVersion"`
	} `json:"metadata"`
}

// One prints an object without a list around it. The format must not be a table.
func (f Format) One(w io.Writer, obj specs.Object) error {
	if f.Name == "name" {
		Line(w, specs.Ref(obj))
		return nil
	}
	return printValue(w, f, obj)
}

// List prints objects in a List. The format must not be a table.
func (f Format) List(w io.Writer, objects []specs.Object) error {
	switch {
	case f.Name == "name":
		for _, obj := range objects {
			Line(w, specs.Ref(obj))
		}
		return nil
	case f.Name == "jsonpath" || len(objects) == 0:
		return printValue(w, f, &list{APIVersion: "v1", Kind: "List", Items: append([]specs.Object{}, objects...)})
	}
	return printList(w, f, objects)
}

// Line prints one line, with any control characters escaped.
func Line(w io.Writer, line string) { write(w, specs.Printable(line)+"\n") }

func write(w io.Writer, text string) { _, _ = io.WriteString(w, text) }

// printList prints what printValue would for a list, but holds the text of only one item at a time.
func printList(w io.Writer, f Format, objects []specs.Object) error {
	head := "apiVersion: v1\nitems:\n"
	separator := ""
	tail := "kind: List\nmetadata:\n  resourceVersion: \"\"\n"
	encode := func(item render.Tree) ([]byte, error) { return render.YAML([]render.Tree{item}) }
	if f.Name == "json" {
		const indent = "        "
		head = "{\n    \"apiVersion\": \"v1\",\n    \"items\": [\n" + indent
		separator = ",\n" + indent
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
		write(w, head+string(text))
		head = separator
	}
	write(w, tail)
	return nil
}

// InRequestedVersion returns an object in the version that the command line names, as in
// clonesets.v1alpha1.apps.kruise.io, or else in that of the manifest that was last applied.
func InRequestedVersion(obj specs.Object, args []string) specs.Object {
	kind := specs.KindOf(obj)
	for _, version := range kind.Versions() {
		if strings.Contains(strings.Join(args, " "), "."+version+"."+kind.Group) {
			return specs.Convert(obj, version)
		}
	}
	return specs.AsApplied(obj)
}

func printValue[T any](w io.Writer, f Format, value T) error {
	// As a map it prints with its keys in order, as kubectl's does, and a path can walk it.
	tree, err := runtime.DefaultUnstructuredConverter.ToUnstructured(value)
	if err != nil {
		return err
	}
	switch f.Name {
	case "jsonpath":
		return f.path.Execute(w, tree)
	case "yaml":
		text, err := render.YAML(tree)
		write(w, string(text))
		return err
	}
	text, err := render.JSON(tree, "")
	write(w, string(text)+"\n")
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

// plainQuantity has no exponent, since a hash such as 1e99999999 would take hours to parse.
var plainQuantity = regexp.MustCompile(`^-?[0-9.]{1,20}(m|k|[KMGTPE]i?)?$`)

// Sort sorts objects by the field at a path, numbers and quantities by their value. An empty path changes nothing.
func Sort(objects []specs.Object, by string) error {
	if by == "" {
		return nil
	}
	path, err := parsePath("{." + strings.TrimPrefix(strings.Trim(by, "{}"), ".") + "}")
	values := map[specs.Object]string{}
	amounts := map[specs.Object]resource.Quantity{}
	for _, obj := range objects {
		if err == nil {
			values[obj], err = valueAt(path, obj)
			amounts[obj], _ = resource.ParseQuantity(plainQuantity.FindString(values[obj])) // other text counts as 0
		}
	}
	slices.SortStableFunc(objects, func(a, b specs.Object) int {
		x, y := amounts[a], amounts[b]
		return cmp.Or(x.Cmp(y), cmp.Compare(values[a], values[b]))
	})
	return err
}
