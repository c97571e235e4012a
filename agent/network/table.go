package network

import (
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"sync"

	"github.com/vishvananda/netlink"
)

// table is what the nftables table should hold, and keeps the kernel's in step with it.
type table struct {
	ranges Options

	mu         sync.Mutex
	claims     claims
	targets    map[frontendKey]target // those of the claims, and until the first Replace those of an earlier run
	affinities map[uint32]int         // how many frontends have each timeout
	addresses  map[netip.Addr]int     // how many of the frontends' endpoints have each address
	transit    transit

	conn  *netfilter // nil after an error, which may leave answers unread
	dirty bool       // the kernel may hold something else, so the next write is of the whole table

	// What may still be tied to an endpoint that has gone.
	staleFlows   map[frontendKey]bool
	staleClients bool
}

// readTable takes over what an earlier run left, and changes nothing.
func readTable(o Options) (*table, error) {
	t := &table{
		ranges: o, claims: claims{map[string]map[frontendKey]target{}, map[frontendKey][]string{}},
		affinities: map[uint32]int{}, addresses: map[netip.Addr]int{},
		dirty: true, staleFlows: map[frontendKey]bool{},
	}
	return t, t.connected(func(nf *netfilter) error {
		_, found, err := nf.contents()
		if found.fromAnotherBoot() {
			found = nil
		}
		t.targets, t.transit = found.decode()
		for _, to := range t.targets {
			t.count(to, 1)
		}
		return err
	})
}

func (t *table) connected(work func(*netfilter) error) error {
	if t.conn == nil {
		conn, err := dialNetfilter()
		if err != nil {
			return err
		}
		t.conn = conn
	}
	err := work(t.conn)
	if err != nil {
		t.conn.close()
		t.conn = nil
	}
	return err
}

// count adds a target to the counts of what frontends share, or takes it away.
func (t *table) count(to target, by int) {
	for _, endpoint := range to.endpoints {
		t.addresses[endpoint.Addr()] += by
		if t.addresses[endpoint.Addr()] == 0 {
			delete(t.addresses, endpoint.Addr())
		}
	}
	t.affinities[to.affinity] += by
	if to.affinity == 0 || t.affinities[to.affinity] == 0 {
		delete(t.affinities, to.affinity)
	}
}

func (t *table) timeouts() []uint32 { return slices.Sorted(maps.Keys(t.affinities)) }

func (t *table) elements() elements {
	all := elements{}
	all.addBoot()
	all.addTransit(t.transit)
	for fk, to := range t.targets {
		all.addFrontend(fk, to)
	}
	for address := range t.addresses {
		all.addHairpin(address)
	}
	return all
}

// retarget brings some frontends in line with the claims.
func (t *table) retarget(touched map[frontendKey]bool) error {
	before, after, timeouts := elements{}, elements{}, t.timeouts()
	wasEndpoint := map[netip.Addr]bool{}
	for fk := range touched {
		to, _ := t.claims.target(fk)
		for _, endpoint := range slices.Concat(t.targets[fk].endpoints, to.endpoints) {
			wasEndpoint[endpoint.Addr()] = t.addresses[endpoint.Addr()] > 0
		}
	}
	for fk := range touched {
		old, had := t.targets[fk]
		if had {
			before.addFrontend(fk, old)
			t.count(old, -1)
			delete(t.targets, fk)
		}
		to, has := t.claims.target(fk)
		if has {
			after.addFrontend(fk, to)
			t.count(to, 1)
			t.targets[fk] = to
		}
		t.markStale(fk, old, to, had != has)
	}
	for address, was := range wasEndpoint {
		if was {
			before.addHairpin(address)
		}
		if t.addresses[address] > 0 {
			after.addHairpin(address)
		}
	}
	gone, added := before.without(after), after.without(before)
	newTimeouts := !slices.Equal(timeouts, t.timeouts())
	if !t.dirty && len(gone)+len(added) > 0 {
		// If this fails, as it does after a flush, the whole table is written.
		err := t.connected(func(nf *netfilter) error {
			if newTimeouts {
				if err := nf.writeAffinityRules(t.timeouts()); err != nil {
					return err
				}
			}
			if err := errors.Join(nf.queueElements(gone, false), nf.queueElements(added, true)); err != nil {
				return err
			}
			return nf.commit()
		})
		t.dirty = err != nil
	}
	return t.rewriteIfDirty()
}

// rewriteIfDirty writes the whole table if the kernel may hold something else.
func (t *table) rewriteIfDirty() error {
	if t.dirty {
		all, wanted := chains(t.ranges, t.transit.guarded), t.elements()
		rewrite := func(recreate bool) error {
			return t.connected(func(nf *netfilter) error {
				if err := nf.rewrite(all, wanted, recreate); err != nil {
					return err
				}
				return nf.writeAffinityRules(t.timeouts())
			})
		}
		// The first fails if a set or a chain in the table has one of berth's names and another type.
		if rewrite(false) != nil {
			if err := rewrite(true); err != nil {
				return fmt.Errorf("writing the nftables table %s: %w", tableName, err)
			}
		}
		t.dirty, t.staleClients = false, true
		for fk := range t.targets {
			t.markStale(fk, target{}, target{}, true)
		}
	}
	return nil
}

// repair writes the table again if it is dirty, or someone has changed it.
func (t *table) repair() (restored bool, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.dirty {
		err := t.connected(func(nf *netfilter) error {
			if changed, err := nf.othersWrote(); err != nil || !changed {
				return err
			}
			rules, found, err := nf.contents()
			for _, c := range append(chains(t.ranges, t.transit.guarded), affinityRules(t.timeouts())) {
				rules -= len(c.rules)
			}
			t.dirty = rules != 0 || !maps.Equal(found, t.elements())
			return err
		})
		t.dirty = t.dirty || err != nil
	}
	restored = t.dirty
	err = t.rewriteIfDirty()
	return restored && !t.dirty, err
}

// observeTransit brings the guard against transit traffic, and the record of it, in line with the host's links.
func (t *table) observeTransit(links []netlink.Link) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	next, err := t.transit.observe(links)
	if err != nil {
		return err
	}
	if !next.equal(t.transit) {
		t.transit, t.dirty = next, true
		if err := t.rewriteIfDirty(); err != nil {
			return err
		}
	}
	return next.saveAlias(links)
}
