package rollout

import (
	"cmp"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"berth/specs"
)

// claim decides which objects of a kind belong to an owner, and returns them oldest first. It plans to release the
// objects that no longer match the owner's selector, and to adopt ownerless ones that match. Only eligible objects take
// part. An owner of a kind without selectors keeps all that it owns, and adopts nothing.
func (p *Plan) claim(view View, owner specs.Object, kind *specs.Kind, eligible func(specs.Object) bool) []specs.Record {
	selector := specs.SelectorOf(owner)
	byLabels := specs.KindOf(owner).HasSelector()
	deleting := owner.GetDeletionTimestamp() != nil

	var claimed []specs.Record
	for _, record := range view.Owned(owner.GetUID()) {
		switch obj := record.Object; {
		case specs.KindOf(obj) != kind || !eligible(obj):
		case !byLabels || selector.Matches(labels.Set(obj.GetLabels())):
			claimed = append(claimed, record)
		case !deleting:
			p.add(Update, withoutOwner(record, owner.GetUID()), Event{})
		}
	}
	if deleting || !byLabels {
		return claimed
	}
	for _, record := range view.Ownerless(kind, owner.GetNamespace()) {
		obj := record.Object
		if eligible(obj) && obj.GetDeletionTimestamp() == nil && selector.Matches(labels.Set(obj.GetLabels())) {
			// It may have a reference to the owner that is not a controller reference.
			record = withoutOwner(record, owner.GetUID())
			record.Object.SetOwnerReferences(append(record.Object.GetOwnerReferences(), controlledBy(owner)...))
			p.add(Update, record, Event{})
			claimed = append(claimed, record)
		}
	}
	slices.SortFunc(claimed, func(a, b specs.Record) int { return cmp.Compare(a.Sequence, b.Sequence) })
	return claimed
}

func anyObject(specs.Object) bool { return true }

func controlledBy(owner specs.Object) []metav1.OwnerReference {
	return []metav1.OwnerReference{*metav1.NewControllerRef(owner, specs.KindOf(owner).GroupVersionKind)}
}

// withoutOwner returns a copy of a record without its reference to an owner.
func withoutOwner(record specs.Record, owner types.UID) specs.Record {
	record.Object = specs.Copy(record.Object)
	record.Object.SetOwnerReferences(slices.DeleteFunc(record.Object.GetOwnerReferences(),
		func(ref metav1.OwnerReference) bool { return ref.UID == owner }))
	return record
}
