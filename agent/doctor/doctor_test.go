package doctor

import (
	"strings"
	"testing"
	"testing/fstest"
	"time"

	"berth/agent/containerd"
)

func TestVerdicts(t *testing.T) {
	const gib = 1 << 30
	made := time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)
	v2 := func(controllers string) Finding {
		return checkCgroups(fstest.MapFS{"cgroup.controllers": {Data: []byte(controllers + "\n")}})
	}
	runtime := func(version, snapshotterFault string) Finding {
		return assessContainerd(containerd.Findings{Version: version, SnapshotterFault: snapshotterFault}, "/c.sock", "overlayfs")
	}
	conntrack := func(used, size string) Finding {
		return checkConntrack(fstest.MapFS{"nf_conntrack_count": {Data: []byte(used + "\n")}, "nf_conntrack_max": {Data: []byte(size + "\n")}})
	}
	for _, test := range []struct {
		got  Finding
		want Verdict
		says string
	}{
		{runtime("1.6.20~ds1", ""), OK, "1.6.20"},
		{runtime("v2.0.1", ""), OK, "v2.0.1"},
		{runtime("1.10.0", ""), OK, "1.10.0"},
		{runtime("1.4.13~ds1", ""), Fault, "1.6 or later"},
		{runtime("1.7.0", "no d_type"), Fault, "BERTH_SNAPSHOTTER=native"},
		{v2("cpuset cpu io memory pids"), OK, "v2"},
		{v2("cpuset cpu io pids"), Warning, "cgroup_enable=memory"},
		{v2("cpuset memory"), Warning, "lacks the controllers cpu"},
		{checkCgroups(fstest.MapFS{"cpu/cgroup.procs": {}, "memory/cgroup.procs": {}}), Fault, "lacks the controllers devices"},
		{checkCgroups(fstest.MapFS{"cpu/cgroup.procs": {}, "memory/cgroup.procs": {}, "devices/cgroup.procs": {}}), OK, "v1"},
		{checkCgroups(fstest.MapFS{}), Fault, "mount -t cgroup2"},
		{assessDisk("/d", disk{size: 10 * gib, free: 5 * gib}), OK, "5GiB free of 10GiB"},
		{assessDisk("/d", disk{size: 10 * gib, free: gib / 2}), Warning, "512MiB free"},
		{assessDisk("/d", disk{size: 10 * gib, free: 1 << 20}), Fault, "1MiB free"},
		{assessDisk("/d", disk{size: 10 * gib, free: 5 * gib, inodes: 1 << 20, freeInodes: 3}), Fault, "3 more files"},
		{assessDisk("/d", disk{size: 10 * gib, free: 5 * gib, readOnly: true}), Fault, "read-only"},
		{assessDisk("/d", disk{size: 10 * gib, free: 5 * gib, inMemory: true}), Warning, "a reboot empties it"},
		{conntrack("9", "65536"), OK, "9 of 65536"},
		{conntrack("9", "0"), OK, "9 entries"},
		{conntrack("9", "7680"), Warning, "nf_conntrack_max=131072"},
		{conntrack("220000", "262144"), Warning, "nf_conntrack_max=524288"},
		{conntrack("65530", "65536"), Fault, "are dropped"},
		{checkConntrack(fstest.MapFS{}), Warning, "modprobe nf_conntrack"},
		{assessClock(made, made, true), OK, "2026-01-01"},
		{assessClock(made.Add(-time.Hour), made, false), Warning, "set-ntp"},
		{assessClock(time.Unix(60, 0), made, false), Fault, "1970"},
	} {
		if got := test.got; got.Verdict != test.want || !strings.Contains(got.Text+" "+got.Remedy, test.says) || (got.Remedy == "") != (got.Verdict == OK) {
			t.Errorf("got %+v; want %s, with %q", got, test.want, test.says)
		}
	}
}
