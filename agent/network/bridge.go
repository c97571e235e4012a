package network

import (
	"bytes"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
)

const (
	bridgeName = "berth0"
	// ownRoute marks the routes that berth adds, so that it can remove that of an earlier Service range.
	ownRoute netlink.RouteProtocol = 0xbe
)

// repairBridge repairs the bridge, its routes and its ports, and names what it has repaired. It also returns the host's
// links, which it had to list anyway.
func (n *Network) repairBridge() (links []netlink.Link, repaired []string, err error) {
	n.links.Lock()
	defer n.links.Unlock()
	bridge, changed, err := n.ensureBridge()
	if err != nil {
		return nil, nil, err
	}
	if changed {
		repaired = append(repaired, "the bridge "+bridgeName)
	}
	n.bridge = bridge.Attrs().Index
	routes, err := n.ensureRoutes(bridge)
	repaired = append(repaired, routes...)
	if err != nil {
		return nil, repaired, err
	}
	links, err = retryDump(netlink.LinkList)
	if err != nil {
		return nil, repaired, err
	}
	reattached, err := n.repairPorts(links)
	refiltered := n.repairFilters(links)
	if reattached || refiltered {
		repaired = append(repaired, "the pods' links to "+bridgeName)
	}
	return links, repaired, err
}

func isUp(link netlink.Link) bool { return link.Attrs().Flags&net.FlagUp != 0 }

func (n *Network) ensureBridge() (bridge netlink.Link, changed bool, err error) {
	bridge, err = netlink.LinkByName(bridgeName)
	if errors.As(err, &netlink.LinkNotFoundError{}) {
		// By default a bridge takes the MAC of a port, and changes it, for all other pods, when that port is removed.
		bridge = &netlink.Bridge{LinkAttrs: linkAttrs(bridgeName, macFor(n.gateway))}
		err = netlink.LinkAdd(bridge)
	}
	if err != nil {
		return nil, false, err
	}
	want := n.withMask(n.gateway)
	addresses, err := retryDump(func() ([]netlink.Addr, error) { return netlink.AddrList(bridge, netlink.FAMILY_V4) })
	if err != nil {
		return nil, false, err
	}
	hasGateway := slices.ContainsFunc(addresses, want.Equal)
	if hasGateway && isUp(bridge) {
		return bridge, false, nil
	}
	// The bridge's MAC distinguishes berth's address from addresses that others, such as a DHCP client, have added.
	for _, have := range addresses {
		if !hasGateway && bytes.Equal(macFor(addrOf(have.IP)), bridge.Attrs().HardwareAddr) {
			return nil, false, fmt.Errorf(
				"it has the address %s, from another --pod-cidr than %s; go back to that range, or reboot",
				have.IPNet, n.pods)
		}
	}
	_, err = enforce(withoutIPv6(bridgeName))
	return bridge, true, errors.Join(err, netlink.LinkSetHardwareAddr(bridge, macFor(n.gateway)),
		netlink.AddrReplace(bridge, want), netlink.LinkSetUp(bridge))
}

// ensureRoutes routes both ranges to the bridge. So the host reaches a ClusterIP without a default route, and no packet
// for a ClusterIP leaves by the uplink, even without the rules.
func (n *Network) ensureRoutes(bridge netlink.Link) (repaired []string, err error) {
	routes, err := retryDump(func() ([]netlink.Route, error) { return netlink.RouteList(bridge, netlink.FAMILY_V4) })
	if err != nil {
		return nil, err
	}
	wanted := []netip.Prefix{n.pods, n.services}
	for _, route := range routes {
		if route.Protocol == ownRoute && !slices.Contains(wanted, prefixOf(route.Dst)) {
			route.Flags = 0 // only the kernel may set "link down"
			err = errors.Join(err, netlink.RouteDel(&route))
		}
	}
	for _, to := range wanted {
		if !to.IsValid() || slices.ContainsFunc(routes, func(r netlink.Route) bool { return prefixOf(r.Dst) == to }) {
			continue
		}
		route := &netlink.Route{
			LinkIndex: n.bridge,
			Dst:       ipNet(to),
			Src:       n.gateway.AsSlice(),
			Scope:     netlink.SCOPE_LINK,
			Protocol:  ownRoute,
		}
		if failure := netlink.RouteAppend(route); failure != nil {
			return repaired, fmt.Errorf("adding the route to %s: %w", to, failure)
		}
		repaired = append(repaired, "the route to "+to.String())
	}
	return repaired, err
}
