package network

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

const keepEvery = time.Second

// Keep restores the table, the bridge, its routes and the kernel's settings when someone undoes them, and tries
// again after a failed Replace or Update, until ctx ends. It names each thing that it restored, such as
// "the bridge berth0". What it cannot restore shows in Problems.
//
// An idle round reads a few settings and a counter, and writes nothing.
func (n *Network) Keep(ctx context.Context, mended func(what string)) {
	news, deaf := nl.Subscribe(unix.NETLINK_ROUTE, unix.RTNLGRP_LINK, unix.RTNLGRP_IPV4_IFADDR, unix.RTNLGRP_IPV4_ROUTE)
	if deaf == nil {
		defer news.Close()
	}
	ticker := time.NewTicker(keepEvery)
	defer ticker.Stop()
	for again := true; ; {
		linksChanged := deaf != nil || drain(news.GetFd())
		restored, err := n.keepOnce(again || linksChanged)
		again = err != nil
		n.mu.Lock()
		n.trouble = err
		n.mu.Unlock()
		for _, what := range restored {
			mended(what)
		}
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
	}
}

// keepOnce is one round of Keep. Unlike mend, it includes the work whose failure must not keep the agent from starting.
func (n *Network) keepOnce(linksChanged bool) (changed []string, err error) {
	var strayErr error
	if linksChanged { // first, because the bridge's own address or route may go with a stray one
		changed, strayErr = n.removeStrays()
	}
	restored, err := n.mend(linksChanged)
	return append(changed, restored...), errors.Join(strayErr, err, n.table.retrySweep())
}

// drain empties a socket, and reports whether anything had come. What it was does not matter.
func drain(socket int) (news bool) {
	for {
		if _, _, err := unix.Recvfrom(socket, make([]byte, 1), unix.MSG_DONTWAIT); err != nil {
			return news || !errors.Is(err, unix.EAGAIN) // an overflow is news too
		}
		news = true
	}
}

// mend puts right what is wrong, the guards before the settings that need them.
func (n *Network) mend(linksChanged bool) (mended []string, err error) {
	settings := onBridge
	if linksChanged || !forwarding.holds() {
		if mended, err = n.mendLinks(); err == nil {
			settings = slices.Concat(onBridge, []setting{forwarding})
		}
	}
	// The table does not wait for a bridge that cannot be mended, but a start that is refused leaves it alone.
	if err != nil && n.bridge == 0 {
		return nil, err
	}
	restored, failure := n.table.mend()
	if restored {
		mended = append(mended, "the nftables table "+tableName)
	}
	if failure != nil {
		return mended, errors.Join(err, failure)
	}
	written, failure := enforce(settings)
	return append(mended, written...), errors.Join(err, failure)
}

func (n *Network) mendLinks() (mended []string, err error) {
	links, mended, err := n.mendBridge()
	if err != nil {
		return mended, fmt.Errorf("setting up the bridge %s: %w", bridgeName, err)
	}
	if err := n.table.observeTransit(links); err != nil {
		return mended, fmt.Errorf("guarding against transit traffic: %w", err)
	}
	return mended, nil
}
