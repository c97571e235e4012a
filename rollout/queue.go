package rollout

import (
	"slices"

	"berth/specs"
)

// Queue holds the objects that wait for a pass. The zero value is empty.
//
// A kind whose controller has runsLast is popped only when nothing else waits. A Deployment thus sees its
// ReplicaSets after they have settled, which reproduces Kubernetes' status: for example, the pods that one pass
// deleted are counted as gone together.
type Queue struct {
	waiting     map[specs.Key]bool
	first, last []specs.Key
}

// Add queues the keys that are not waiting already.
func (q *Queue) Add(keys ...specs.Key) {
	if q.waiting == nil {
		q.waiting = map[specs.Key]bool{}
	}
	for _, key := range keys {
		switch {
		case q.waiting[key]:
		case controllerOf(key.Kind).runsLast:
			q.last = append(q.last, key)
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
	lists := []*[]specs.Key{&q.first, &q.last}
	i := slices.IndexFunc(lists, func(list *[]specs.Key) bool { return len(*list) > 0 })
	if i < 0 {
		return specs.Key{}, false
	}
	key := (*lists[i])[0]
	*lists[i] = (*lists[i])[1:]
	delete(q.waiting, key)
	return key, true
}
