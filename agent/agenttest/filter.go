package agenttest

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/util/sets"

	"berth/internal/netpolicy"
)

// FilterTable is the state of the fake packet filter.
type FilterTable struct {
	// Rules is nil while there is no table.
	Rules    *netpolicy.Ruleset
	Elements sets.Set[netpolicy.Element]
	// Refusal, if set, is the result of every change.
	Refusal error
	// Replaced counts the writes of the whole table, and Updated the elements that were added or removed alone.
	Replaced, Updated int
	// Forgotten lists the addresses whose connections were cleared.
	Forgotten []netip.Addr
	// Changed is called after each change.
	Changed func(*FilterTable)
}

// Filter is a policies.Filter that sees no packets, and refuses what the real one does. The zero value has no table.
type Filter struct {
	mu      sync.Mutex
	table   FilterTable
	watcher func()
}

// Do lets a test read or change the table.
func (f *Filter) Do(work func(*FilterTable)) {
	f.mu.Lock()
	defer f.mu.Unlock()
	work(&f.table)
}

// Flush removes the table, as another program might.
func (f *Filter) Flush() {
	f.mu.Lock()
	f.table.Rules, f.table.Elements = nil, nil
	watcher := f.watcher
	f.mu.Unlock()
	if watcher != nil {
		watcher()
	}
}

// Replace implements policies.Filter.
func (f *Filter) Replace(rules *netpolicy.Ruleset, elements []netpolicy.Element) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.table.Replaced++
	return f.commit(rules, sets.New[netpolicy.Element](), elements, nil)
}

// Update implements policies.Filter.
func (f *Filter) Update(added, removed []netpolicy.Element) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.table.Updated += len(added) + len(removed)
	return f.commit(f.table.Rules, f.table.Elements, added, removed)
}

func (f *Filter) commit(
	rules *netpolicy.Ruleset, elements sets.Set[netpolicy.Element], added, removed []netpolicy.Element,
) error {
	if f.table.Refusal != nil {
		return f.table.Refusal
	}
	if !elements.HasAll(removed...) {
		return fmt.Errorf("one of the elements %v does not exist", removed)
	}
	for _, e := range added {
		if rules == nil || !slices.ContainsFunc(rules.Sets, func(s netpolicy.Set) bool { return s.Name == e.Set }) {
			return fmt.Errorf("the set %s does not exist", e.Set)
		}
	}
	f.table.Rules = rules
	f.table.Elements = elements.Delete(removed...).Insert(added...)
	if f.table.Changed != nil {
		f.table.Changed(&f.table)
	}
	return nil
}

// Watch implements policies.Filter.
func (f *Filter) Watch(ctx context.Context, changed func()) error {
	f.Do(func(*FilterTable) { f.watcher = changed })
	<-ctx.Done()
	f.Do(func(*FilterTable) { f.watcher = nil })
	return nil
}

// ForgetConnections implements policies.Filter.
func (f *Filter) ForgetConnections(address netip.Addr) error {
	f.Do(func(t *FilterTable) { t.Forgotten = append(t.Forgotten, address) })
	return nil
}
