package network

import (
	"bytes"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

const (
	bridgeName = "berth0"
	// ownRoute marks the routes that berth adds, so that it can remove that of an earlier Service range.
	ownRoute netlink.RouteProtocol = 0xbe
)

// mendBridge makes the bridge, its routes and its ports as they should be, and says which were not.
// It returns the host's links, for it had to list them.
func (n *Network) mendBridge() (links []netlink.Link, mended []string, err error) {
	n.links.Lock()
	defer n.links.Unlock()
	bridge, changed, err := n.ensureBridge()
	if err != nil {
		return nil, nil, err
	}
	if changed {
		mended = append(mended, "the bridge "+bridgeName)
	}
	n.bridge = bridge.Attrs().Index
	routes, err := n.ensureRoutes(bridge)
	mended = append(mended, routes...)
	if err != nil {
		return nil, mended, err
	}
	if links, err = whole(netlink.LinkList); err != nil {
		return nil, mended, err
	}
	hairpins, err := whole(hairpinPorts)
	if err != nil {
		return nil, mended, err
	}
	loose := 0
	for _, link := range links {
		if !isPodLink(link) || link.Attrs().MasterIndex == n.bridge && isUp(link) && slices.Contains(hairpins, link.Attrs().Index) {
			continue
		}
		if failure := n.plugIn(link); failure == nil {
			loose++
		} else if !errors.Is(failure, unix.ENODEV) { // or its pod has just gone
			err = errors.Join(err, fmt.Errorf("adding the port %s: %w", link.Attrs().Name, failure))
		}
	}
	if loose > 0 {
		mended = append(mended, "the pods' links to "+bridgeName)
	}
	return links, mended, err
}

// hairpinPorts lists the links in hairpin mode. The library would list all ports once for each.
func hairpinPorts() (indexes []int, err error) {
	request := nl.NewNetlinkRequest(unix.RTM_GETLINK, unix.NLM_F_DUMP)
	request.AddData(nl.NewIfInfomsg(unix.AF_BRIDGE))
	answers, err := request.Execute(unix.NETLINK_ROUTE, unix.RTM_NEWLINK)
	for _, answer := range answers {
		port, err := netlink.LinkDeserialize(&unix.NlMsghdr{Type: unix.RTM_NEWLINK}, answer)
		if err == nil && port.Attrs().Protinfo != nil && port.Attrs().Protinfo.Hairpin {
			indexes = append(indexes, port.Attrs().Index)
		}
	}
	return indexes, err
}

func isUp(link netlink.Link) bool { return link.Attrs().Flags&net.FlagUp != 0 }

func (n *Network) ensureBridge() (bridge netlink.Link, changed bool, err error) {
	bridge, err = netlink.LinkByName(bridgeName)
	if errors.As(err, &netlink.LinkNotFoundError{}) {
		// Left to itself a bridge takes the MAC of a port, and changes it under the other pods when that one goes.
		bridge = &netlink.Bridge{LinkAttrs: linkAttrs(bridgeName, macFor(n.gateway))}
		err = netlink.LinkAdd(bridge)
	}
	if err != nil {
		return nil, false, err
	}
	want := n.withMask(n.gateway)
	addresses, err := whole(func() ([]netlink.Addr, error) { return netlink.AddrList(bridge, netlink.FAMILY_V4) })
	if err != nil {
		return nil, false, err
	}
	hasGateway := slices.ContainsFunc(addresses, want.Equal)
	if hasGateway && isUp(bridge) {
		return bridge, false, nil
	}
	// The bridge's MAC tells the address that berth gave it from those that others have added, as a DHCP client does.
	for _, have := range addresses {
		if !hasGateway && bytes.Equal(macFor(addrOf(have.IP)), bridge.Attrs().HardwareAddr) {
			return nil, false, fmt.Errorf("it has the address %s, from another --pod-cidr than %s; go back to that range, or reboot", have.IPNet, n.pods)
		}
	}
	_, err = enforce(withoutIPv6(bridgeName))
	return bridge, true, errors.Join(err, netlink.LinkSetHardwareAddr(bridge, macFor(n.gateway)),
		netlink.AddrReplace(bridge, want), netlink.LinkSetUp(bridge))
}

// ensureRoutes routes both ranges to the bridge. So the host reaches a ClusterIP
// without a default route, and no packet for one leaves by the uplink, rules or none.
func (n *Network) ensureRoutes(bridge netlink.Link) (mended []string, err error) {
	routes, err := whole(func() ([]netlink.Route, error) { return netlink.RouteList(bridge, netlink.FAMILY_V4) })
	if err != nil {
		return nil, err
	}
	wanted := []netip.Prefix{n.pods, n.services}
	for _, route := range routes {
		if route.Protocol == ownRoute && !slices.Contains(wanted, prefixOf(route.Dst)) {
			route.Flags = 0 // "link down" is the kernel's to say
			err = errors.Join(err, netlink.RouteDel(&route))
		}
	}
	for _, to := range wanted {
		if !to.IsValid() || slices.ContainsFunc(routes, func(r netlink.Route) bool { return prefixOf(r.Dst) == to }) {
			continue
		}
		route := &netlink.Route{LinkIndex: n.bridge, Dst: ipNet(to), Src: n.gateway.AsSlice(), Scope: netlink.SCOPE_LINK, Protocol: ownRoute}
		if failure := netlink.RouteAppend(route); failure != nil {
			return mended, fmt.Errorf("adding the route to %s: %w", to, failure)
		}
		mended = append(mended, "the route to "+to.String())
	}
	return mended, err
}
