package specs

import (
	"maps"
	"os"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
)

// checkedFields lists, as in "Container.image", each field that checkSupport can reach.
func checkedFields() []string {
	found := map[string]bool{}
	var walk func(reflect.Type)
	walk = func(t reflect.Type) {
		switch {
		case t.Kind() == reflect.Map || isScalar(t):
		case t.Kind() == reflect.Pointer || t.Kind() == reflect.Slice:
			walk(t.Elem())
		default:
			for name, value := range jsonFields(reflect.New(t).Elem()) {
				name = ruleType(t) + "." + name
				found[name] = true
				if fieldRules()[name].level == supported {
					walk(value.Type())
				}
			}
		}
	}
	walk(reflect.TypeFor[corev1.PodSpec]())
	for _, kind := range Kinds() {
		if spec := structField(kind.New(), "Spec"); spec.IsValid() && kind.listsFields() {
			walk(spec.Type())
		}
	}
	return slices.Sorted(maps.Keys(found))
}

func TestEveryFieldHasASupportLevel(t *testing.T) {
	if diff := cmp.Diff(checkedFields(), slices.Sorted(maps.Keys(fieldRules()))); diff != "" {
		t.Errorf("-without a support level +no such field:\n%s", diff)
	}
}

// The manual's tables must say what the tables in this package do.
func TestTheManualListsEverySupportLevel(t *testing.T) {
	manual, err := os.ReadFile("../docs/manifests.md")
	if err != nil {
		t.Fatal(err)
	}
	quoted := regexp.MustCompile("`([^`]+)`")
	documented := map[string][]string{}
	for line := range strings.Lines(string(manual)) {
		if cells := strings.Split(line, "|"); len(cells) > 3 {
			row := strings.TrimSpace(cells[1])
			for _, match := range quoted.FindAllStringSubmatch(cells[2], -1) {
				documented[row] = append(documented[row], match[1])
			}
		}
	}

	actual := map[string][]string{}
	for _, kind := range Kinds() {
		if row := map[bool]string{false: "Run", true: "Stored, without effect"}[kind.storedOnly]; !kind.Internal {
			actual[row] = append(actual[row], kind.Kind)
		}
	}
	kindRows := map[supportLevel]string{ignored: "Skipped, with a note", warned: "Skipped, with a warning", skippable: "Refused, unless skipped"}
	for name, rule := range otherKinds {
		actual[kindRows[rule.level]] = append(actual[kindRows[rule.level]], name)
	}
	// Of the supported fields, the manual lists the outermost.
	outermost := map[string]string{"PodSpec": "Pod", "Container": "Container", "Volume": "Volume", "ServiceSpec": "Service"}
	fieldRows := map[supportLevel]string{ignored: "No effect", warned: "Warning", refused: "Refused"}
	for path, rule := range fieldRules() {
		parent, name, _ := strings.Cut(path, ".")
		row := fieldRows[rule.level]
		if rule.level == supported {
			row = outermost[parent]
		}
		if row != "" {
			actual[row] = append(actual[row], name)
		}
	}
	distinct := func(names []string) []string { return slices.Compact(slices.Sorted(slices.Values(names))) }
	for _, row := range slices.Sorted(maps.Keys(actual)) {
		if diff := cmp.Diff(distinct(actual[row]), distinct(documented[row])); diff != "" {
			t.Errorf("the row %q (-code +manual):\n%s", row, diff)
		}
	}
}
