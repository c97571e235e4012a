package network

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// markStale records what a change of target may have left stale. The kernel picks an endpoint once for a UDP flow,
// which lasts as long as packets come, and once for a client with affinity.
func (t *table) markStale(fk frontendKey, old, now target, cameOrWent bool) {
	lost := slices.ContainsFunc(old.endpoints, func(e netip.AddrPort) bool { return !now.has(e) })
	evicts := func(e netip.AddrPort) bool { return !now.keepsFlowsOf(e) }
	evicted := slices.ContainsFunc(old.endpoints, evicts) || slices.ContainsFunc(old.draining, evicts)
	moved := cameOrWent || !slices.Equal(old.except, now.except)
	first := len(old.endpoints) == 0 && len(now.endpoints) > 0
	narrowed := now.restricted && (!old.restricted || !slices.Equal(old.sources, now.sources))
	if fk.protocol == unix.IPPROTO_UDP && (moved || evicted || first || narrowed) {
		t.staleFlows[fk] = true
	}
	if old.affinity > 0 && (lost || now.affinity == 0) {
		t.staleClients = true
	}
}

// retrySweep does what the sweep after a change could not, or what a rewrite of the table has made due.
func (t *table) retrySweep() error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.dirty { // the flows would only come back
		return nil
	}
	return t.sweep()
}

// sweep forgets clients first, or a flow that starts again would follow its client back.
func (t *table) sweep() error {
	if t.staleClients {
		// A client that expires or is picked anew meanwhile may fail the first try.
		if t.connected(t.forgetClients) != nil {
			if err := t.connected(t.forgetClients); err != nil {
				return fmt.Errorf("ending the affinity to removed endpoints: %w", err)
			}
		}
		t.staleClients = false
	}
	if len(t.staleFlows) > 0 {
		isHost, err := hostAddresses()
		if err == nil {
			_, err = netlink.ConntrackDeleteFilters(netlink.ConntrackTable, unix.AF_INET, staleFlow{t, isHost})
		}
		if err != nil {
			return fmt.Errorf("clearing stale UDP flows: %w", err)
		}
		t.staleFlows = map[frontendKey]bool{}
	}
	return nil
}

// forgetClients goes on until it finds none, because the listing of a set that is changing can skip elements.
func (t *table) forgetClients(nf *netfilter) error {
	for range 10 {
		clients, stale := elements{}, elements{}
		if err := nf.readSet(clientsMap, clients); err != nil {
			return err
		}
		for c := range clients {
			if to := t.targets[unpackFrontend(c.key)]; to.affinity == 0 || !to.has(unpackEndpoint(c.value)) {
				stale[c] = true
			}
		}
		if len(stale) == 0 {
			return nil
		}
		// Deleting one that has just expired would fail the batch, so each is added first.
		if err := errors.Join(nf.queueElements(stale, true), nf.queueElements(stale, false), nf.commit()); err != nil {
			return err
		}
	}
	return errors.New("they keep coming back")
}

// staleFlow matches the flows through changed frontends that would go elsewhere if they began now.
type staleFlow struct {
	*table
	isHost func(netip.Addr) bool
}

func (s staleFlow) MatchConntrackFlow(flow *netlink.ConntrackFlow) bool {
	asked := netip.AddrPortFrom(addrOf(flow.Forward.DstIP), flow.Forward.DstPort)
	reached := netip.AddrPortFrom(addrOf(flow.Reverse.SrcIP), flow.Reverse.SrcPort)
	fk := frontendKey{flow.Forward.Protocol, asked}
	marked := s.staleFlows[fk]
	to, open := s.targets[fk]
	if !open && s.isHost(asked.Addr()) {
		fk.at = netip.AddrPortFrom(everyAddress, asked.Port())
		marked = marked || s.staleFlows[fk]
		to, open = s.targets[fk]
		open = open && !slices.Contains(to.except, asked.Addr())
	}
	if !open {
		return marked && reached != asked
	}
	return marked && (!to.keepsFlowsOf(reached) || !to.admits(addrOf(flow.Forward.SrcIP)))
}
