// Package network connects pods: a bridge on the host, a veth pair for each
// pod, and one nftables table for Services and for traffic to the outside.
//
// All of its state is in the kernel, so it keeps working while the agent is down.
package network

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/vishvananda/netlink"
)

// DefaultServices is the range of ClusterIPs unless another is given.
var DefaultServices = netip.MustParsePrefix("10.86.0.0/16")

// Options are the node's address ranges. The zero Services means DefaultServices.
type Options struct{ Pods, Services netip.Prefix }

// Network is the node's pod network. Its methods may be called at the same time.
type Network struct {
	owners owners

	pods     netip.Prefix
	services netip.Prefix // zero after Setup
	gateway  netip.Addr
	table    *table

	links  sync.RWMutex // held to repair the bridge, and shared to add a port
	bridge int          // its link index

	// filtered has the indexes of the links that were seen to have their filter, and have had no tc event since.
	// Asking for one link's filters allocates 128 KiB, which a busy node would do for each pod every second.
	filtered map[int]bool
	// changes counts Maintain's rounds that found events.
	changes atomic.Uint64

	mu        sync.Mutex
	last      netip.Addr // the address that was given out last
	repairErr error      // what Maintain could not repair in its last round
	filterErr error      // why some pod's link has no filter; written with links held too
}

// Setup makes the bridge and its rules for a range of pod addresses, or takes over those that are there.
// It reserves no range for Services.
func Setup(pods netip.Prefix) (*Network, error) {
	if err := checkRange("pod", pods, "10.87.0.0/16"); err != nil {
		return nil, err
	}
	return open(Options{Pods: pods})
}

// OpenWith is Setup with a range for Services. The forwards of an earlier run stay in force until the first Replace.
// It refuses to take a range in which the host has an address or a route.
func OpenWith(o Options) (*Network, error) {
	o.Services = cmp.Or(o.Services, DefaultServices)
	if err := o.check(); err != nil {
		return nil, err
	}
	found, err := conflicts(o)
	for _, c := range found {
		if c.fatal {
			err = errors.Join(err, errors.New(c.text))
		}
	}
	if err != nil {
		return nil, err
	}
	return open(o)
}

// check refuses ranges that are wrong on any host.
func (o Options) check() error {
	err := errors.Join(
		checkRange("pod", o.Pods, "10.87.0.0/16"),
		checkRange("Service", o.Services, DefaultServices.String()),
	)
	if err != nil {
		return err
	}
	if o.Pods.Overlaps(o.Services) {
		return fmt.Errorf("the pod range %s overlaps the Service range %s; change --pod-cidr or --service-cidr",
			o.Pods, o.Services)
	}
	return nil
}

func checkRange(of string, p netip.Prefix, example string) error {
	usable := p.Addr().Is4() && !p.Addr().IsLoopback() && !p.Addr().IsMulticast()
	if !usable || p.Bits() < 8 || p.Bits() > 29 || p != p.Masked() {
		return fmt.Errorf("the %s range %s must be an IPv4 network with a prefix from /8 to /29, such as %s",
			of, p, example)
	}
	return nil
}

func open(o Options) (*Network, error) {
	n := &Network{pods: o.Pods, services: o.Services, gateway: o.Pods.Addr().Next()}
	n.last = n.gateway
	var err error
	n.table, err = readTable(o)
	if err != nil {
		return nil, fmt.Errorf("reading the nftables table %s: %w", tableName, err)
	}
	if _, err := n.repair(true); err != nil {
		return nil, err
	}
	return n, nil
}

// HostIP is the node's own address: the one on its default route, or else the bridge's.
// It is never link-local, nor one that something else has put on berth's links.
func (n *Network) HostIP() netip.Addr {
	routes, _ := netlink.RouteListFiltered(netlink.FAMILY_V4, &netlink.Route{}, netlink.RT_FILTER_DST)
	for _, route := range routes {
		if isOwnLink(route.LinkIndex) {
			continue
		}
		addresses, _ := netlink.AddrList(linkAt(route.LinkIndex), netlink.FAMILY_V4)
		for _, address := range addresses {
			if ip := addrOf(address.IP); ip.IsGlobalUnicast() {
				return ip
			}
		}
	}
	return n.gateway
}

func (n *Network) withMask(ip netip.Addr) *netlink.Addr {
	return &netlink.Addr{IPNet: ipNet(netip.PrefixFrom(ip, n.pods.Bits()))}
}

func ipNet(p netip.Prefix) *net.IPNet {
	return &net.IPNet{IP: p.Addr().AsSlice(), Mask: net.CIDRMask(p.Bits(), 32)}
}

func addrOf(ip net.IP) netip.Addr {
	address, _ := netip.AddrFromSlice(ip)
	return address.Unmap()
}

// prefixOf reads a route's destination, which is nil for a default route.
func prefixOf(network *net.IPNet) netip.Prefix {
	if network == nil {
		return netip.PrefixFrom(everyAddress, 0)
	}
	bits, _ := network.Mask.Size()
	return netip.PrefixFrom(addrOf(network.IP), bits)
}

// retryDump retries a netlink dump that was interrupted because pods came or went meanwhile.
func retryDump[T any](list func() ([]T, error)) (items []T, err error) {
	for range 10 {
		items, err = list()
		if !errors.Is(err, netlink.ErrDumpInterrupted) {
			break
		}
	}
	return items, err
}

// hostAddresses returns a test for the addresses that the host has now.
func hostAddresses() (func(netip.Addr) bool, error) {
	addresses, err := retryDump(func() ([]netlink.Addr, error) { return netlink.AddrList(nil, netlink.FAMILY_V4) })
	return func(ip netip.Addr) bool {
		return ip.IsLoopback() ||
			slices.ContainsFunc(addresses, func(a netlink.Addr) bool { return addrOf(a.IP) == ip })
	}, err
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
