package openapi

import (
	"encoding/json"
	"flag"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

var update = flag.Bool("update", false, "rewrite markers.txt")

const regenerate = "go test ./agent/internal/openapi -run Markers -update"

// TestMarkers holds the table to the comments in the source of the Go types, from which Kubernetes' schemas are made.
func TestMarkers(t *testing.T) {
	types := map[reflect.Type]bool{}
	for _, resource := range Resources() {
		collectStructs(resource.Type, types)
	}
	source := readComments(t, types)
	lines := map[string]bool{}
	for parent := range types {
		if m := parseMarkers(source[parent.PkgPath()+"."+parent.Name()]); m[mapTypeMarker] != "" {
			lines[nameOf(parent)+" "+mapTypeMarker+"="+m[mapTypeMarker]+"\n"] = true
		}
		for _, f := range fieldsOf(parent) {
			if words := unimplied(f, source); len(words) > 0 {
				lines[f.path()+" "+strings.Join(words, " ")+"\n"] = true
			}
		}
	}
	want := "# Written by: " + regenerate + "\n" + strings.Join(slices.Sorted(maps.Keys(lines)), "")
	if *update {
		if err := os.WriteFile("markers.txt", []byte(want), 0o644); err != nil {
			t.Fatal(err)
		}
		return
	}
	if diff := cmp.Diff(markerTable, want); diff != "" {
		t.Errorf("markers.txt is out of date; run %q:\n%s", regenerate, diff)
	}
}

// unimplied returns the markers of a field that differ from the implied ones.
func unimplied(f field, source map[string][]string) (words []string) {
	implied := f.impliedMarkers()
	declared := parseMarkers(slices.Concat(
		source[f.parent.PkgPath()+"."+f.parent.Name()+"."+f.Name], listMarkersOf(f.Type, source)))
	if declared[listTypeMarker] != "" && declared[listTypeMarker] != "map" {
		declared[listKeysMarker] = ""
	}
	for _, name := range slices.Sorted(maps.Keys(declared)) {
		if declared[name] != implied[name] {
			words = append(words, name+"="+declared[name])
		}
	}
	return words
}

// listMarkersOf returns what a named list or map declares for all the fields of its type.
func listMarkersOf(t reflect.Type, source map[string][]string) []string {
	if t.Kind() != reflect.Slice && t.Kind() != reflect.Map {
		return nil
	}
	return source[t.PkgPath()+"."+t.Name()]
}

func parseMarkers(comment []string) markers {
	m := markers{}
	for _, line := range comment {
		name, value, _ := strings.Cut(strings.TrimSpace(line), "=")
		switch name {
		case "+listType":
			m[listTypeMarker] = value
		case "+listMapKey":
			m[listKeysMarker] = strings.TrimPrefix(m[listKeysMarker]+","+value, ",")
		case "+mapType", "+structType":
			m[mapTypeMarker] = value
		case "+optional":
			m[requiredMarker] = "false"
		case "+required":
			m[requiredMarker] = "true"
		case "+default", "+kubebuilder:default":
			if json.Valid([]byte(value)) && !strings.ContainsAny(value, " {[") {
				m[defaultMarker] = value
			}
		}
	}
	return m
}

func collectStructs(t reflect.Type, found map[reflect.Type]bool) {
	switch kind := t.Kind(); {
	case kind == reflect.Pointer, kind == reflect.Slice, kind == reflect.Map:
		collectStructs(t.Elem(), found)
	case kind == reflect.Struct && !found[t] && !encodesItself(t):
		found[t] = true
		for _, f := range fieldsOf(t) {
			collectStructs(f.parent, found)
			collectStructs(f.Type, found)
		}
	}
}

// readComments returns the comments on each type and field in the types' packages, by "package.Type.Field".
func readComments(t *testing.T, types map[reflect.Type]bool) map[string][]string {
	t.Helper()
	args := []string{"list", "-find", "-f", "{{.ImportPath}} {{.Dir}}"}
	for structType := range types {
		if path := structType.PkgPath(); path != "" && !slices.Contains(args, path) {
			args = append(args, path)
		}
	}
	listing, err := exec.CommandContext(t.Context(), "go", args...).Output()
	if err != nil {
		t.Fatalf("go list: %v", err)
	}
	comments := map[string][]string{}
	for line := range strings.Lines(string(listing)) {
		importPath, folder, _ := strings.Cut(strings.TrimSpace(line), " ")
		files, _ := filepath.Glob(filepath.Join(folder, "*.go"))
		for _, name := range files {
			if !strings.Contains(filepath.Base(name), "generated") && !strings.HasSuffix(name, "_test.go") {
				readFile(t, name, importPath, comments)
			}
		}
	}
	return comments
}

func readFile(t *testing.T, name, importPath string, comments map[string][]string) {
	t.Helper()
	file, err := parser.ParseFile(token.NewFileSet(), name, nil, parser.ParseComments|parser.SkipObjectResolution)
	if err != nil {
		t.Fatal(err)
	}
	for _, decl := range file.Decls {
		group, ok := decl.(*ast.GenDecl)
		if !ok || group.Tok != token.TYPE {
			continue
		}
		declared := group.Specs[0].(*ast.TypeSpec)
		typeName := fmt.Sprintf("%s.%s", importPath, declared.Name)
		comments[typeName] = strings.Split(group.Doc.Text(), "\n")
		body, ok := declared.Type.(*ast.StructType)
		if !ok {
			continue
		}
		for _, f := range body.Fields.List {
			for _, fieldName := range f.Names {
				comments[typeName+"."+fieldName.Name] = strings.Split(f.Doc.Text()+f.Comment.Text(), "\n")
			}
		}
	}
}
