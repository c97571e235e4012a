package memlimit

import (
	"math"
	"testing"
	"testing/fstest"
)

func TestTheLowestLimitAboveTheProcessCounts(t *testing.T) {
	for name, test := range map[string]struct {
		files map[string]string
		want  int64
	}{
		"no cgroups": {nil, math.MaxInt64},
		"v2, on the slice": {map[string]string{
			"proc/self/cgroup": "0::/system.slice/berth.service\n",
			"sys/fs/cgroup/system.slice/berth.service/memory.max": "max\n",
			"sys/fs/cgroup/system.slice/memory.max":               "300\n",
			"sys/fs/cgroup/other.slice/memory.max":                "100\n",
		}, 300},
		"v1, in a container that sees only its own": {map[string]string{
			"proc/self/cgroup":                           "5:cpu,cpuacct:/a\n4:memory:/docker/abc\n0::/\n",
			"sys/fs/cgroup/memory/memory.limit_in_bytes": "200\n",
		}, 200},
	} {
		root := fstest.MapFS{}
		for path, text := range test.files {
			root[path] = &fstest.MapFile{Data: []byte(text)}
		}
		if got := ofCgroup(root); got != test.want {
			t.Errorf("%s: got %d, want %d", name, got, test.want)
		}
	}
}

func TestTheSoftLimitFollowsTheCapAndTheHeap(t *testing.T) {
	for _, mib := range []struct{ limit, live, want int64 }{
		{90, 10, 60}, {300, 190, 200}, {8000, 10, 160}, {8000, 400, 600},
	} {
		if got := softLimit(mib.limit<<20, mib.live<<20) >> 20; got != mib.want {
			t.Errorf("%+v: got %d", mib, got)
		}
	}
}
