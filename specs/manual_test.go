package specs

import (
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

// The manual's tables must say what the tables in this package do.
func TestTheManualListsEveryTreatment(t *testing.T) {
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
		if !kind.Internal {
			actual["Run"] = append(actual["Run"], kind.Kind)
		}
	}
	kindRows := map[treatment]string{noted: "Skipped, with a note", warned: "Skipped, with a warning", skippable: "Refused, unless skipped"}
	for name, rule := range otherKinds {
		actual[kindRows[rule.treatment]] = append(actual[kindRows[rule.treatment]], name)
	}
	for path, rule := range podFieldRules {
		row := map[treatment]string{supported: "Pod", noted: "Ignored, with a note", refused: "Default value only"}[rule.treatment]
		if inner, ok := strings.CutPrefix(path, "containers."); ok && rule.treatment == supported {
			row, path = "Container", inner
			if inner, ok := strings.CutPrefix(path, "readinessProbe."); ok {
				row, path = "Readiness probe", inner
			}
		}
		if rule.treatment != opened {
			actual[row] = append(actual[row], path)
		}
	}
	for _, row := range slices.Sorted(maps.Keys(actual)) {
		if diff := cmp.Diff(slices.Sorted(slices.Values(actual[row])), slices.Sorted(slices.Values(documented[row]))); diff != "" {
			t.Errorf("the row %q (-code +manual):\n%s", row, diff)
		}
	}
}
