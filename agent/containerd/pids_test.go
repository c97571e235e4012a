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
	if got := (cgroups{}).pids(100); got == nil || *got.Limit != 100 {
		t.Errorf("got %v, want a limit of 100", got)
	}
	if got := (cgroups{noPids: true}).pids(100); got != nil {
		t.Errorf("got %v without the controller", got)
	}
	if got := (cgroups{}).pids(0); got != nil {
		t.Errorf("got %v for no limit", got)
	}
}
