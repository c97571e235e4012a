package network

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"os"
	"slices"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"
)

// From linux/netfilter_ipv4/ip_tables.h.
const (
	getInfo, infoSize, firstRulesAt, policiesAt, sizeAt = 64, 84, 36, 56, 80  // ipt_getinfo
	getEntries, entriesSizeAt, entriesAt                = 65, 32, 40          // ipt_get_entries
	inAt, outAt, targetAt, nextAt, entrySize            = 16, 32, 88, 90, 112 // ipt_entry
	destMaskAt, protocolAt, invertedAt                  = 12, 80, 83          // ipt_ip, with which that begins
	verdictAt, dropVerdict, acceptVerdict               = 32, -1, -2          // xt_standard_target
)

// legacyHooks are in the kernel's order, from NF_INET_LOCAL_IN, which is 1.
var legacyHooks = []hook{inputHook, forwardHook, outputHook}

// legacyFirewalls returns the chains of iptables-legacy whose policy is DROP. Its tables do not show in nftables.
func legacyFirewalls() (found []firewall) {
	info, entries := readFilterTable()
	if entries == nil {
		return nil
	}
	order := binary.NativeEndian
	// bounds returns the offsets of a built-in chain's first rule, and of its policy, which ends it.
	bounds := func(i int) (first, policy int) {
		return int(order.Uint32(info[firstRulesAt+4*(i+1):])), int(order.Uint32(info[policiesAt+4*(i+1):]))
	}
	hasChain := func(name string) bool { return bytes.Contains(entries, []byte(name+"\x00")) }
	_, lastPolicy := bounds(len(legacyHooks) - 1)
	for i, h := range legacyHooks {
		first, policy := bounds(i)
		if legacyVerdict(entries[policy:]) != dropVerdict {
			continue
		}
		f := firewall{hook: h, program: "iptables-legacy", manager: iptablesManager(h, hasChain)}
		f.addLegacy(entries[first:policy])
		f.addLegacy(entries[lastPolicy:]) // every user-defined chain counts
		found = append(found, f)
	}
	return found
}

// addLegacy adds the exceptions that some rules make.
func (e *exceptions) addLegacy(entries []byte) {
	order := binary.NativeEndian
	for entry := entries; len(entry) >= entrySize; entry = entry[order.Uint16(entry[nextAt:]):] {
		if legacyVerdict(entry) != acceptVerdict {
			continue
		}
		matches := entry[entrySize:order.Uint16(entry[targetAt:])]
		hasMatch := func(name string) bool { return bytes.Contains(matches, []byte(name+"\x00")) }
		in, out := unix.ByteSliceToString(entry[inAt:outAt]), unix.ByteSliceToString(entry[outAt:])
		stateful := slices.ContainsFunc(stateMatches, hasMatch)
		narrow := stateful || entry[destMaskAt] != 0 || order.Uint16(entry[protocolAt:]) != 0 || entry[invertedAt] != 0
		e.from = e.from || in == bridgeName
		e.to = e.to || out == bridgeName
		e.between = e.between || !narrow && cmp.Or(in, out) == bridgeName && cmp.Or(out, in) == bridgeName
		e.established = e.established || stateful
	}
}

func legacyVerdict(entry []byte) int32 {
	target := binary.NativeEndian.Uint16(entry[targetAt:])
	return int32(binary.NativeEndian.Uint32(entry[target+verdictAt:]))
}

// readFilterTable returns an ipt_getinfo and the table's rules, or nothing if there is no such table.
func readFilterTable() (info, entries []byte) {
	// Asking for a table that is not loaded would load it.
	names, _ := os.ReadFile("/proc/net/ip_tables_names")
	info = make([]byte, infoSize)
	if !slices.Contains(strings.Fields(string(names)), "filter") || !queryFilterTable(getInfo, info) {
		return nil, nil
	}
	size := binary.NativeEndian.Uint32(info[sizeAt:])
	answer := make([]byte, entriesAt+size)
	binary.NativeEndian.PutUint32(answer[entriesSizeAt:], size)
	if !queryFilterTable(getEntries, answer) {
		return nil, nil
	}
	return info, answer[entriesAt:]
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
