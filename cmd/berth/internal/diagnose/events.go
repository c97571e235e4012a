package diagnose

import (
	"cmp"
	"slices"

	"berth/specs"
)

// SortEvents sorts events by their last write, the latest last.
// Their timestamps would not do: they have whole seconds, and the clock may have jumped.
func SortEvents(events []specs.Object) []specs.Object {
	slices.SortFunc(events, func(a, b specs.Object) int {
		x, y := a.GetResourceVersion(), b.GetResourceVersion()
		return cmp.Or(cmp.Compare(len(x), len(y)), cmp.Compare(x, y))
	})
	return events
}
