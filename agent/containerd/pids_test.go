package containerd

import (
	"testing"
	"testing/fstest"
)

func TestTheDefaultPidsLimitSuitsASmallHost(t *testing.T) {
	for threads, want := range map[string]int64{"63000\n": 4096, "3400\n": 850} {
		kernel := fstest.MapFS{"pid_max": {Data: []byte("32768\n")}, "threads-max": {Data: []byte(threads)}}
		if got := defaultPidsLimit(kernel); got != want {
			t.Errorf("with room for %q threads: got %d, want %d", threads, got, want)
		}
	}
}

func TestPidsAreLimitedOnlyWhereTheControllerIs(t *testing.T) {
	v2 := func(controllers string) fstest.MapFS {
		return fstest.MapFS{"cgroup.controllers": {Data: []byte(controllers)}}
	}
	for name, test := range map[string]struct {
		unified bool
		root    fstest.MapFS
		limit   int64
		want    bool
	}{
		"v1":            {false, fstest.MapFS{"pids/cgroup.procs": {}}, 100, true},
		"v1 without it": {false, fstest.MapFS{"cpu/cgroup.procs": {}}, 100, false},
		"v2":            {true, v2("cpu io pids\n"), 100, true},
		"v2 without it": {true, v2("cpu io\n"), 100, false},
		"turned off":    {true, v2("pids\n"), 0, false},
	} {
		got := cgroups{unified: test.unified}.pids(test.root, test.limit)
		if (got != nil) != test.want || got != nil && *got.Limit != test.limit {
			t.Errorf("%s: got %v", name, got)
		}
	}
}
