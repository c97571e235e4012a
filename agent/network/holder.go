package network

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"sync"

	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"
)

// Holder names a process of the host, such as "sshd (pid 812)", whose clients a frontend there would take.
// The zero address means any of the host's but those of loopback, which a frontend can leave out.
type Holder func(p Protocol, address netip.Addr, port uint16) (who string, held bool)

// Census returns a Holder backed by a snapshot of the host's listening sockets, taken at its first call. It disturbs no
// socket. To name a process it may have to read the open files of every process, so do not call it under a lock.
func (n *Network) Census() Holder { return snapshotListeners(n.owners.find) }

// QuickCensus is Census without the search: it gives no name for a process that Census has not found before.
func (n *Network) QuickCensus() Holder { return snapshotListeners(n.owners.known) }

// LoopbackListeners returns the loopback addresses, in order, at which processes of the host listen on a port.
type LoopbackListeners func(p Protocol, port uint16) []netip.Addr

// LoopbackCensus takes a snapshot as Census does. Its results are for Frontend.Except.
func (n *Network) LoopbackCensus() LoopbackListeners {
	sockets := lazyListeners()
	return func(p Protocol, port uint16) (addresses []netip.Addr) {
		if sockets[p] == nil {
			return nil
		}
		found, _ := sockets[p]() // Census then says that the port is held
		for _, l := range found {
			if l.at.Port() == port && l.at.Addr().IsLoopback() {
				addresses = append(addresses, l.at.Addr())
			}
		}
		slices.SortFunc(addresses, netip.Addr.Compare)
		return slices.Compact(addresses)
	}
}

// lazyListeners lists each protocol's sockets when they are first asked for.
func lazyListeners() map[Protocol]func() ([]listener, error) {
	sockets := map[Protocol]func() ([]listener, error){}
	for p, number := range protocolNumbers {
		sockets[p] = sync.OnceValues(func() ([]listener, error) {
			v4, v4Err := listeners(unix.AF_INET, number)
			v6, v6Err := listeners(unix.AF_INET6, number)
			return append(v4, v6...), errors.Join(v4Err, v6Err)
		})
	}
	return sockets
}

func snapshotListeners(name func(Protocol, listener) string) Holder {
	addresses := sync.OnceValues(hostAddresses)
	sockets := lazyListeners()
	return func(p Protocol, address netip.Addr, port uint16) (who string, held bool) {
		address = orEveryAddress(address)
		if sockets[p] == nil {
			return "", false
		}
		if address != everyAddress {
			if isHost, err := addresses(); err == nil && !isHost(address) {
				return "", false
			}
		}
		found, err := sockets[p]()
		if err != nil { // better a Service that waits than one that takes sshd's port
			return fmt.Sprintf("perhaps a process (listing the host's %s sockets: %v)", p, err), true
		}
		for _, l := range found {
			at := l.at.Addr()
			overlaps := at == address || at == everyAddress || address == everyAddress && !at.IsLoopback()
			if l.at.Port() == port && overlaps {
				return name(p, l), true
			}
		}
		return "", false
	}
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
		Header: netlink.Header{Type: unix.SOCK_DIAG_BY_FAMILY, Flags: netlink.Request | netlink.Dump},
		Data:   request,
	})
	var found []listener
	for _, answer := range answers {
		data := answer.Data
		if len(data) < answerSize {
			continue
		}
		address := addrOf(data[addressAt:][:4])
		if family == unix.AF_INET6 {
			address = orEveryAddress(addrOf(data[addressAt:][:16]))
			if !address.Is4() || isV6Only(data[answerSize:]) {
				continue
			}
		}
		port := binary.BigEndian.Uint16(data[portAt:])
		found = append(found, listener{netip.AddrPortFrom(address, port), binary.NativeEndian.Uint32(data[inodeAt:])})
	}
	return found, err
}

func isV6Only(packed []byte) bool {
	const v6Only = 11 // INET_DIAG_SKV6ONLY
	attributes, _ := netlink.UnmarshalAttributes(packed)
	return slices.ContainsFunc(attributes, func(a netlink.Attribute) bool {
		return a.Type == v6Only && slices.Contains(a.Data, 1)
	})
}
