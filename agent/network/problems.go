package network

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// Problems says what on the host now blocks pods' traffic, and what to do about each problem.
// It reads the host's routes and firewalls, so it is for a timer and not for every event.
func (n *Network) Problems() []string {
	var problems []string
	n.mu.Lock()
	if n.repairErr != nil {
		problems = append(problems, n.repairErr.Error())
	}
	if n.filterErr != nil {
		problems = append(problems, "pods can forge addresses and evade NetworkPolicies: "+n.filterErr.Error())
	}
	n.mu.Unlock()
	found, err := conflicts(Options{n.pods, n.services})
	if err != nil {
		problems = append(problems, err.Error())
	}
	for _, c := range found {
		problems = append(problems, c.text)
	}
	return append(problems, firewallProblems()...)
}

// conflict is a route of the host that overlaps one of berth's ranges.
type conflict struct {
	text string
	// fatal is for a route inside a range that berth does not use yet. A wider route loses only that part, and a
	// range in use has pods that need their agent.
	fatal bool
}

// routesOfEveryTable includes the local table, which has the host's addresses.
func routesOfEveryTable() ([]netlink.Route, error) {
	routes, err := retryDump(func() ([]netlink.Route, error) {
		everyTable := &netlink.Route{Table: unix.RT_TABLE_UNSPEC}
		return netlink.RouteListFiltered(netlink.FAMILY_V4, everyTable, netlink.RT_FILTER_TABLE)
	})
	if err != nil {
		return nil, fmt.Errorf("listing the host's routes: %w", err)
	}
	return routes, nil
}

func conflicts(o Options) ([]conflict, error) {
	routes, err := routesOfEveryTable()
	if err != nil {
		return nil, err
	}
	bridge := -1
	if link, err := netlink.LinkByName(bridgeName); err == nil {
		bridge = link.Attrs().Index
	}
	var found []conflict
	for _, r := range []struct {
		name, flag string
		prefix     netip.Prefix
	}{{"pod", "--pod-cidr", o.Pods}, {"Service", "--service-cidr", o.Services}} {
		inUse := slices.ContainsFunc(routes, func(route netlink.Route) bool {
			return route.LinkIndex == bridge && prefixOf(route.Dst) == r.prefix
		})
		var worst *conflict
		for _, route := range routes {
			to := prefixOf(route.Dst)
			if route.LinkIndex == bridge || isDefault(to) || !to.Overlaps(r.prefix) {
				continue
			}
			if isOwnLink(route.LinkIndex) { // if it is in the way, Maintain removes it
				continue
			}
			if fatal := !inUse && to.Bits() >= r.prefix.Bits(); worst == nil || fatal && !worst.fatal {
				text := fmt.Sprintf("the %s range %s overlaps the host's route to %s%s; give the agent another %s",
					r.name, r.prefix, to, onLink(route.LinkIndex), r.flag)
				worst = &conflict{fatal: fatal, text: text}
			}
		}
		if worst != nil {
			found = append(found, *worst)
		}
	}
	return found, nil
}

func onLink(index int) string {
	link, err := netlink.LinkByIndex(index)
	if err != nil {
		return ""
	}
	return " on " + printable(link.Attrs().Name)
}
