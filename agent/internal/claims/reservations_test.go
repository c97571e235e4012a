package claims

import (
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/apimachinery/pkg/types"
)

func TestTwoCopiesDoNotCountOnTheSameRoom(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var r reservations
		reserve := func(holder types.UID, bytes int64, expires time.Time, want bool) {
			t.Helper()
			if got := r.reserve(holder, map[string]int64{"db": bytes}, 10, expires); got != want {
				t.Fatalf("%d bytes of 10 for %s: got %t", bytes, holder, got)
			}
		}
		reserve("rollout", 6, time.Now().Add(time.Minute), true)
		reserve("snapshot", 6, time.Time{}, false)
		reserve("rollout", 11, time.Time{}, false)
		reserve("snapshot", 6, time.Time{}, false) // the rollout has kept what it had
		reserve("rollout", 7, time.Time{}, true)
		time.Sleep(time.Hour)
		reserve("snapshot", 6, time.Time{}, false)
		r.release("rollout", "db")
		reserve("snapshot", 6, time.Time{}, true)

		reserve("abandoned rollout", 4, time.Now().Add(time.Minute), true)
		reserve("backup", 4, time.Time{}, false)
		time.Sleep(2 * time.Minute)
		reserve("backup", 4, time.Time{}, true)
	})
}
