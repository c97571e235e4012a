package rollout

import (
	"cmp"
	"maps"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"berth/specs"
)

// Woken lists the objects that need a pass after one changed from before to
// after. before is nil for a new object, and after for one that is gone.
func Woken(view View, before, after specs.Object) (keys []specs.Key) {
	kind := specs.KindOf(cmp.Or(after, before))
	own := controllerOf(kind)
	if own.wakes != nil {
		keys = own.wakes(view, before, after)
	}
	// The owner is found by reference, never by selector: it must be woken exactly when the labels no longer match.
	keys = append(keys, ownersOf(before, after)...)
	if after == nil {
		for _, dependent := range view.Owned(before.GetUID()) {
			keys = append(keys, specs.KeyOf(dependent.Object))
		}
		if IsNamespaceTerminating(view, before.GetNamespace()) {
			keys = append(keys, specs.Namespaces.Key("", before.GetNamespace()))
		}
		return keys
	}
	if kind != specs.Pods && !specs.IsDiagnostic(after) { // a pod's changes are for its worker
		keys = append(keys, specs.KeyOf(after))
	}
	if becameAdoptable(before, after) {
		keys = append(keys, adoptersOf(view, after)...)
	}
	return keys
}

// ownersOf lists the controllers of some objects, which may be nil.
func ownersOf(objects ...specs.Object) (keys []specs.Key) {
	for _, obj := range objects {
		if obj == nil {
			continue
		}
		if owner, _, ok := specs.OwnerOf(obj); ok {
			keys = append(keys, owner)
		}
	}
	return keys
}

// adoptersOf lists the workloads that adopt objects of this kind, and whose selector matches this one.
func adoptersOf(view View, obj specs.Object) (keys []specs.Key) {
	kind := specs.KindOf(obj)
	for _, c := range controllers {
		if c.owns != kind && c.history != kind {
			continue
		}
		for _, candidate := range view.List(c.kind, obj.GetNamespace()) {
			if specs.SelectorOf(candidate.Object).Matches(labels.Set(obj.GetLabels())) {
				keys = append(keys, specs.KeyOf(candidate.Object))
			}
		}
	}
	return keys
}

// becameAdoptable reports whether an ownerless object has just appeared, been relabelled or lost its owner.
func becameAdoptable(before, after specs.Object) bool {
	if metav1.GetControllerOfNoCopy(after) != nil || after.GetDeletionTimestamp() != nil {
		return false
	}
	return before == nil || metav1.GetControllerOfNoCopy(before) != nil ||
		!maps.Equal(before.GetLabels(), after.GetLabels())
}
