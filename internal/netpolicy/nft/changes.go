package nft

import (
	"errors"
	"slices"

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
		heldSets := held.setNames()
		err := errors.Join(
			t.queueNewSets(heldSets, want.sets),
			t.queueRules(direction.egress, held.egress, &want.egress),
			t.queueRules(direction.ingress, held.ingress, &want.ingress),
			t.queueElementChanges(added.UnsortedList(), removed.UnsortedList()),
		)
		for name := range heldSets.Difference(want.setNames()) {
			t.conn.DelSet(setNamed(name))
		}
		return err
	})
}

func (t *Table) queueNewSets(existing sets.Set[string], want []netpolicy.Set) (err error) {
	for _, set := range want {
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
