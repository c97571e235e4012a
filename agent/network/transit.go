package network

import (
	"slices"
	"strings"

	"github.com/vishvananda/netlink"
)

// transit says whose packets the host may route, besides those of pods.
//
// If forwarding was on before berth, that is the host's own affair. If berth turned it on, the host routes only what it
// did before, what a DNAT rule asks for, and for the guests on bridges such as Docker's and
// libvirt's, whenever they come.
type transit struct {
	guarded bool     // berth turned forwarding on
	routed  []string // the links that had forwarding on by themselves
	uplinks []uplink // bridges that lead to a LAN, and not only to guests
}

type uplink struct{ name, mac string }

// The table records who turned forwarding on, and so does the bridge's alias. Either outlives
// the loss of the other, and a reboot, which turns forwarding off, ends both.
const (
	guardNote = "berth turned ip_forward on; routed before:"
	maxAlias  = 255
)

// observe returns what transit is to be, given the host's links. Forwarding that is off is about to be turned on.
func (t transit) observe(links []netlink.Link) (transit, error) {
	next := transit{guarded: t.guarded, routed: slices.Clone(t.routed)}
	if forwarding.holds() {
		for _, link := range links {
			if names, noted := strings.CutPrefix(link.Attrs().Alias, guardNote); noted && link.Attrs().Name == bridgeName {
				next.guarded, next.routed = true, append(next.routed, strings.Fields(names)...)
			}
		}
	} else {
		next = transit{guarded: true}
		for _, link := range links {
			name := link.Attrs().Name
			if name != bridgeName && !isPodLink(link) && !(setting{"ipv4/conf/" + name + "/forwarding", "0"}).holds() {
				next.routed = append(next.routed, name)
			}
		}
	}
	if !next.guarded {
		return next, nil
	}
	slices.Sort(next.routed)
	next.routed = slices.Compact(next.routed)

	routes, err := whole(func() ([]netlink.Route, error) { return netlink.RouteList(nil, netlink.FAMILY_V4) })
	for _, link := range links {
		if link.Type() == "bridge" && link.Attrs().Name != bridgeName && leadsOut(link.Attrs().Index, links, routes) {
			next.uplinks = append(next.uplinks, uplink{link.Attrs().Name, string(link.Attrs().HardwareAddr)})
		}
	}
	return next, err
}

// leadsOut reports whether a bridge has a default route or a network card.
func leadsOut(bridge int, links []netlink.Link, routes []netlink.Route) bool {
	isDefault := func(r netlink.Route) bool { return r.LinkIndex == bridge && prefixOf(r.Dst).Bits() == 0 }
	isCard := func(l netlink.Link) bool {
		return l.Attrs().MasterIndex == bridge && slices.Contains([]string{"device", "bond", "team", "vlan", "dsa"}, l.Type())
	}
	return slices.ContainsFunc(routes, isDefault) || slices.ContainsFunc(links, isCard)
}

func (t transit) equal(other transit) bool {
	return t.guarded == other.guarded && slices.Equal(t.routed, other.routed) && slices.Equal(t.uplinks, other.uplinks)
}

// note writes the record on the bridge, unless it is there.
func (t transit) note(links []netlink.Link) error {
	alias := guardNote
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
