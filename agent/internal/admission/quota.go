package admission

import (
	"fmt"
	"sync"

	"berth/rollout"
	"berth/specs"
	"berth/store"
)

// writer says whose writes a quota is for.
type writer int

const (
	byUser writer = iota
	byController
)

// quota checks the node's limits for some writes that have not been performed yet.
type quota struct {
	Admitter
	tx      *store.Tx
	writer  writer
	podRoom func() int
	// What the writes so far will add.
	pods  int
	bytes int64
}

func (a Admitter) newQuota(tx *store.Tx, w writer, maxWrites int) *quota {
	podRoom := sync.OnceValue(func() int { return rollout.RoomFor(tx, maxWrites, a.MaxPods) })
	return &quota{Admitter: a, tx: tx, writer: w, podRoom: podRoom}
}

// charge counts a write that adds some bytes, or says why it is forbidden. old is nil for a new object.
func (q *quota) charge(next, old specs.Object, growth int64) error {
	isNew := old == nil
	if namespace := next.GetNamespace(); isNew && rollout.IsNamespaceTerminating(q.tx, namespace) {
		return fmt.Errorf("unable to create new content in namespace %s because it is being terminated", namespace)
	}
	isNewPod := isNew && specs.KindOf(next) == specs.Pods
	if isNewPod && q.pods == q.podRoom() {
		return fmt.Errorf("this node runs at most %d pods (the agent's --max-pods)", q.MaxPods)
	}
	bytes := q.bytes + growth
	if q.MaxStoreBytes > 0 && growth > 0 && q.tx.Size()+bytes > q.byteLimit(isNew) {
		return fmt.Errorf("the node's objects would take more than %d MiB, a third of the agent's memory; "+
			"delete some, or give it more", q.MaxStoreBytes>>20)
	}
	q.bytes = bytes
	if isNewPod {
		q.pods++
	}
	return nil
}

// byteLimit leaves headroom above MaxStoreBytes, so that a full node can still be managed.
//
// A user's write is charged for the pods that it asks for, because refusing it harms nothing. Refusing a controller's
// pod may leave a workload without any. So the controllers' limit is only a last defence of the agent's memory.
func (q *quota) byteLimit(isNew bool) int64 {
	switch {
	case q.writer == byController:
		return 2 * q.MaxStoreBytes
	case !isNew:
		return q.MaxStoreBytes + q.MaxStoreBytes/8
	}
	return q.MaxStoreBytes
}

// podsSize estimates the size of the pods that a workload asks for. It is 0 for any other object, and for nil.
func podsSize(obj specs.Object) int64 {
	if obj == nil {
		return 0
	}
	template, ok := specs.PodTemplateOf(obj)
	if !ok {
		return 0
	}
	return int64(specs.PodCountsOf(obj).Desired) * int64(specs.Size(template))
}
