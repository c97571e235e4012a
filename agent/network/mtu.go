package network

import (
	"cmp"
	"net/netip"

	"github.com/google/nftables/expr"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

const ethernetMTU = 1500

// uplinkMTU is the MTU for a new pod: the smallest of the host's default routes, since any of them may come to be used.
func uplinkMTU() (int, error) {
	routes, err := routesOfEveryTable()
	mtu := ethernetMTU
	for _, route := range routes {
		if route.Type != unix.RTN_UNICAST || !isDefault(prefixOf(route.Dst)) {
			continue
		}
		indexes := []int{route.LinkIndex}
		for _, hop := range route.MultiPath {
			indexes = append(indexes, hop.LinkIndex)
		}
		for _, index := range indexes {
			if link, err := netlink.LinkByIndex(index); err == nil && !isOwnLink(index) {
				mtu = min(mtu, link.Attrs().MTU, cmp.Or(route.MTU, mtu))
			}
		}
	}
	return mtu, err
}

// isDefault reports whether a route's destination is all addresses, or in effect so, as a VPN's 0.0.0.0/1 is.
func isDefault(to netip.Prefix) bool { return to.Bits() < 8 }

// clampMSS is "tcp flags syn tcp option maxseg size set rt mtu". It lowers a connection's segment size to what the
// routes to both of its ends carry, also if a narrower link came after the pod did.
func clampMSS() clause {
	const flagsAt, syn, maxSegmentOption = 13, 2, 2
	const r = unix.NFT_REG_1
	c := protocol.compare(is, []byte{unix.IPPROTO_TCP})
	return append(c,
		&expr.Payload{DestRegister: r, Base: expr.PayloadBaseTransportHeader, Offset: flagsAt, Len: 1},
		&expr.Bitwise{SourceRegister: r, DestRegister: r, Len: 1, Mask: []byte{syn}, Xor: []byte{0}},
		&expr.Cmp{Op: isNot, Register: r, Data: []byte{0}},
		&expr.Rt{Register: r, Key: expr.RtTCPMSS},
		&expr.Byteorder{SourceRegister: r, DestRegister: r, Op: expr.ByteorderHton, Len: 2, Size: 2},
		&expr.Exthdr{SourceRegister: r, Op: expr.ExthdrOpTcpopt, Type: maxSegmentOption, Offset: 2, Len: 2},
	)
}
