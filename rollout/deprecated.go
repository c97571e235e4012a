package rollout

import (
	appsv1 "k8s.io/api/apps/v1"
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

// ErrAlreadyThere is returned by Undo when the workload already has the revision's template.
//
// Deprecated: use [ErrAlreadyAtRevision].
var ErrAlreadyThere = ErrAlreadyAtRevision

// IsClosing reports whether a namespace is being deleted.
//
// Deprecated: use [IsNamespaceTerminating].
func IsClosing(view View, name string) bool { return IsNamespaceTerminating(view, name) }

// SetStatus returns the status of a ReplicaSet or a ReplicationController.
//
// Deprecated: use [ReplicaSetStatusOf].
func SetStatus(set specs.Object) appsv1.ReplicaSetStatus { return ReplicaSetStatusOf(set) }

// Stranded returns how many pods a partition may leave on the present revision after an undo.
//
// Deprecated: use [PodsLeftByUndo].
func Stranded(workload specs.Object) int32 { return PodsLeftByUndo(workload) }
