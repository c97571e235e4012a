package doctor

import (
	"errors"
	"fmt"
	"io/fs"

	"berth/agent/internal/cgroupfs"
)

const (
	// minConntrack is what the kernel gives a host with over 1 GiB of memory. A closed TCP connection keeps its entry
	// for two minutes, so this is enough for about 550 new ones a second.
	minConntrack = 65536
	// goodConntrack is the least that kube-proxy sets.
	goodConntrack = 131072
)

// checkConntrack reads /proc/sys/net/netfilter. When the table is full, the kernel drops new connections.
func checkConntrack(settings fs.FS) Finding {
	size, sizeErr := cgroupfs.ReadNumber(settings, "nf_conntrack_max")
	used, usedErr := cgroupfs.ReadNumber(settings, "nf_conntrack_count")
	if err := errors.Join(sizeErr, usedErr); err != nil {
		return warning("the size of the connection tracking table is unknown", "run 'modprobe nf_conntrack'")
	}
	text := fmt.Sprintf("the connection tracking table has %d of %d entries in use", used, size)
	// sysctl.d is read at boot, before anything else would load the module.
	const file = "/etc/sysctl.d/90-conntrack.conf"
	remedy := fmt.Sprintf("run: echo nf_conntrack >/etc/modules-load.d/conntrack.conf && "+
		"echo net.netfilter.nf_conntrack_max=%d >%s && sysctl -p %[2]s", max(goodConntrack, 2*size), file)
	switch {
	case size == 0: // no limit
		return healthy(fmt.Sprintf("the connection tracking table has %d entries in use", used))
	case used >= size-size/100:
		return fault(text+", so new connections are dropped", remedy)
	case used >= size-size/5:
		return warning(text+"; once it is full, new connections are dropped", remedy)
	case size < minConntrack:
		return warning(fmt.Sprintf("%s; about %d new connections a second would fill it", text, size/120), remedy)
	}
	return healthy(text)
}
