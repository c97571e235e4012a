package policies

import (
	"context"
	"errors"
	"maps"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"berth/internal/netpolicy"
	"berth/specs"
)

// table remembers what the filter holds, so that a pod's change writes only that pod's elements. After an error, only
// replace may be called.
type table struct {
	filter       Filter
	serviceRange netip.Prefix
	rules        *netpolicy.Ruleset // nil without a policy
	elements     map[netip.Addr]sets.Set[netpolicy.Element]
}

func (t *table) replace(rules *netpolicy.Ruleset, pods map[netip.Addr]*corev1.Pod) error {
	t.rules = rules
	t.elements = map[netip.Addr]sets.Set[netpolicy.Element]{}
	if rules == nil {
		return t.filter.Replace(nil, nil)
	}
	all, _ := t.setPods(pods)
	if t.serviceRange.IsValid() {
		cluster, forwarder := specs.DNSAddresses(t.serviceRange)
		all = slices.AppendSeq(all, maps.Keys(rules.ElementsOfDNS(cluster).Union(rules.ElementsOfDNS(forwarder))))
	}
	return t.filter.Replace(rules, all)
}

func (t *table) update(pods map[netip.Addr]*corev1.Pod) error {
	added, removed := t.setPods(pods)
	if len(added)+len(removed) == 0 {
		return nil
	}
	return t.filter.Update(added, removed)
}

// setPods records who has some addresses now, and returns the difference that this makes.
func (t *table) setPods(pods map[netip.Addr]*corev1.Pod) (added, removed []netpolicy.Element) {
	for address, pod := range pods {
		before := t.elements[address]
		delete(t.elements, address)
		if pod != nil && t.rules != nil {
			t.elements[address] = t.rules.ElementsOf(pod, address)
		}
		after := t.elements[address]
		added = slices.AppendSeq(added, maps.Keys(after.Difference(before)))
		removed = slices.AppendSeq(removed, maps.Keys(before.Difference(after)))
	}
	return added, removed
}

// noFilter stands in for the filter of an agent that was given none.
type noFilter struct{}

var errNoFilter = errors.New("the agent has no packet filter")

func (noFilter) Replace(rules *netpolicy.Ruleset, _ []netpolicy.Element) error {
	if rules != nil {
		return errNoFilter
	}
	return nil
}

func (noFilter) Update(_, _ []netpolicy.Element) error { return errNoFilter }
func (noFilter) Watch(context.Context, func()) error   { return nil }
func (noFilter) ForgetConnections(netip.Addr) error    { return errNoFilter }
