package rollout

import (
	"k8s.io/apimachinery/pkg/util/validation/field"

	"berth/specs"
)

// NotePull plans to tell a workload how a pull went.
//
// Deprecated: use [RecordPull].
func NotePull(record specs.Record, set specs.Key, failure error, now specs.Now) []Step {
	return RecordPull(record, set, failure, now)
}

// CheckPodsToDelete refuses a CloneSet that names pods which are not its own.
//
// Deprecated: use [CheckUpdate].
func CheckPodsToDelete(view View, next, old specs.Object) field.ErrorList {
	return CheckUpdate(view, next, old)
}

// HasRevisions reports whether an object replaces its pods when its template changes.
//
// Deprecated: use [specs.Kind.HasRollouts].
func HasRevisions(obj specs.Object) bool { return specs.KindOf(obj).HasRollouts() }
