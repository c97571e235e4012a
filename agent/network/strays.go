package network

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// isOwnLink reports whether a link is the bridge or the host's end of a pod's veth pair.
func isOwnLink(index int) bool {
	link, err := netlink.LinkByIndex(index)
	return err == nil && (link.Attrs().Name == bridgeName || isPodLink(link))
}

// covers reports whether a prefix lies within the pod range or the Service range.
func (n *Network) covers(p netip.Prefix) bool {
	return slices.ContainsFunc([]netip.Prefix{n.pods, n.services}, func(own netip.Prefix) bool {
		return own.Contains(p.Addr()) && p.Bits() >= own.Bits()
	})
}

// removeStrays deletes the addresses and routes that others have put on berth's links within berth's ranges,
// where they take the traffic of pods or Services. Any others stay: a DHCP client would only add them again.
func (n *Network) removeStrays() (removed []string, err error) {
	record := func(what string, failure error) {
		gone := errors.Is(failure, unix.ENODEV) || errors.Is(failure, unix.ESRCH) ||
			errors.Is(failure, unix.EADDRNOTAVAIL)
		if failure == nil {
			removed = append(removed, what)
		} else if !gone {
			err = errors.Join(err, fmt.Errorf("removing %s: %w", what, failure))
		}
	}
	addresses, addressErr := retryDump(func() ([]netlink.Addr, error) { return netlink.AddrList(nil, netlink.FAMILY_V4) })
	for _, address := range addresses {
		isGateway := address.LinkIndex == n.bridge && address.Equal(*n.withMask(n.gateway))
		if !isGateway && n.covers(netip.PrefixFrom(addrOf(address.IP), 32)) && isOwnLink(address.LinkIndex) {
			what := fmt.Sprintf("the address %s%s", address.IPNet, onLink(address.LinkIndex))
			stray := &netlink.Addr{IPNet: address.IPNet, Peer: address.Peer}
			record(what, netlink.AddrDel(linkAt(address.LinkIndex), stray))
		}
	}
	routes, routeErr := retryDump(func() ([]netlink.Route, error) { return netlink.RouteList(nil, netlink.FAMILY_V4) })
	for _, route := range routes {
		to := prefixOf(route.Dst)
		isWanted := route.LinkIndex == n.bridge && route.Gw == nil && (to == n.pods || to == n.services)
		if !isWanted && n.covers(to) && isOwnLink(route.LinkIndex) {
			route.Flags = 0 // only the kernel may set "link down"
			record(fmt.Sprintf("the route to %s%s", to, onLink(route.LinkIndex)), netlink.RouteDel(&route))
		}
	}
	return removed, errors.Join(err, addressErr, routeErr)
}

func linkAt(index int) netlink.Link {
	return &netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: index}}
}
