package network

import (
	"slices"
	"strings"

	"github.com/vishvananda/netlink"
)

// transit says whose packets the host may route, besides those of pods.
//
// If forwarding was on before berth started, berth does not restrict it. If berth turned it on, the host routes only
// what it did before, what a DNAT rule asks for, and the traffic of guests on bridges such as Docker's and libvirt's,
// even ones that are added later.
type transit struct {
	guarded bool     // berth turned forwarding on
	routed  []string // the links that had forwarding on by themselves
	uplinks []uplink // bridges that lead to a LAN, and not only to guests
}

type uplink struct{ name, mac string }

// The table records who turned forwarding on, and so does the bridge's alias. Either outlives
// the loss of the other, and a reboot, which turns forwarding off, ends both.
const (
	guardAlias = "berth turned ip_forward on; routed before:"
	maxAlias   = 255
)

// observe returns what transit is to be, given the host's links. Forwarding that is off is about to be turned on.
func (t transit) observe(links []netlink.Link) (transit, error) {
	next := transit{guarded: t.guarded, routed: slices.Clone(t.routed)}
	if forwarding.holds() {
		for _, link := range links {
			names, recorded := strings.CutPrefix(link.Attrs().Alias, guardAlias)
			if recorded && link.Attrs().Name == bridgeName {
				next.guarded = true
				next.routed = append(next.routed, strings.Fields(names)...)
			}
		}
	} else {
		next = transit{guarded: true}
		for _, link := range links {
			name := link.Attrs().Name
			off := setting{"ipv4/conf/" + name + "/forwarding", "0"}
			if name != bridgeName && !isPodLink(link) && !off.holds() {
				next.routed = append(next.routed, name)
			}
		}
	}
	if !next.guarded {
		return next, nil
	}
	slices.Sort(next.routed)
	next.routed = slices.Compact(next.routed)

	routes, err := retryDump(func() ([]netlink.Route, error) { return netlink.RouteList(nil, netlink.FAMILY_V4) })
	for _, link := range links {
		if link.Type() == "bridge" && link.Attrs().Name != bridgeName && isUplink(link.Attrs().Index, links, routes) {
			next.uplinks = append(next.uplinks, uplink{link.Attrs().Name, string(link.Attrs().HardwareAddr)})
		}
	}
	return next, err
}

// isUplink reports whether a bridge has a default route or a network card.
func isUplink(bridge int, links []netlink.Link, routes []netlink.Route) bool {
	leadsOut := func(r netlink.Route) bool { return r.LinkIndex == bridge && prefixOf(r.Dst).Bits() == 0 }
	isNIC := func(l netlink.Link) bool {
		nicTypes := []string{"device", "bond", "team", "vlan", "dsa"}
		return l.Attrs().MasterIndex == bridge && slices.Contains(nicTypes, l.Type())
	}
	return slices.ContainsFunc(routes, leadsOut) || slices.ContainsFunc(links, isNIC)
}

func (t transit) equal(other transit) bool {
	return t.guarded == other.guarded && slices.Equal(t.routed, other.routed) && slices.Equal(t.uplinks, other.uplinks)
}

// saveAlias writes the record into the bridge's alias, unless it is there.
func (t transit) saveAlias(links []netlink.Link) error {
	alias := guardAlias
	for _, name := range t.routed {
		if len(alias)+1+len(name) <= maxAlias {
			alias += " " + name
		}
	}
	for _, link := range links {
		if t.guarded && link.Attrs().Name == bridgeName && link.Attrs().Alias != alias {
			return netlink.LinkSetAlias(link, alias)
		}
	}
	return nil
}
