package containerd

import (
	"errors"
	"io/fs"
	"testing"
	"testing/fstest"
	"time"

	"github.com/google/go-cmp/cmp"

	"berth/agent/internal/cgroupfs"
)

func TestStatsHaveNoMemoryWithoutThatController(t *testing.T) {
	root := fstest.MapFS{"berth/a/cpu.stat": {Data: []byte("usage_usec 1500000\n")}}
	stats, err := cgroups{parent: "/berth", unified: true, noMemory: true}.stats(root, "a")
	if stats.CPU.Used != 1500*time.Millisecond || stats.Memory != nil || err != nil {
		t.Errorf("got %+v and %v", stats, err)
	}
}

func TestStatsAreReadFromEitherKindOfCgroup(t *testing.T) {
	root := fstest.MapFS{
		"cpuacct/berth/a/cpuacct.usage":        {Data: []byte("1500000000\n")},
		"cpu/berth/a/cpu.stat":                 {Data: []byte("nr_periods 9\nnr_throttled 2\nthrottled_time 4000\n")},
		"memory/berth/a/memory.usage_in_bytes": {Data: []byte("9000\n")},
		"memory/berth/a/memory.stat":           {Data: []byte("inactive_file 1\ntotal_rss 5\ntotal_cache 6\ntotal_inactive_file 2000\n")},
		"pids/berth/a/pids.current":            {Data: []byte("3\n")},

		"berth.slice/berth-a.scope/cpu.stat":       {Data: []byte("usage_usec 1500000\nnr_periods 9\nnr_throttled 2\nthrottled_usec 4\n")},
		"berth.slice/berth-a.scope/memory.current": {Data: []byte("9000\n")},
		"berth.slice/berth-a.scope/memory.stat":    {Data: []byte("anon 5\nfile 6\ninactive_file 2000\nactive_file 7\n")},
		"berth.slice/berth-a.scope/pids.current":   {Data: []byte("3\n")},
	}
	for _, c := range []cgroups{{parent: "/berth"}, {parent: "/berth", unified: true, systemd: true}} {
		want := cgroupfs.Stats{
			Path:    c.folder("a"),
			CPU:     cgroupfs.CPUStats{Used: 1500 * time.Millisecond, Throttled: 4 * time.Microsecond, Periods: 9, ThrottledPeriods: 2},
			Memory:  &cgroupfs.MemoryStats{Used: 9000, RSS: 5, Cache: 6, WorkingSet: 7000},
			Threads: 3,
		}
		got, err := c.stats(root, "a")
		if diff := cmp.Diff(want, got); diff != "" || err != nil {
			t.Errorf("%+v: %v (-want +got):\n%s", c, err, diff)
		}
		if _, err := c.stats(root, "gone"); !errors.Is(err, fs.ErrNotExist) {
			t.Errorf("%+v: got %v for a container that has gone", c, err)
		}
	}
}
