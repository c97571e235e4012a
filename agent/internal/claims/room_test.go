package claims

import (
	"testing"
	"time"
)

func TestWhenADiskEvictsTheSnapshotsOfADeletedClaim(t *testing.T) {
	const gib = 1 << 30
	for name, test := range map[string]struct {
		disk          space
		atOnce, later bool
	}{
		"roomy":            {space{size: 10 * gib, free: 2 * gib}, false, false},
		"large, with 1%":   {space{size: 1000 * gib, free: 10 * gib}, false, false},
		"short":            {space{size: 10 * gib, free: gib}, false, true},
		"full":             {space{size: 10 * gib, free: gib / 4}, true, true},
		"short of inodes":  {space{size: 10 * gib, free: 9 * gib, inodes: 100, freeInodes: 4}, true, true},
		"of unknown sizes": {space{}, false, false},
	} {
		atOnce, later := test.disk.evicts(9*time.Minute), test.disk.evicts(10*time.Minute)
		if atOnce != test.atOnce || later != test.later {
			t.Errorf("%s: got %v, and after 10 minutes %v", name, atOnce, later)
		}
	}
}
