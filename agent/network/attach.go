package network

import (
	"errors"
	"fmt"
	"net/netip"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"
)

const podInterface = "eth0"

// Attach gives the network namespace at a path an address on the bridge.
//
// There is no way to detach, and no list of addresses to keep. A veth pair is
// named after its address and dies with its namespace, so an address is taken
// exactly as long as a link has its name. None can leak, whenever the agent is killed.
func (n *Network) Attach(namespace string) (netip.Addr, error) {
	ns, err := netns.GetFromPath(namespace)
	if err != nil {
		return netip.Addr{}, err
	}
	defer func() { _ = ns.Close() }()
	mtu, err := uplinkMTU()
	if err != nil {
		return netip.Addr{}, err
	}

	n.links.RLock()
	defer n.links.RUnlock()
	ip, hostEnd, err := n.addVeth(ns, mtu)
	if err != nil {
		return netip.Addr{}, err
	}
	if err := n.addPort(hostEnd); err != nil {
		return netip.Addr{}, err
	}
	everywhere := netip.PrefixFrom(everyAddress, 0)
	if err := n.configureInside(ns, netip.PrefixFrom(ip, n.pods.Bits()), everywhere); err != nil {
		return netip.Addr{}, fmt.Errorf("giving the pod its address: %w", err)
	}
	return ip, nil
}

// addVeth takes the next free address. It goes round robin through the range, to delay the reuse of an address.
func (n *Network) addVeth(ns netns.NsHandle, mtu int) (netip.Addr, netlink.Link, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for range 1 << (32 - n.pods.Bits()) {
		n.last = n.last.Next()
		if !n.pods.Contains(n.last.Next()) { // the last one is for broadcast
			n.last = n.gateway.Next()
		}
		if _, err := netlink.LinkByName(podLinkFor(n.last)); err != nil {
			hostEnd, err := addVethAt(ns, n.last, mtu)
			return n.last, hostEnd, err
		}
	}
	return netip.Addr{}, nil, fmt.Errorf("every address in %s is taken; give the agent a larger --pod-cidr", n.pods)
}

func addVethAt(ns netns.NsHandle, ip netip.Addr, mtu int) (hostEnd netlink.Link, _ error) {
	veth := netlink.NewVeth(linkAttrs(podLinkFor(ip), nil))
	veth.MTU = mtu // of both ends; the bridge takes the smallest of its ports
	veth.PeerName, veth.PeerHardwareAddr, veth.PeerNamespace = podInterface, macFor(ip), netlink.NsFd(ns)
	if err := netlink.LinkAdd(veth); err != nil {
		return nil, fmt.Errorf("adding the veth pair %s: %w", veth.Name, err)
	}
	return veth, nil
}

// configureInside routes even the pod range by the gateway. So a pod has one ARP entry, however many it talks to, and
// as a permanent one it does not count against the 1,024 that all namespaces share by default.
func (n *Network) configureInside(ns netns.NsHandle, own, routed netip.Prefix) error {
	inside, err := netlink.NewHandleAt(ns, unix.NETLINK_ROUTE)
	if err != nil {
		return err
	}
	defer inside.Close()
	loopback, loopbackErr := inside.LinkByName("lo")
	link, err := inside.LinkByName(podInterface)
	if err := errors.Join(loopbackErr, err); err != nil {
		return err
	}
	address := &netlink.Addr{IPNet: ipNet(own), Flags: unix.IFA_F_NOPREFIXROUTE}
	gateway := &netlink.Neigh{
		LinkIndex:    link.Attrs().Index,
		State:        netlink.NUD_PERMANENT,
		IP:           n.gateway.AsSlice(),
		HardwareAddr: macFor(n.gateway),
	}
	return errors.Join(
		inside.LinkSetUp(loopback),
		inside.AddrAdd(link, address),
		inside.LinkSetUp(link),
		inside.NeighSet(gateway),
		inside.RouteAdd(n.routeToGateway(link)),
		inside.RouteAdd(&netlink.Route{LinkIndex: link.Attrs().Index, Dst: ipNet(routed), Gw: n.gateway.AsSlice()}),
	)
}

func (n *Network) routeToGateway(podEnd netlink.Link) *netlink.Route {
	gateway := ipNet(netip.PrefixFrom(n.gateway, 32))
	return &netlink.Route{LinkIndex: podEnd.Attrs().Index, Dst: gateway, Scope: netlink.SCOPE_LINK}
}
