package nft

import (
	"fmt"
	"net"
	"net/netip"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// ForgetConnections removes the tracked connections of an address's previous owner. Packets that fit one of them would
// otherwise pass as replies.
func (*Table) ForgetConnections(address netip.Addr) error {
	_, err := netlink.ConntrackDeleteFilters(netlink.ConntrackTable, unix.AF_INET, flowsOf(address.AsSlice()))
	if err != nil {
		return fmt.Errorf("clearing the connections of %s: %w", address, err)
	}
	return nil
}

// flowsOf matches the connections that have an address as their client or their server.
type flowsOf net.IP

func (address flowsOf) MatchConntrackFlow(flow *netlink.ConntrackFlow) bool {
	return flow.Forward.SrcIP.Equal(net.IP(address)) || flow.Reverse.SrcIP.Equal(net.IP(address))
}
