package health_test

import (
	"slices"
	"strings"
	"testing"

	"berth/agent/internal/health"
)

func TestAProblemLastsUntilItIsCleared(t *testing.T) {
	var problems health.Problems
	if added := problems.Set("BadManifest", "a", "b"); !slices.Equal(added, []string{"a", "b"}) {
		t.Errorf("added %q", added)
	}
	_, first := problems.Conditions()
	if added := problems.Set("BadManifest", "a", "b"); added != nil {
		t.Errorf("a repeat added %q", added)
	}
	if _, generation := problems.Conditions(); generation != first {
		t.Error("a repeat counted as a change")
	}
	if added := problems.Set("BadManifest", "b", "c\nd"); !slices.Equal(added, []string{"c d"}) {
		t.Errorf("added %q", added)
	}
	conditions, generation := problems.Conditions()
	if len(conditions) != 1 || conditions[0].Message != "b\nc d" || generation == first {
		t.Errorf("generation %d after %d: %+v", generation, first, conditions)
	}
	problems.Set("BadManifest")
	if conditions, _ := problems.Conditions(); conditions != nil {
		t.Errorf("still there: %+v", conditions)
	}
}

func TestMessagesAreBounded(t *testing.T) {
	var problems health.Problems
	added := problems.Set("BadManifest", slices.Repeat([]string{strings.Repeat("x", 5000)}, 50)...)
	if len(added) != 21 || len(added[0]) != 1024 || added[20] != "and 30 more" {
		t.Errorf("%d messages, the first of %d bytes, the last %q", len(added), len(added[0]), added[len(added)-1])
	}
}
