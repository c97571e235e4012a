package network

import (
	"errors"
	"fmt"
	"slices"

	"github.com/moby/sys/mountinfo"
	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"
)

// reroute gives pods of an earlier release the routes of configureInside. Such a pod sends straight to the MACs of
// others, which its filter is about to forbid. A new route takes effect with the next packet, whatever ARP has cached.
func (n *Network) reroute(podLinks []netlink.Link) error {
	if len(podLinks) == 0 {
		return nil
	}
	namespaces, err := mountinfo.GetMounts(mountinfo.FSTypeFilter("nsfs"))
	if err != nil {
		return fmt.Errorf("listing the pods' network namespaces: %w", err)
	}
	for _, mount := range namespaces {
		// This fails for a namespace of another kind, a pod that has just gone, and one that has changed its own
		// routes. Proxy ARP serves the last.
		_ = n.rerouteNamespace(mount.Mountpoint, podLinks)
	}
	return nil
}

// rerouteNamespace does nothing unless one of the links leads to the namespace.
func (n *Network) rerouteNamespace(path string, podLinks []netlink.Link) error {
	ns, err := netns.GetFromPath(path)
	if err != nil {
		return err
	}
	defer func() { _ = ns.Close() }()
	id, err := netlink.GetNetNsIdByFd(int(ns))
	leadsThere := func(link netlink.Link) bool { return link.Attrs().NetNsID == id }
	if err != nil || id < 0 || !slices.ContainsFunc(podLinks, leadsThere) {
		return err
	}
	inside, err := netlink.NewHandleAt(ns, unix.NETLINK_ROUTE)
	if err != nil {
		return err
	}
	defer inside.Close()
	link, err := inside.LinkByName(podInterface)
	if err != nil {
		return err
	}
	toPods := &netlink.Route{LinkIndex: link.Attrs().Index, Dst: ipNet(n.pods), Scope: netlink.SCOPE_LINK}
	return errors.Join(inside.RouteReplace(n.routeToGateway(link)), inside.RouteDel(toPods))
}
