package api

import (
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"berth/specs"
	"berth/store"
)

// admitWithinQuota is admit that keeps the store within MaxStoreBytes. If it fails, the transaction must be given up.
//
// What adds nothing always passes, and edits have an eighth more room, so that a full node can still be managed.
func (s *server) admitWithinQuota(tx *store.Tx, next specs.Object) (written, error) {
	before := tx.Size()
	w, err := s.admit(tx, next)
	limit := s.MaxStoreBytes
	if w.outcome != Created {
		limit += limit / 8
	}
	if err != nil || limit == 0 || tx.Size() <= max(before, limit) {
		return w, err
	}
	return written{}, apierrors.NewForbidden(specs.KindOf(next).GroupResource(), next.GetName(), fmt.Errorf(
		"the node's objects would take more than %d MiB, a third of the agent's memory; delete some, or give it more",
		s.MaxStoreBytes>>20))
}
