package network

import (
	"encoding/binary"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"
)

// Holder names a process of the host, such as "sshd (pid 812)", whose clients a front there would take.
// The zero address means any of the host's. It only reads the kernel's list of sockets.
func (n *Network) Holder(p Protocol, address netip.Addr, port uint16) (who string, held bool) {
	address = orEveryAddress(address)
	number, known := protocolNumbers[p]
	if !known {
		return "", false
	}
	isHost, err := hostAddresses()
	if err == nil && address != everyAddress && !isHost(address) {
		return "", false
	}
	for _, family := range []uint8{unix.AF_INET, unix.AF_INET6} {
		var found []listener
		if err == nil {
			found, err = listeners(family, number)
		}
		if err != nil { // better a Service that waits than one that takes sshd's port
			return fmt.Sprintf("perhaps a process (listing the host's %s sockets: %v)", p, err), true
		}
		for _, l := range found {
			if l.at.Port() == port && (address == everyAddress || l.at.Addr() == everyAddress || l.at.Addr() == address) {
				return l.owner(), true
			}
		}
	}
	return "", false
}

// listener is a socket that waits for IPv4 clients.
type listener struct {
	at    netip.AddrPort
	inode uint32
}

// listeners asks sock_diag, which unlike /proc/net tells whether an IPv6 socket takes IPv4 as well.
func listeners(family, protocol uint8) ([]listener, error) {
	// The layout of inet_diag_req_v2 and of inet_diag_msg.
	const requestSize, statesAt, portAt, addressAt, inodeAt, answerSize = 56, 4, 4, 8, 68, 72
	state := unix.BPF_TCP_LISTEN
	if protocol == unix.IPPROTO_UDP {
		state = unix.BPF_TCP_CLOSE // bound, and not connected
	}
	request := make([]byte, requestSize)
	request[0], request[1] = family, protocol
	binary.NativeEndian.PutUint32(request[statesAt:], 1<<state)

	conn, err := netlink.Dial(unix.NETLINK_SOCK_DIAG, nil)
	if err != nil {
		return nil, err
	}
	defer func() { _ = conn.Close() }()
	answers, err := conn.Execute(netlink.Message{
		Header: netlink.Header{Type: unix.SOCK_DIAG_BY_FAMILY, Flags: netlink.Request | netlink.Dump}, Data: request,
	})
	var found []listener
	for _, answer := range answers {
		data := answer.Data
		if len(data) < answerSize {
			continue
		}
		address := addrOf(data[addressAt:][:4])
		if family == unix.AF_INET6 {
			if address = orEveryAddress(addrOf(data[addressAt:][:16])); !address.Is4() || isV6Only(data[answerSize:]) {
				continue
			}
		}
		found = append(found, listener{netip.AddrPortFrom(address, binary.BigEndian.Uint16(data[portAt:])), binary.NativeEndian.Uint32(data[inodeAt:])})
	}
	return found, err
}

func isV6Only(packed []byte) bool {
	const v6Only = 11 // INET_DIAG_SKV6ONLY
	attributes, _ := netlink.UnmarshalAttributes(packed)
	return slices.ContainsFunc(attributes, func(a netlink.Attribute) bool { return a.Type == v6Only && slices.Contains(a.Data, 1) })
}

// owner names the process with the lowest ID that has the socket open.
func (l listener) owner() string {
	entries, _ := os.ReadDir("/proc")
	var pids []int
	for _, entry := range entries {
		if pid, err := strconv.Atoi(entry.Name()); err == nil {
			pids = append(pids, pid)
		}
	}
	slices.Sort(pids)
	socket := fmt.Sprintf("socket:[%d]", l.inode)
	for _, pid := range pids {
		files, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", pid))
		for _, file := range files {
			if target, _ := os.Readlink(file); target == socket {
				name, _ := os.ReadFile(fmt.Sprintf("/proc/%d/comm", pid))
				return fmt.Sprintf("%s (pid %d)", printable(strings.TrimSuffix(string(name), "\n")), pid)
			}
		}
	}
	return "the kernel or a process that berth cannot see"
}

// printable makes a name that someone else chose safe for a terminal.
func printable(name string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsPrint(r) {
			return r
		}
		return '?'
	}, name)
}
