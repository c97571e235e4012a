package containerd

import (
	"errors"
	"io/fs"
	"testing"
	"testing/fstest"
	"time"
)

func TestUsageHasNoMemoryWithoutThatController(t *testing.T) {
	root := fstest.MapFS{"berth/a/cpu.stat": {Data: []byte("usage_usec 1500000\n")}}
	c := cgroups{parent: "/berth", unified: true, noMemory: true}
	if cpu, memory, err := c.usage(root, "a"); cpu != 1500*time.Millisecond || memory != 0 || err != nil {
		t.Errorf("got %v, %d and %v", cpu, memory, err)
	}
}

func TestUsageIsReadFromEitherKindOfCgroup(t *testing.T) {
	root := fstest.MapFS{
		"cpuacct/berth/a/cpuacct.usage":        {Data: []byte("1500000000\n")},
		"memory/berth/a/memory.usage_in_bytes": {Data: []byte("9000\n")},
		"memory/berth/a/memory.stat":           {Data: []byte("inactive_file 1\ntotal_inactive_file 2000\n")},

		"berth.slice/berth-a.scope/cpu.stat":       {Data: []byte("usage_usec 1500000\nuser_usec 3\n")},
		"berth.slice/berth-a.scope/memory.current": {Data: []byte("9000\n")},
		"berth.slice/berth-a.scope/memory.stat":    {Data: []byte("anon 5\ninactive_file 2000\nactive_file 7\n")},
	}
	for _, c := range []cgroups{{parent: "/berth"}, {parent: "/berth", unified: true, systemd: true}} {
		if cpu, memory, err := c.usage(root, "a"); cpu != 1500*time.Millisecond || memory != 7000 || err != nil {
			t.Errorf("%+v: got %v, %d and %v", c, cpu, memory, err)
		}
		if _, _, err := c.usage(root, "gone"); !errors.Is(err, fs.ErrNotExist) {
			t.Errorf("%+v: got %v for a container that has gone", c, err)
		}
	}
}
