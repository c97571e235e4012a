package rollout

import (
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"berth/specs"
)

// adopters lists the kinds that take in ownerless objects of a kind.
var adopters = map[*specs.Kind][]*specs.Kind{
	specs.Pods:                {specs.ReplicaSets, specs.ReplicationControllers, specs.CloneSets},
	specs.ControllerRevisions: {specs.CloneSets},
	specs.ReplicaSets:         {specs.Deployments},
}

// Woken lists the objects that need a pass after one changed from before to
// after. before is nil for a new object, and after for one that is gone.
func Woken(view View, before, after specs.Object) []specs.Key {
	keys := wokenForStorage(view, before, after)
	// The owner is found by reference, never by selector: labels that now match
	// nothing are exactly what it has to hear about.
	for _, obj := range []specs.Object{before, after} {
		if obj == nil {
			continue
		}
		if owner, _, ok := specs.OwnerOf(obj); ok {
			keys = append(keys, owner)
			if mayUnblockRecreate(before, after) {
				keys = append(keys, ownerOfKey(view, owner)...)
			}
		}
	}
	if after == nil {
		for _, dependent := range view.Owned(before.GetUID()) {
			keys = append(keys, specs.KeyOf(dependent.Object))
		}
		if IsClosing(view, before.GetNamespace()) {
			keys = append(keys, specs.Namespaces.Key("", before.GetNamespace()))
		}
		return keys
	}
	if kind := specs.KindOf(after); kind != specs.Pods && !kind.Diagnostic {
		keys = append(keys, specs.KeyOf(after))
	}
	if upForAdoption(before, after) {
		for _, kind := range adopters[specs.KindOf(after)] {
			for _, candidate := range view.List(kind, after.GetNamespace()) {
				if w, _ := specs.WorkloadOf(candidate.Object); w.LabelSelector().Matches(labels.Set(after.GetLabels())) {
					keys = append(keys, specs.KeyOf(candidate.Object))
				}
			}
		}
	}
	return keys
}

// upForAdoption reports whether an ownerless object has just appeared, been relabelled or lost its owner.
func upForAdoption(before, after specs.Object) bool {
	if metav1.GetControllerOfNoCopy(after) != nil || after.GetDeletionTimestamp() != nil {
		return false
	}
	return before == nil || metav1.GetControllerOfNoCopy(before) != nil || !maps.Equal(before.GetLabels(), after.GetLabels())
}

// mayUnblockRecreate reports whether a pod's change concerns its set's
// Deployment directly. Recreate looks at pods that no set's status may count.
func mayUnblockRecreate(before, after specs.Object) bool {
	was, ok := before.(*corev1.Pod)
	if !ok {
		return false
	}
	is, ok := after.(*corev1.Pod)
	return !ok || specs.IsTerminal(is) || !maps.Equal(was.Labels, is.Labels) || len(was.OwnerReferences) != len(is.OwnerReferences)
}

func ownerOfKey(view View, key specs.Key) []specs.Key {
	if record, ok := view.Get(key); ok {
		if owner, _, ok := specs.OwnerOf(record.Object); ok {
			return []specs.Key{owner}
		}
	}
	return nil
}

// Queue holds the objects that wait for a pass. The zero value is empty.
//
// A Deployment comes up only when nothing else waits. It then sees each of its
// sets at rest, which is the order that reproduces Kubernetes' status: pods
// that one pass deleted, for one, are counted as gone together.
type Queue struct {
	waiting            map[specs.Key]bool
	first, deployments []specs.Key
}

// Add queues the keys that are not waiting already.
func (q *Queue) Add(keys ...specs.Key) {
	if q.waiting == nil {
		q.waiting = map[specs.Key]bool{}
	}
	for _, key := range keys {
		switch {
		case q.waiting[key]:
		case key.Kind == specs.Deployments:
			q.deployments = append(q.deployments, key)
		default:
			q.first = append(q.first, key)
		}
		q.waiting[key] = true
	}
}

// Empty reports whether nothing waits.
func (q *Queue) Empty() bool { return len(q.waiting) == 0 }

// Pop takes the key whose turn it is.
func (q *Queue) Pop() (specs.Key, bool) {
	lines := []*[]specs.Key{&q.first, &q.deployments}
	i := slices.IndexFunc(lines, func(line *[]specs.Key) bool { return len(*line) > 0 })
	if i < 0 {
		return specs.Key{}, false
	}
	key := (*lines[i])[0]
	*lines[i] = (*lines[i])[1:]
	delete(q.waiting, key)
	return key, true
}
