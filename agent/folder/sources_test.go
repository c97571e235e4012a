package folder

import (
	"strings"
	"testing"

	"berth/specs"
)

func TestASourceThatDoesNotFitFailsAndTakesNoRoom(t *testing.T) {
	var reader specs.Reader
	reader.Read("a.yaml", strings.NewReader(configMap("a", strings.Repeat("x", 100_000))))
	s := source{path: "a.yaml", manifests: reader.Manifests}
	if size := s.fitInto(210_000); size < 200_000 || s.failed() {
		t.Fatalf("with room, it takes %d bytes and has the problems %v", size, s.problems)
	}
	if size := s.fitInto(190_000); size != 0 || s.manifests != nil || !strings.Contains(s.problems.Error(), "too large") {
		t.Fatalf("without room, it takes %d bytes and has the problems %v", size, s.problems)
	}
}
