package store

import (
	"context"
)

// KeepCopy is MaintainCopy for a caller that wants to hear only of the first in each run of failures.
//
// Deprecated: use [Store.MaintainCopy].
func (s *Store) KeepCopy(ctx context.Context, failed func(error)) {
	var last error
	s.MaintainCopy(ctx, func(err error) {
		if err != nil && last == nil {
			failed(err)
		}
		last = err
	})
}

// Rehearse runs a transaction and throws its changes away.
//
// Deprecated: use [Store.DryRun].
func (s *Store) Rehearse(work func(*Tx) error) error { return s.DryRun(work) }
