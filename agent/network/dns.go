package network

import (
	"errors"
	"fmt"
	"net/netip"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"
)

// AttachServer is Attach for a namespace of the DNS server, at one of specs.DNSAddresses. It takes the address from
// any namespace that had it. The namespace gets a route to the pod range alone, so it can answer nobody else.
func (n *Network) AttachServer(namespace string, ip netip.Addr) error {
	ns, err := netns.GetFromPath(namespace)
	if err != nil {
		return err
	}
	defer func() { _ = ns.Close() }()
	n.links.Lock() // a repair would find the port half made
	defer n.links.Unlock()
	if old, err := netlink.LinkByName(podLinkFor(ip)); err == nil {
		if err := netlink.LinkDel(old); err != nil && !errors.Is(err, unix.ENODEV) { // or its namespace has just gone
			return fmt.Errorf("removing the link %s: %w", podLinkFor(ip), err)
		}
	}
	hostEnd, err := addVethAt(ns, ip, ethernetMTU)
	if err != nil {
		return err
	}
	if err := n.addPort(hostEnd); err != nil {
		return err
	}
	return n.configureInside(ns, netip.PrefixFrom(ip, 32), n.pods)
}

// HasServer reports whether the link that AttachServer made for an address may still be there.
func (n *Network) HasServer(ip netip.Addr) bool {
	_, err := netlink.LinkByName(podLinkFor(ip))
	return !errors.As(err, &netlink.LinkNotFoundError{})
}
