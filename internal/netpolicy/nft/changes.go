package nft

import (
	"encoding/binary"
	"errors"
	"fmt"
	"slices"

	"github.com/google/nftables"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
	"k8s.io/apimachinery/pkg/util/sets"

	"berth/internal/netpolicy"
)

// contents is the part of the table that depends on the policies. The rules are in the order of their chains.
type contents struct {
	sets            []netpolicy.Set
	egress, ingress []netpolicy.Rule
	elements        sets.Set[netpolicy.Element]
}

func contentsOf(rules *netpolicy.Ruleset, elements []netpolicy.Element) *contents {
	return &contents{rules.Sets, rules.Egress, rules.Ingress, sets.New(elements...)}
}

func (c *contents) setNames() sets.Set[string] {
	names := make(sets.Set[string], len(c.sets))
	for _, set := range c.sets {
		names.Insert(set.Name)
	}
	return names
}

// writeChanges touches only the sets, rules and elements that differ from those that the table holds.
func (t *Table) writeChanges(want *contents) error {
	held := t.held
	t.held = want
	return t.commit(func() error {
		added, removed := want.elements.Difference(held.elements), held.elements.Difference(want.elements)
		err := errors.Join(
			t.queueNewSets(held, want),
			t.queueRules(direction.egress, held.egress, &want.egress),
			t.queueRules(direction.ingress, held.ingress, &want.ingress),
			t.queueElementChanges(added.UnsortedList(), removed.UnsortedList()),
		)
		for name := range held.setNames().Difference(want.setNames()) {
			t.conn.DelSet(setNamed(name))
		}
		return err
	})
}

func (t *Table) queueNewSets(held, want *contents) (err error) {
	existing := held.setNames()
	for _, set := range want.sets {
		if !existing.Has(set.Name) {
			err = errors.Join(err, queueSet(t.conn, set))
		}
	}
	return err
}

// queueRules changes an allow list in both directions, and gives want the order that the chains will have.
func (t *Table) queueRules(listOf func(direction) allowList, held []netpolicy.Rule, want *[]netpolicy.Rule) error {
	wanted := sets.New(*want...)
	var kept []netpolicy.Rule
	var unwanted []int
	for i, rule := range held {
		if wanted.Has(rule) {
			kept = append(kept, rule)
		} else {
			unwanted = append(unwanted, i)
		}
	}
	added := wanted.Delete(kept...).UnsortedList()
	for _, list := range []allowList{listOf(requests), listOf(replies)} {
		c := list.allowing(added)
		if err := t.queueDeletions(&c.Chain, unwanted, len(held)+1); err != nil {
			return err
		}
		for _, rule := range slices.Backward(c.rules) {
			t.conn.InsertRule(rule)
		}
	}
	*want = append(added, kept...)
	return nil
}

// queueDeletions deletes rules by their places in a chain of a known length.
func (t *Table) queueDeletions(c *nftables.Chain, places []int, length int) error {
	if len(places) == 0 {
		return nil
	}
	handles, err := handlesIn(c.Name)
	if err != nil {
		return err
	}
	if len(handles) != length {
		return fmt.Errorf("the chain %s has %d rules, and not %d", c.Name, len(handles), length)
	}
	for _, i := range places {
		err = errors.Join(err, t.conn.DelRule(&nftables.Rule{Table: ownTable, Chain: c, Handle: handles[i]}))
	}
	return err
}

// handlesIn lists the handles of a chain's rules. The library would decode every expression too.
func handlesIn(chainName string) (handles []uint64, err error) {
	request := netfilterRequest(unix.NFNL_SUBSYS_NFTABLES<<8|unix.NFT_MSG_GETRULE, unix.NLM_F_DUMP)
	request.AddData(nl.NewRtAttr(unix.NFTA_RULE_TABLE, nl.ZeroTerminated(TableName)))
	request.AddData(nl.NewRtAttr(unix.NFTA_RULE_CHAIN, nl.ZeroTerminated(chainName)))
	rules, err := request.Execute(unix.NETLINK_NETFILTER, 0)
	if err != nil {
		return nil, err
	}
	for _, rule := range rules {
		attributes, err := nl.ParseRouteAttr(rule[nl.SizeofNfgenmsg:])
		if err != nil {
			return nil, err
		}
		for _, attribute := range attributes {
			if attribute.Attr.Type == unix.NFTA_RULE_HANDLE {
				handles = append(handles, binary.BigEndian.Uint64(attribute.Value))
			}
		}
	}
	return handles, nil
}
