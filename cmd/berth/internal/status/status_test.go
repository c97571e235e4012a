package status

import (
	"testing"
	"time"

	"berth/specs"
)

func TestATimeFromBeforeTheClockWentBackIsNotRecent(t *testing.T) {
	for offset, want := range map[time.Duration]bool{-time.Minute: true, -2 * time.Hour: false, 50 * 365 * 24 * time.Hour: false} {
		if got := within(time.Hour, specs.Timestamp(time.Now().Add(offset))); got != want {
			t.Errorf("%v from now: got %v", offset, got)
		}
	}
}
