package export

import (
	"slices"
	"testing"

	"berth/specs"
)

func TestEveryKindThatCanBeAppliedIsExported(t *testing.T) {
	for _, kind := range specs.Kinds() {
		if slices.Contains(kindsInOrder(), kind) == kind.Internal {
			t.Errorf("%s: internal is %v, and so is exported", kind.Kind, kind.Internal)
		}
	}
}
