// Package network connects pods: a bridge on the host, a veth pair for each
// pod, and one nftables table for their traffic to the outside.
//
// All of its state is in the kernel, so it works on while the agent is away.
package network

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"sync"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

const bridgeName = "berth0"

// Network is the node's pod network.
type Network struct {
	pods    netip.Prefix
	gateway netip.Addr
	bridge  int // its link index

	mu   sync.Mutex
	last netip.Addr // the address that was given out last
}

// Setup makes the bridge and its rules for a range of pod addresses, or takes over those that are there.
func Setup(pods netip.Prefix) (*Network, error) {
	if !pods.Addr().Is4() || pods.Bits() < 8 || pods.Bits() > 29 || pods != pods.Masked() {
		return nil, fmt.Errorf("the pod range %s must be an IPv4 network with a prefix from /8 to /29, such as 10.87.0.0/16", pods)
	}
	n := &Network{pods: pods, gateway: pods.Addr().Next()}
	n.last = n.gateway
	if err := n.setupBridge(); err != nil {
		return nil, fmt.Errorf("setting up the bridge %s: %w", bridgeName, err)
	}
	if err := n.setupRules(); err != nil {
		return nil, fmt.Errorf("setting up the nftables table %s: %w", tableName, err)
	}
	if err := os.WriteFile("/proc/sys/net/ipv4/ip_forward", []byte("1"), 0); err != nil {
		return nil, fmt.Errorf("turning on forwarding: %w", err)
	}
	return n, nil
}

func (n *Network) setupBridge() error {
	// Left to itself a bridge takes the MAC of a port, and changes it under the other pods when that one goes.
	err := netlink.LinkAdd(&netlink.Bridge{LinkAttrs: linkAttrs(bridgeName, macFor(n.gateway))})
	if err != nil && !errors.Is(err, unix.EEXIST) {
		return err
	}
	bridge, err := netlink.LinkByName(bridgeName)
	if err != nil {
		return err
	}
	n.bridge = bridge.Attrs().Index
	want := n.withMask(n.gateway)
	addresses, err := netlink.AddrList(bridge, netlink.FAMILY_V4)
	if err != nil {
		return err
	}
	for _, have := range addresses {
		if !have.Equal(*want) {
			return fmt.Errorf("it has the address %s, from another --pod-cidr than %s; go back to that range, or reboot", have.IPNet, n.pods)
		}
	}
	return errors.Join(netlink.AddrReplace(bridge, want), netlink.LinkSetUp(bridge))
}

// HostIP is the node's own address: the one on its default route, or else the bridge's.
func (n *Network) HostIP() netip.Addr {
	routes, _ := netlink.RouteListFiltered(netlink.FAMILY_V4, &netlink.Route{}, netlink.RT_FILTER_DST)
	for _, route := range routes {
		addresses, _ := netlink.AddrList(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: route.LinkIndex}}, netlink.FAMILY_V4)
		for _, address := range addresses {
			if ip, ok := netip.AddrFromSlice(address.IP.To4()); ok && ip.IsGlobalUnicast() {
				return ip
			}
		}
	}
	return n.gateway
}

func (n *Network) withMask(ip netip.Addr) *netlink.Addr {
	return &netlink.Addr{IPNet: &net.IPNet{IP: ip.AsSlice(), Mask: net.CIDRMask(n.pods.Bits(), 32)}}
}

func linkAttrs(name string, mac net.HardwareAddr) netlink.LinkAttrs {
	attrs := netlink.NewLinkAttrs()
	attrs.Name, attrs.HardwareAddr = name, mac
	return attrs
}

// macFor ties a MAC to an address, so that no neighbour's ARP entry goes stale when the address is reused.
func macFor(ip netip.Addr) net.HardwareAddr {
	return append(net.HardwareAddr{0x02, 0xbe}, ip.AsSlice()...)
}
