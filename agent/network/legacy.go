package network

import (
	"bytes"
	"encoding/binary"
	"os"
	"slices"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"
)

// legacyDrops reports whether the FORWARD policy of iptables-legacy is DROP, with no rules that accept the bridge's
// packets. Its tables do not show in nftables.
func legacyDrops() bool {
	// Asking for a table that is not loaded would load it.
	names, _ := os.ReadFile("/proc/net/ip_tables_names")
	if !slices.Contains(strings.Fields(string(names)), "filter") {
		return false
	}
	// From linux/netfilter_ipv4/ip_tables.h.
	const (
		getInfo, infoSize, forwardPolicyAt, sizeAt = 64, 84, 64, 80 // ipt_getinfo
		getEntries, entriesSizeAt, entriesAt       = 65, 32, 40     // ipt_get_entries
		inAt, outAt, targetAt, nextAt, entrySize   = 16, 32, 88, 90, 112
		verdictAt, dropVerdict, acceptVerdict      = 32, -1, -2 // xt_standard_target
	)
	order := binary.NativeEndian
	info := make([]byte, infoSize)
	if !queryFilterTable(getInfo, info) {
		return false
	}
	size := order.Uint32(info[sizeAt:])
	answer := make([]byte, entriesAt+size)
	order.PutUint32(answer[entriesSizeAt:], size)
	if !queryFilterTable(getEntries, answer) {
		return false
	}
	entries := answer[entriesAt:]
	verdict := func(entry []byte) int32 {
		target := order.Uint16(entry[targetAt:])
		return int32(order.Uint32(entry[target+verdictAt:]))
	}
	if verdict(entries[order.Uint32(info[forwardPolicyAt:]):]) != dropVerdict {
		return false
	}
	from, to := false, false
	for entry := entries; len(entry) >= entrySize; entry = entry[order.Uint16(entry[nextAt:]):] {
		accepts := func(linkAt int) bool {
			return bytes.HasPrefix(entry[linkAt:], []byte(bridgeName+"\x00")) && verdict(entry) == acceptVerdict
		}
		from, to = from || accepts(inAt), to || accepts(outAt)
	}
	return !from || !to
}

// queryFilterTable is getsockopt with a buffer that holds the request, and then the response.
func queryFilterTable(option uintptr, buffer []byte) bool {
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return false
	}
	defer func() { _ = unix.Close(socket) }()
	copy(buffer, "filter")
	size := uint32(len(buffer))
	_, _, errno := unix.Syscall6(unix.SYS_GETSOCKOPT, uintptr(socket), unix.IPPROTO_IP, option,
		uintptr(unsafe.Pointer(&buffer[0])), uintptr(unsafe.Pointer(&size)), 0)
	return errno == 0
}
