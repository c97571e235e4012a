package network

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

const repairPeriod = time.Second

// Maintain restores the table, the bridge, its routes and the kernel's settings when someone undoes them, and tries
// again after a failed Replace or Update, until ctx ends. It names each thing that it restored, such as
// "the bridge berth0". What it cannot restore shows in Problems.
//
// An idle round reads a few settings and a counter, and writes nothing.
func (n *Network) Maintain(ctx context.Context, repaired func(what string)) {
	events, subscribeErr := nl.Subscribe(unix.NETLINK_ROUTE,
		unix.RTNLGRP_LINK, unix.RTNLGRP_IPV4_IFADDR, unix.RTNLGRP_IPV4_ROUTE, unix.RTNLGRP_TC)
	if subscribeErr == nil {
		defer events.Close()
	}
	ticker := time.NewTicker(repairPeriod)
	defer ticker.Stop()
	for again := true; ; {
		if again || subscribeErr != nil {
			clear(n.filtered)
		}
		linksChanged := subscribeErr != nil || n.drain(events.GetFd())
		if again || linksChanged {
			n.changes.Add(1)
		}
		restored, err := n.maintainOnce(again || linksChanged)
		again = err != nil
		n.mu.Lock()
		n.repairErr = err
		n.mu.Unlock()
		for _, what := range restored {
			repaired(what)
		}
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
	}
}

// WatchLinks returns a function that reports whether a link, an address or a route may have changed since its last
// call, as far as Maintain has seen. It spares an idle node the asking, which allocates 64 KiB for each message.
func (n *Network) WatchLinks() (changed func() bool) {
	var seen uint64
	return func() bool {
		before := seen
		seen = n.changes.Load()
		return seen != before
	}
}

// maintainOnce is one round of Maintain. Unlike repair, it includes the work whose failure must not
// keep the agent from starting.
func (n *Network) maintainOnce(linksChanged bool) (changed []string, err error) {
	var strayErr error
	if linksChanged { // first, because the bridge's own address or route may go with a stray one
		changed, strayErr = n.removeStrays()
	}
	restored, err := n.repair(linksChanged)
	return append(changed, restored...), errors.Join(strayErr, err, n.table.retrySweep())
}

// drain empties the socket of events, and reports whether any had come. An overflow counts too.
func (n *Network) drain(socket int) (received bool) {
	var start [unix.SizeofNlMsghdr + nl.SizeofTcMsg]byte // the rest of an event is dropped
	for ; ; received = true {
		_, _, err := unix.Recvfrom(socket, start[:], unix.MSG_DONTWAIT)
		if errors.Is(err, unix.EAGAIN) {
			return received
		}
		if err != nil {
			clear(n.filtered)
			return true
		}
		const typeAt = 4
		switch binary.NativeEndian.Uint16(start[typeAt:]) {
		case unix.RTM_NEWQDISC, unix.RTM_DELQDISC, unix.RTM_NEWTFILTER, unix.RTM_DELTFILTER, unix.RTM_DELCHAIN:
			delete(n.filtered, int(nl.DeserializeTcMsg(start[unix.SizeofNlMsghdr:]).Ifindex))
		}
	}
}

// repair repairs the links, the table and the settings. The guard rules come before the settings that need them.
func (n *Network) repair(linksChanged bool) (repaired []string, err error) {
	settings := onBridge
	if linksChanged || !forwarding.holds() {
		repaired, err = n.repairLinks()
		if err == nil {
			settings = slices.Concat(onBridge, []setting{forwarding})
		}
	}
	// The table is repaired even if the bridge cannot be, except at a start that is refused.
	if err != nil && n.bridge == 0 {
		return nil, err
	}
	restored, failure := n.table.repair()
	if restored {
		repaired = append(repaired, "the nftables table "+tableName)
	}
	if failure != nil {
		return repaired, errors.Join(err, failure)
	}
	written, failure := enforce(settings)
	return append(repaired, written...), errors.Join(err, failure)
}

func (n *Network) repairLinks() (repaired []string, err error) {
	links, repaired, err := n.repairBridge()
	if err != nil {
		return repaired, fmt.Errorf("setting up the bridge %s: %w", bridgeName, err)
	}
	if err := n.table.observeTransit(links); err != nil {
		return repaired, fmt.Errorf("guarding against transit traffic: %w", err)
	}
	return repaired, nil
}
