package rollout

import (
	"testing"

	"berth/specs"
)

// A row that lacks what its kind's abilities promise would fail only when a command or a recovery needs it.
func TestEachControllerHasWhatItsKindPromises(t *testing.T) {
	for _, kind := range specs.Kinds() {
		c := controllerOf(kind)
		require := func(promised, present bool, fields string) {
			if promised && !present {
				t.Errorf("the controller of %s needs %s", kind.Resource, fields)
			}
		}
		require(kind.HasPodTemplate(), c.pass != nil && c.owns != nil, "pass and owns")
		require(kind.HasPodTemplate(), c.progress != nil, "progress")
		require(kind.HasRollouts(), controllerOf(c.history).readRevision != nil, "a history whose kind has readRevision")
		require(kind.HasRollouts(), c.releaseOf != nil && c.isUpdated != nil, "releaseOf and isUpdated")
		require(c.promote != nil, c.heldBack != nil, "heldBack")
	}
}
