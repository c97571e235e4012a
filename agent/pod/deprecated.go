package pod

import (
	"k8s.io/apimachinery/pkg/types"
)

// StopNote is the former name of StopCheckpoint.
//
// Deprecated: use [StopCheckpoint].
type StopNote = StopCheckpoint

// ErrAway is the former name of ErrUnavailable.
//
// Deprecated: use [ErrUnavailable].
var ErrAway = ErrUnavailable

// Surveyed is the former name of Synced.
//
// Deprecated: use [Manager.Synced].
func (m *Manager) Surveyed() <-chan struct{} { return m.Synced() }

// Poke is the former name of Wake.
//
// Deprecated: use [Manager.Wake].
func (m *Manager) Poke(uid types.UID) { m.Wake(uid) }
