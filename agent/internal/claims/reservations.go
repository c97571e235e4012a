package claims

import (
	"maps"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"
)

// rolloutReservation is how long the room for a rollout's snapshots is held, while its old pods stop.
const rolloutReservation = 10 * time.Minute

// reservations is the room that copies count on, so that two which each fit do not fill the disk together.
// What a copy has written counts twice until it ends. The zero value is ready for use.
type reservations struct {
	mu   sync.Mutex
	held map[reservationKey]reservation
}

// reservationKey is a folder that is to be copied, and the UID of the object for which that is done.
type reservationKey struct {
	holder types.UID
	folder string
}

type reservation struct {
	bytes int64
	// expires is zero for one that lasts until it is released.
	expires time.Time
}

// reserve holds bytes for some folders, in the place of what the holder had for them, if all fit into what is free.
func (r *reservations) reserve(holder types.UID, bytes map[string]int64, free int64, expires time.Time) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	maps.DeleteFunc(r.held, func(_ reservationKey, old reservation) bool {
		return !old.expires.IsZero() && time.Now().After(old.expires)
	})
	next := map[reservationKey]reservation{}
	maps.Copy(next, r.held)
	for folder, n := range bytes {
		next[reservationKey{holder, folder}] = reservation{n, expires}
	}
	for _, each := range next {
		free -= each.bytes
	}
	if free < 0 {
		return false
	}
	r.held = next
	return true
}

func (r *reservations) release(holder types.UID, folders ...string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, folder := range folders {
		delete(r.held, reservationKey{holder, folder})
	}
}
